"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017)."""

import gzip
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from riskzoo_core import Data
from riskzoo_datasets.images.base import ImageDataset, Listing
from riskzoo_datasets.images.batches import Normalize
from riskzoo_datasets.images.download import damaged, obtain
from riskzoo_training import cache_folder

URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
SYSTEM_ROOT = Path("/usr/share/datasets/fashion-mnist")
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
}
CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


class FashionMNIST(ImageDataset):
    """70,000 grey 28 x 28 pictures of clothes in ten classes.

    ``root`` is the folder of the four ``.gz`` files, which are downloaded if they are missing. By
    default it is that of Debian's ``dataset-fashion-mnist`` package, or else the user's cache.
    ``limit`` and ``test_limit`` reduce the splits, and ``augment`` shifts and mirrors at random.
    """

    size, channels = 28, 1
    _normalize = Normalize(0.286, 0.353)

    def load(self, seed: int) -> Data:
        listings = {}
        for split, prefix in [("train", "train"), ("test", "t10k")]:
            targets = self._read(f"{prefix}-labels-idx1-ubyte.gz", 8, (-1,)).astype(np.int64)
            pixels = self._read(f"{prefix}-images-idx3-ubyte.gz", 16, (len(targets), 28, 28))
            listings[split] = Listing(pixels, targets, np.arange(len(targets)))
        return self._data(listings, CLASSES)

    def _read(self, name: str, header: int, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        root = self.root or (SYSTEM_ROOT if SYSTEM_ROOT.is_dir() else cache_folder("fashion_mnist"))
        path = obtain(URL + name, Path(root, name), CHECKSUMS[name])
        # Debian compresses the files anew, so gzip's own check stands in for the published sums.
        try:
            content = gzip.decompress(path.read_bytes())
            return np.frombuffer(content, np.uint8, offset=header).reshape(shape)
        except (EOFError, OSError, ValueError, zlib.error) as error:
            raise damaged(URL + name, path) from error
