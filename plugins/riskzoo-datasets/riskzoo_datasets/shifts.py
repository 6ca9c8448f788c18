"""Shifts that wrap any dataset. They change its training rows and nothing else."""

import math
import zlib
from copy import copy
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riskzoo_core import Data, RiskzooError, ShiftDataset, Split, format_spec, registry
from riskzoo_tables import SourceRows, SparseRows, dense_columns

_SET_BY_TRAINING = ("preprocess", "feature_device", "format_1")


class _Shift:
    _name: str

    def __init__(self, dataset: ShiftDataset | str, **parameters: Any) -> None:
        self.dataset = registry.resolve(dataset, "datasets")
        self.spec = format_spec(self._name, {"dataset": registry.spec_of(dataset), **parameters})

    def __getattr__(self, name: str) -> Any:
        # New images are read as the wrapped dataset reads them.
        if name in ("read_inputs", "transform", *_SET_BY_TRAINING):
            return getattr(self.dataset, name)
        raise AttributeError(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _SET_BY_TRAINING:
            self.dataset = copy(self.dataset)
            setattr(self.dataset, name, value)
        else:
            super().__setattr__(name, value)

    def load(self, seed: int) -> Data:
        data: Data = self.dataset.load(seed)
        if "train" not in data.splits:
            raise RiskzooError(f"{self._name} changes training rows, and this dataset has none.")
        # A stream of its own, so that the rows chosen are independent of the dataset's draws.
        rng = np.random.default_rng([seed, zlib.crc32(self._name.encode())])
        train = self._change(data.splits["train"], data.classes, rng)
        return replace(data, splits={**data.splits, "train": train})

    def _change(
        self, train: Split, classes: tuple[str, ...] | None, rng: np.random.Generator
    ) -> Split:
        raise NotImplementedError

    def _count(self, classes: tuple[str, ...] | None) -> int:
        if classes is None:
            raise RiskzooError(f"{self._name} needs classes. For a numeric target, use outliers.")
        return len(classes)


class LabelNoise(_Shift):
    """Redraws a share of any dataset's training labels uniformly.

    A redrawn label may be the true one, so with k classes ``rate`` * (1 - 1/k) end up wrong.
    """

    _name = "label_noise"

    def __init__(self, dataset: ShiftDataset | str, rate: float = 0.2) -> None:
        self.rate = _share(rate)
        super().__init__(dataset, rate=rate)

    def _change(
        self, train: Split, classes: tuple[str, ...] | None, rng: np.random.Generator
    ) -> Split:
        rows, targets = _choose(len(train), self.rate, rng), train.targets.cpu().flatten().clone()
        targets[rows] = torch.tensor(rng.integers(self._count(classes), size=len(rows))).to(targets)
        # A group column that repeats the target would hand the clean labels to training.
        clean, noisy = (
            np.array(classes)[t.numpy()] for t in (train.targets.cpu().flatten(), targets)
        )
        groups = {
            name: noisy if np.array_equal(labels, clean) else labels
            for name, labels in train.groups.items()
        }
        return replace(train, targets=targets, groups=groups)


class ClassImbalance(_Shift):
    """Thins any dataset's training classes to a long tail.

    From the largest class to the smallest, the sizes fall geometrically by a factor ``ratio`` in
    all. A class that is already below its size keeps its rows, and none loses them all.
    """

    _name = "class_imbalance"

    def __init__(self, dataset: ShiftDataset | str, ratio: float = 10.0) -> None:
        if not 1 <= ratio < math.inf:
            raise RiskzooError(
                f"ratio, the largest class over the smallest, must be at least 1, not {ratio}."
            )
        self.ratio = ratio
        super().__init__(dataset, ratio=ratio)

    def _change(
        self, train: Split, classes: tuple[str, ...] | None, rng: np.random.Generator
    ) -> Split:
        self._count(classes)
        targets = train.targets.cpu().flatten().numpy()
        present, counts = np.unique(targets, return_counts=True)
        sizes = np.geomspace(counts.max(), counts.max() / self.ratio, len(present))
        kept = [
            rng.permutation(np.flatnonzero(targets == label))[: max(1, round(size))]
            for label, size in zip(present[np.argsort(-counts, kind="stable")], sizes, strict=True)
        ]
        return train.take(np.sort(np.concatenate(kept)))


class Outliers(_Shift):
    """Adds large noise to a share of any dataset's training rows.

    The noise is Gaussian, with ``scale`` times the standard deviation of what it is added ``to``:
    by default the targets of a regression and the inputs of a classification. Inputs that are only
    ever 0 or 1 stay as they are, and pixels stay within 0 to 255. With ``upward``, the noise is
    never negative, so that counts and amounts stay in the range of a loss such as ``poisson``.
    """

    _name = "outliers"

    def __init__(
        self,
        dataset: ShiftDataset | str,
        rate: float = 0.05,
        scale: float = 10.0,
        to: Literal["inputs", "targets"] | None = None,
        upward: bool = False,
    ) -> None:
        if not 0 < scale < math.inf:
            raise RiskzooError(f"scale must be a positive number, not {scale}.")
        self.rate, self.scale, self.to, self.upward = _share(rate), scale, to, upward
        super().__init__(dataset, rate=rate, scale=scale, to=to, upward=upward)

    def _change(
        self, train: Split, classes: tuple[str, ...] | None, rng: np.random.Generator
    ) -> Split:
        rows = _choose(len(train), self.rate, rng)
        if self.to == "targets" and classes:
            raise RiskzooError("Classes cannot be outliers. Use label_noise, or to=inputs.")
        if self.to != "inputs" and not classes:
            targets = train.targets if train.targets.is_floating_point() else train.targets.double()
            targets, source = self._disturb(targets, rows, _spread(targets), rng), train.source
            if isinstance(source, SourceRows):
                remedy = "Write outliers:upward=true, which only raises targets."
                source = source.with_changed_targets(rows, self._name, remedy)
            return replace(train, targets=targets, source=source)
        inputs = train.inputs
        if isinstance(inputs, SparseRows):
            dense = self._change(replace(train, inputs=inputs.dense), classes, rng).inputs
            return replace(train, inputs=replace(inputs, dense=dense_columns(dense)))
        if not isinstance(inputs, Tensor) or not (
            inputs.is_floating_point() or inputs.dtype == torch.uint8
        ):
            raise RiskzooError("outliers needs inputs held in memory as numbers or pixels.")
        spread = _spread(inputs) * ((inputs != 0) & (inputs != 1)).any(0).bool()
        return replace(train, inputs=self._disturb(inputs, rows, spread, rng))

    def _disturb(
        self, values: Tensor, rows: NDArray[np.int64], spread: Tensor, rng: np.random.Generator
    ) -> Tensor:
        noise = rng.standard_normal((len(rows), *values.shape[1:]), dtype=np.float32)
        noise = np.abs(noise) if self.upward else noise
        moved = values[rows] + self.scale * spread * torch.from_numpy(noise).to(values.device)
        values = values.clone()
        values[rows] = (moved if values.is_floating_point() else moved.clamp(0, 255)).to(values)
        return values


def _spread(values: Tensor) -> Tensor:
    return (values if values.is_floating_point() else values.float()).std(0, correction=0)


def _share(rate: float) -> float:
    if not 0 <= rate <= 1:
        raise RiskzooError(f"rate must be in [0, 1], not {rate}.")
    return rate


def _choose(count: int, rate: float, rng: np.random.Generator) -> NDArray[np.int64]:
    return rng.permutation(count)[: round(rate * count)]
