"""Users' own images."""

from pathlib import Path

from riskzoo_core import Data, RiskzooError
from riskzoo_datasets.images.base import ImageDataset, folder_names, listing_of
from riskzoo_datasets.images.files import by_class, subfolders
from riskzoo_training import split_rows

MAX_SIZE = 2048

_VALIDATION = ("val", "valid", "validation")


class ImageFolder(ImageDataset):
    """Your own images, with one folder for each class.

    ``root`` holds the classes' folders, of which ``test_fraction`` of the images are held out, or
    it holds ``train`` and ``test`` (or ``val``), which hold them. Each image is scaled and cropped
    to ``size`` x ``size``, unless the model is a pretrained one with its own preprocessing.
    ``limit`` and ``test_limit`` reduce the splits, and ``augment`` shifts and mirrors at random.
    """

    traits = frozenset({"reads_files"})

    def __init__(
        self,
        root: Path,
        size: int = 64,
        test_fraction: float = 0.2,
        limit: int | None = None,
        test_limit: int | None = None,
        augment: bool = False,
    ) -> None:
        super().__init__(root, limit, test_limit, augment)
        if not 1 <= size <= MAX_SIZE:
            raise RiskzooError(f"size must be from 1 to {MAX_SIZE}, not {size}.")
        if not 0 <= test_fraction < 1:
            raise RiskzooError(f"test_fraction must be in [0, 1), not {test_fraction}.")
        self.size, self.test_fraction = size, test_fraction

    def load(self, seed: int) -> Data:
        files = {split: by_class(path) for split, path in _splits(Path(str(self.root))).items()}
        classes = folder_names(next(iter(files.values())))
        if len(classes) < 2:
            raise RiskzooError(f"{self.root} has images of only one class, {classes[0]!r}.")
        numbers = {name: number for number, name in enumerate(classes)}
        listings = {split: listing_of(found, numbers) for split, found in files.items()}
        if list(listings) == ["train"] and self.test_fraction:
            whole = listings["train"]
            kept, held = split_rows(len(whole.targets), self.test_fraction, seed)
            listings = {"train": whole.take(kept), "test": whole.take(held)}
        return self._data(listings, classes)


def _splits(root: Path) -> dict[str, Path]:
    folders = {name.lower(): path for name, path in subfolders(root).items()}
    # A class may be called train too, but it holds images and no folders.
    named = {
        name: folders[name]
        for name in ("train", *_VALIDATION, "test")
        if name in folders and subfolders(folders[name])
    }
    held = [path for name, path in named.items() if name != "train"]
    splits = {"train": named["train"]} if "train" in named else {}
    splits |= {"validation": held[0]} if len(held) > 1 else {}
    splits |= {"test": held[-1]} if held else {}
    return splits or {"train": root}
