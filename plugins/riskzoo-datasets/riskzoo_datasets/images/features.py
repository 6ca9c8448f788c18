"""An image dataset as a matrix of features."""

from copy import copy
from dataclasses import replace

import numpy as np

from riskzoo_core import Data, RiskzooError, ShiftDataset, format_spec, registry
from riskzoo_tables import TableEncoder
from riskzoo_tables.images import ImageRows
from riskzoo_training import BackboneEncoder


class ImageFeatures:
    """Any image dataset, as the features that a frozen pretrained network gives its images.

    ``--backbone SPEC`` stands for it, as in ``riskzoo train cifar10 --backbone timm``. Each image's
    features are computed once, so nothing is augmented.
    """

    traits = frozenset({"reads_files"})
    feature_device = "auto"

    def __init__(self, dataset: ShiftDataset | str, backbone: str = "timm") -> None:
        self.dataset, self.backbone = registry.resolve(dataset, "datasets"), backbone
        given = {"dataset": registry.spec_of(dataset), "backbone": backbone}
        self.spec = format_spec("image_features", given)

    def load(self, seed: int) -> Data:
        dataset = copy(self.dataset)
        # Any preprocessing at all makes an image dataset keep its pictures as they are.
        dataset.preprocess = np.asarray
        data: Data = dataset.load(seed)
        images = {
            name: rows.inputs.sources
            for name, rows in data.splits.items()
            if isinstance(rows.inputs, ImageRows)
        }
        if len(images) < len(data.splits):
            raise RiskzooError(
                f"A backbone needs a dataset of images, which {registry.spec_of(self.dataset)} is "
                "not. For a table, name its --image or --text column."
            )
        sample = {"file": images.get("train", next(iter(images.values())))}
        plain = TableEncoder("class", data.classes, ())
        encoder = BackboneEncoder.around(plain, sample, [self.backbone], device=self.feature_device)
        splits = {
            name: replace(rows, inputs=encoder.features(encoder.backbones[0], images[name]))
            for name, rows in data.splits.items()
        }
        return Data(splits, data.classes, encoder)
