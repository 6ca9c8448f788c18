"""What the image datasets share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from riskzoo_core import Data, RiskzooError, Rows, Split, unknown
from riskzoo_datasets.images.batches import Normalize, shift_and_flip
from riskzoo_datasets.images.files import ToBytes
from riskzoo_tables.images import ImageRows, Member, Preprocess, images_at

MAX_BYTES_IN_MEMORY = 2**30

_ROWS_A_PASS = 1024


class Listing(NamedTuple):
    """The images of a split: files, or an array of pixels with the channels last."""

    sources: Sequence[Any] | NDArray[np.uint8]
    targets: NDArray[np.int64]
    ids: NDArray[Any]

    def take(self, rows: NDArray[np.int64]) -> "Listing":
        pixels = self.sources
        sources = pixels[rows] if isinstance(pixels, np.ndarray) else [pixels[k] for k in rows]
        return Listing(sources, self.targets[rows], self.ids[rows])


class ImageDataset:
    """Keeps small images in memory as bytes, and reads the others when they are needed.

    A constructor touches no file, so that a saved run predicts without its training images.

    Args:
        limit: Use at most this many images of each split, the same ones for every seed.
        test_limit: Another limit for the splits that do not train.
        augment: Shift and mirror training images at random.

    Attributes:
        preprocess: A pretrained network's own way from a PIL image to a tensor. Training sets it.
    """

    traits = frozenset({"reads_files", "fixed_rows"})
    size, channels = 32, 3
    preprocess: Preprocess | None = None
    _normalize = Normalize(0.45, 0.25)

    def __init__(
        self,
        root: Path | None = None,
        limit: int | None = None,
        test_limit: int | None = None,
        augment: bool = False,
    ) -> None:
        for name, value in [("limit", limit), ("test_limit", test_limit)]:
            if value is not None and value < 1:
                raise RiskzooError(f"{name} must be at least 1, not {value}.")
        self.root = None if root is None else str(Path(root).expanduser())
        self.limit, self.test_limit = limit, test_limit
        self.augment = augment

    @property
    def transform(self) -> Normalize | None:
        return None if self.preprocess else self._normalize

    def read_inputs(self, path: str | Path) -> tuple[Rows, list[str]]:
        """Return the images below a folder, or one image, with their file names."""
        files = images_at(Path(path))
        return self._lazy(list(files.values())), list(files)

    def _data(self, listings: Mapping[str, Listing], classes: Sequence[str]) -> Data:
        splits = {}
        for name, listing in listings.items():
            limit = self.limit if name == "train" else self.test_limit or self.limit
            if limit is not None and limit < len(listing.targets):
                listing = listing.take(_sample(listing.targets, limit))
            targets = torch.tensor(listing.targets, dtype=torch.int64)
            splits[name] = Split(self._rows(listing.sources), targets, ids=listing.ids)
        augment = shift_and_flip if self.augment else None
        return Data(splits, tuple(classes), transform=self.transform, augment=augment)

    def _lazy(self, sources: Any) -> ImageRows:
        return ImageRows(sources, self.preprocess or ToBytes(self.size, self.channels))

    def _rows(self, sources: Sequence[Any] | NDArray[np.uint8]) -> Rows:
        shape = (len(sources), self.channels, self.size, self.size)
        if self.preprocess or np.prod(shape) > MAX_BYTES_IN_MEMORY:
            return self._lazy(sources)
        if isinstance(sources, np.ndarray):
            pixels = sources.reshape(*sources.shape[:3], -1).transpose(0, 3, 1, 2)
            return torch.from_numpy(pixels.copy())
        images, lazy = torch.empty(shape, dtype=torch.uint8), self._lazy(sources)
        for rows in torch.arange(len(sources)).split(_ROWS_A_PASS):
            images[rows] = lazy[rows]
        return images


def listing_of(files: Mapping[str, Path | Member], numbers: Mapping[str, int]) -> Listing:
    """List files that are keyed by ``CLASS/NAME``, given the number of each class."""
    folders = [key.partition("/")[0] for key in files]
    for name in sorted(set(folders) - numbers.keys()):
        raise unknown("class folder", name, numbers)
    targets = np.array([numbers[name] for name in folders], np.int64)
    return Listing(list(files.values()), targets, np.array(list(files)))


def folder_names(files: Mapping[str, object]) -> list[str]:
    """Return the classes of files that are keyed by ``CLASS/NAME``."""
    return sorted({key.partition("/")[0] for key in files})


def _sample(targets: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """Draw rows so that each class keeps its share."""
    shuffled = np.random.default_rng(0).permutation(len(targets))
    ordered = shuffled[np.argsort(targets[shuffled], kind="stable")]
    return np.sort(ordered[(2 * np.arange(count) + 1) * len(targets) // (2 * count)])
