"""Risks and whole steps on a CUDA card. Without one there are no cases."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.harness import Case
from benchmarks.risks import by_size
from benchmarks.steps import HEADLINE, against_peers, images, mlp, transformer

FILLING_A_CARD = {
    "MLP 8192 x 8": (partial(mlp, 8192, (8192,) * 8), 8192),
    "VGG-11, 128 x 128": (partial(images, "vgg11", (3, 128, 128)), 512),
    "transformer 768 x 6, 128 tokens": (partial(transformer, 768, 6, 128), 512),
}


def cases() -> Iterator[Case]:
    if not torch.cuda.is_available():
        return
    yield from by_size("cuda")
    for name, (build, rows) in FILLING_A_CARD.items():
        yield from against_peers(name, build, rows, target=2, device="cuda")
    for name, build in HEADLINE.items():
        yield from against_peers(name, build, 512, target=1, device="cuda")
