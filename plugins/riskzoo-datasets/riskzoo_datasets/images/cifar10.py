"""CIFAR-10 (Krizhevsky, 2009)."""

import lzma
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import numpy as np

from riskzoo_core import Data, RiskzooError
from riskzoo_datasets.images.base import ImageDataset, Listing, listing_of
from riskzoo_datasets.images.batches import Normalize
from riskzoo_datasets.images.download import checksum, damaged, obtain
from riskzoo_datasets.images.files import by_class
from riskzoo_tables.images import Member, is_image
from riskzoo_training import cache_folder

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
CHECKSUM = "c58f30108f718f92721af3b95e74349a"
CLASSES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)
MAX_UNPACKED_BYTES = 2**29

_ARCHIVE = "cifar-10-python.tar.gz"
_UNPACKED = "cifar-10-batches-py"
_SPLITS = ("train", "test")


class CIFAR10(ImageDataset):
    """60,000 colour 32 x 32 pictures in ten classes.

    ``root`` is the official archive, or a folder that holds it, packed or unpacked; it is
    downloaded if it is missing. ``root`` may also be a copy laid out as ``train/CLASS/*`` and
    ``test/CLASS/*``, in a folder or a tar archive. ``limit`` and ``test_limit`` reduce the splits.
    Training images are shifted and mirrored at random unless ``augment`` is false.
    """

    _normalize = Normalize(0.473, 0.252)

    def __init__(
        self,
        root: Path | None = None,
        limit: int | None = None,
        test_limit: int | None = None,
        augment: bool = True,
    ) -> None:
        super().__init__(root, limit, test_limit, augment)

    def load(self, seed: int) -> Data:
        return self._data(_listings(Path(self.root or cache_folder("cifar10"))), CLASSES)


def _listings(root: Path) -> dict[str, Listing]:
    if (root / "train").is_dir():
        return _of_copy({split: by_class(root / split) for split in _SPLITS})
    if root.name != _ARCHIVE and (root.is_file() or {".tar", ".tgz"} & set(root.suffixes)):
        return _of_copy(_unpack_copy(root))
    if root.name == _UNPACKED or (root / _UNPACKED).is_dir():
        return _official(root.parent if root.name == _UNPACKED else root)
    archive = obtain(URL, root if root.name == _ARCHIVE else root / _ARCHIVE, CHECKSUM)
    if checksum(archive) != CHECKSUM:
        raise damaged(URL, archive)
    with TemporaryDirectory() as scratch:
        Path(scratch, _UNPACKED).mkdir()
        for member in _members(archive):
            Path(scratch, _UNPACKED, PurePosixPath(member.name).name).write_bytes(member.content)
        return _official(Path(scratch))


def _of_copy(files: Mapping[str, Mapping[str, Path | Member]]) -> dict[str, Listing]:
    numbers = {name: number for number, name in enumerate(CLASSES)}
    return {split: listing_of(files[split], numbers) for split in _SPLITS}


def _official(root: Path) -> dict[str, Listing]:
    """The batches are pickles, which torchvision opens only if their checksums are right."""
    from torchvision import datasets

    try:
        parts = {split: datasets.CIFAR10(root, train=split == "train") for split in _SPLITS}
    except RuntimeError as error:
        raise RiskzooError(
            f"{root / _UNPACKED} is incomplete or damaged. Download {URL} and unpack it in {root}."
        ) from error
    return {
        split: Listing(part.data, np.array(part.targets), np.arange(len(part)))
        for split, part in parts.items()
    }


def _unpack_copy(archive: Path) -> dict[str, dict[str, Member]]:
    files: dict[str, dict[str, Member]] = {split: {} for split in _SPLITS}
    for member in _members(archive):
        *folders, name = member.name.split("/")
        if len(folders) > 1 and folders[-2] in files and is_image(name):
            files[folders[-2]][f"{folders[-1]}/{name}"] = member
    if not all(files.values()):
        raise RiskzooError(f"{archive} must hold images as train/CLASS/NAME and test/CLASS/NAME.")
    return {split: dict(sorted(members.items())) for split, members in files.items()}


def _members(archive: Path) -> Iterator[Member]:
    total = 0
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                total += member.size + tarfile.BLOCKSIZE
                if total > MAX_UNPACKED_BYTES:
                    raise RiskzooError(f"{archive} unpacks to over 512 MiB, more than CIFAR-10.")
                if member.isfile() and (file := tar.extractfile(member)):
                    yield Member(member.name, file.read())
            # tarfile takes a plain archive that stops between two files for a whole one.
            if len(tar.fileobj.read(tarfile.BLOCKSIZE)) < tarfile.BLOCKSIZE:
                raise EOFError("it has no end mark")
    except (OSError, EOFError, tarfile.TarError, lzma.LZMAError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or "it is cut short or not a tar archive"
        raise RiskzooError(
            f"Cannot read {archive}: {reason}. Put a whole copy there, or leave out root to "
            "download the official one."
        ) from error
