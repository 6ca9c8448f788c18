"""Images in a folder for each class, and their pixels as bytes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from riskzoo_core import RiskzooError
from riskzoo_tables.images import images_in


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


def subfolders(folder: Path) -> dict[str, Path]:
    """Return the visible folders in a folder, by sorted name."""
    try:
        found = sorted(path for path in folder.iterdir() if path.is_dir())
    except OSError as error:
        raise RiskzooError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    return {path.name: path for path in found if not path.name.startswith((".", "__MACOSX"))}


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
