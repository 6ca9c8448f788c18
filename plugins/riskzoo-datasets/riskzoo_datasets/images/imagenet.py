"""The ImageNet-1k validation set (Russakovsky et al., 2015), or any part of it."""

import re
from collections.abc import Sequence
from pathlib import Path

from riskzoo_core import Data
from riskzoo_datasets.images.base import ImageDataset, folder_names, listing_of
from riskzoo_datasets.images.files import by_class


class ImageNet(ImageDataset):
    """ImageNet images that you hold, for assessing a pretrained network.

    ``root``, or ``root/val``, has a folder for each class, named by its WordNet id (``n01443537``)
    or its name (``goldfish``). Classes may be absent: the network still chooses among all 1,000.
    There is only a test split, so pass ``--epochs 0``.
    """

    size = 224

    def __init__(self, root: Path, limit: int | None = None) -> None:
        super().__init__(root, limit)

    def load(self, seed: int) -> Data:
        from torchvision.models import ResNet18_Weights

        root = Path(str(self.root))
        files = by_class(root / "val" if (root / "val").is_dir() else root)
        classes = ResNet18_Weights.IMAGENET1K_V1.meta["categories"]
        ids = [name for name in folder_names(files) if re.fullmatch(r"n\d{8}", name)]
        numbers = {
            name: number
            for names in (classes, ids if len(ids) in (0, len(classes)) else _wordnet_ids())
            for number, name in enumerate(names)
        }
        return self._data({"test": listing_of(files, numbers)}, classes)


def _wordnet_ids() -> Sequence[str]:
    """Networks order the classes by WordNet id, so a part of them needs the whole list."""
    from timm.data import ImageNetInfo

    return list(ImageNetInfo().label_names())
