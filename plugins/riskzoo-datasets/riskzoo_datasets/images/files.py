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
from PIL import Image, ImageOps
from torch import Tensor

from riskzoo_core import RiskzooError

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")

Preprocess = Callable[[Image.Image], Tensor]


class Member(NamedTuple):
    """A file read from an archive."""

    name: str
    content: bytes


Source = Path | Member | NDArray[np.uint8]


@dataclass(frozen=True)
class ImageRows:
    """Images that are decoded a batch at a time."""

    sources: Sequence[Source]
    convert: Preprocess

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, rows: Tensor) -> Tensor:
        chosen = [self.sources[row] for row in rows.tolist()]
        threads = torch.get_num_threads()
        # Only a photograph takes long enough to decode, outside the GIL, to be worth a thread.
        if threads == 1 or not isinstance(chosen[0], Path):
            return torch.stack(list(map(self._read, chosen)))
        with ThreadPoolExecutor(threads) as pool:
            return torch.stack(list(pool.map(self._read, chosen)))

    def _read(self, source: Source) -> Tensor:
        return self.convert(_decode(source))


@dataclass(frozen=True)
class ToBytes:
    """Scale an image and crop its centre to a square of bytes, channels first."""

    size: int
    channels: int

    def __call__(self, image: Image.Image) -> Tensor:
        if image.size != (self.size, self.size):
            image = ImageOps.fit(image, (self.size, self.size))
        pixels = np.array(image.convert("L") if self.channels == 1 else image)
        return torch.from_numpy(np.atleast_3d(pixels).transpose(2, 0, 1))


def _decode(source: Source) -> Image.Image:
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
        raise RiskzooError(
            f"Cannot read the image {name}: {error}. Replace or remove the file."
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


def subfolders(folder: Path) -> dict[str, Path]:
    """Return the visible folders in a folder, by sorted name."""
    try:
        found = sorted(path for path in folder.iterdir() if path.is_dir())
    except OSError as error:
        raise RiskzooError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    return {path.name: path for path in found if not path.name.startswith((".", "__MACOSX"))}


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


def by_class(folder: Path) -> dict[str, Path]:
    """Return the images of a folder that has one folder for each class, keyed by ``CLASS/NAME``."""
    found = {
        f"{label}/{name}": file
        for label, path in subfolders(folder).items()
        for name, file in images_in(path).items()
    }
    if not found:
        raise RiskzooError(
            f"{folder} has no folders of images. Arrange them as {folder / 'CLASS' / 'NAME.jpg'}."
        )
    return found
