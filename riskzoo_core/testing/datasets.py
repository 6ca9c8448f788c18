"""The promises of a dataset."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from riskzoo_core import registry
from riskzoo_core.testing.fixtures import Promise, require, small_data
from riskzoo_core.traits import traits_of

_MOST_ROWS = 256


def promises(spec: str) -> list[Promise]:
    fixed = "fixed_rows" in traits_of(_build(spec))
    return [gives_valid_splits, repeats_with_its_seed, *([] if fixed else [varies_with_its_seed])]


def _build(spec: str) -> Any:
    # A shift wraps another dataset.
    return registry.resolve(spec, "datasets", {"dataset": small_data(classification=True)})


def _same_rows(spec: str, *seeds: int) -> bool:
    def contents(seed: int) -> Iterator[Tensor]:
        for split in _build(spec).load(seed).splits.values():
            yield from (split.inputs[torch.arange(min(len(split), _MOST_ROWS))], split.targets)

    return all(map(torch.equal, *map(contents, seeds)))


def gives_valid_splits(spec: str) -> None:
    shapes = set()
    for name, split in _build(spec).load(0).checked().splits.items():
        inputs = split.inputs[torch.arange(min(len(split), _MOST_ROWS))]
        require(inputs.isfinite().all(), f"the {name} inputs hold NaN or infinite values")
        shapes.add(tuple(inputs.shape[1:]))
    require(len(shapes) == 1, f"the inputs of its splits differ in shape: {sorted(shapes)}")


def repeats_with_its_seed(spec: str) -> None:
    require(_same_rows(spec, 1, 1), "the same seed gave other rows")


def varies_with_its_seed(spec: str) -> None:
    require(not _same_rows(spec, 1, 2), "two seeds gave the same rows; declare 'fixed_rows'")
