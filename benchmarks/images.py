"""Features of images, and wrong labels. It downloads ResNet-18, and needs cleanlab."""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from unittest.mock import patch

import timm
import torch
from PIL import Image

from benchmarks._image_quality import NOISE, cleanlab_order
from benchmarks.harness import Case
from riskzoo_core import find_wrong_labels, registry
from riskzoo_training import load_data

FEW = "fashion_mnist:limit=1000,test_limit=1"
FEATURES = f"image_features:dataset=({FEW})"


def with_empty_cache() -> None:
    with TemporaryDirectory() as folder, patch.dict(os.environ, XDG_CACHE_HOME=folder):
        registry.get(FEATURES).load(0)


@torch.inference_mode()
def plain_loop() -> None:
    network = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0).eval()
    convert = timm.data.create_transform(112, crop_pct=1.0)
    for batch in registry.get(FEW).load(0).splits["train"].inputs[:, 0].split(32):
        network(torch.stack([convert(Image.fromarray(x.numpy()).convert("RGB")) for x in batch]))


def cases() -> Iterator[Case]:
    size, data = "1,000 images at 112 pixels", load_data(FEATURES, None, [NOISE], None, 0)
    yield Case("ResNet-18 features", size, with_empty_cache, "a timm loop", plain_loop, rounds=1)
    yield Case("the same, cached", size, lambda: registry.get(FEATURES).load(0), rounds=1)
    if find_spec("cleanlab"):
        rows = data.splits["train"]
        yield Case(
            "find_wrong_labels",
            "1,000 rows of 512 features",
            lambda: find_wrong_labels(data),
            "cleanlab with logistic regression",
            lambda: cleanlab_order(rows.inputs.numpy(), rows.targets.numpy(), 1),
            rounds=1,
        )
