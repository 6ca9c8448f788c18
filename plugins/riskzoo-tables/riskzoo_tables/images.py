"""Finding image files, and decoding them when they are needed."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from riskzoo_core import RiskzooError

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")

Preprocess = Callable[[Image.Image], Tensor]


class Member(NamedTuple):
    """A file that is in memory, as one from an archive is."""

    name: str
    content: bytes


Source = Path | Member | NDArray[np.uint8]


@dataclass(frozen=True)
class ImageRows:
    """Images that are decoded a batch at a time.

    Attributes:
        places: What starts a message about each image, if they came from a table.
    """

    sources: Sequence[Source]
    convert: Preprocess
    places: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, rows: Tensor) -> Tensor:
        chosen, threads = rows.tolist(), torch.get_num_threads()
        # Only a photograph takes long enough to decode, outside the GIL, to be worth a thread.
        if threads == 1 or not isinstance(self.sources[chosen[0]], Path):
            return torch.stack(list(map(self._read, chosen)))
        with ThreadPoolExecutor(threads) as pool:
            return torch.stack(list(pool.map(self._read, chosen)))

    def _read(self, row: int) -> Tensor:
        return self.convert(read_image(self.sources[row], self.places[row] if self.places else ""))


def read_image(source: Source, place: str = "") -> Image.Image:
    """Return the upright picture in RGB. ``place`` starts the message if there is none."""
    if isinstance(source, np.ndarray):
        return Image.fromarray(source).convert("RGB")
    try:
        with Image.open(source if isinstance(source, Path) else BytesIO(source.content)) as file:
            image: Any = file
            ImageOps.exif_transpose(image, in_place=True)
            # Pillow would clip deep grey to 0..255 and drop transparency, leaving a blank picture.
            if image.mode[0] in "IF":
                image = Image.fromarray(_as_bytes(np.asarray(image, np.float64)))
            elif image.has_transparency_data:
                image = _on_background(image.convert("RGBA"))
            converted: Image.Image = image.convert("RGB")
            return converted
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        name = source if isinstance(source, Path) else source.name
        reason = "it is not a picture" if isinstance(error, UnidentifiedImageError) else error
        raise RiskzooError(
            f"{place}Cannot read the image {name}: {reason}. Replace or remove the file."
        ) from error


def _as_bytes(grey: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Scale by the range of fractions, 8 or 16 bits if it is well used, and else stretch."""
    grey = np.nan_to_num(grey, posinf=0, neginf=0)
    low, high = grey.min(), grey.max()
    full = next((top for top in (1, 256, 65536) if high <= top), high)
    if low == high or (low >= 0 and high >= full / 4):
        low, high = 0, full
    return np.asarray(np.clip((grey - low) / (high - low) * 256, 0, 255), np.uint8)


def _on_background(image: Image.Image) -> Image.Image:
    """Put a picture on white, or on black if all that shows of it is nearly white."""
    pixels = np.asarray(image)
    light = pixels[pixels[..., 3] > 0, :3].min(initial=255) > 200
    return Image.alpha_composite(
        Image.new("RGBA", image.size, "black" if light else "white"), image
    )


def is_image(name: str) -> bool:
    """Tell an image by its name. macOS leaves hidden files with the same suffixes."""
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def images_at(path: Path) -> dict[str, Path]:
    """Return one image, or those below a folder, by name."""
    files = {path.name: path} if path.is_file() else images_in(path)
    if not files:
        raise RiskzooError(f"{path} is neither an image nor a folder that holds any.")
    return files


def images_in(folder: Path) -> dict[str, Path]:
    """Return the images at any depth below a folder, by their sorted paths from it."""
    found: dict[str, Path] = {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        # A link to a folder above would lead round in a circle.
        above = {up for path in (here, *here.parents) for up in (path.resolve() / "_").parents}
        folders[:] = [n for n in folders if n[0] != "." and (here / n).resolve() not in above]
        prefix = "".join(f"{part}/" for part in here.relative_to(folder).parts)
        found |= {prefix + name: here / name for name in names if is_image(name)}
    return dict(sorted(found.items()))
