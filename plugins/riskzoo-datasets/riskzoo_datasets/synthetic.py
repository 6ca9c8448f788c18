"""The five synthetic datasets of RiskyZoo (Wong et al., 2022), as its tables were made."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from riskzoo_core import Data, RiskzooError, Split
from riskzoo_tables import Number, TableEncoder

_STD = 0.4
_TRAIN_SHARE = 0.7
_MINORITY_ABOVE = 1.645

Sample = tuple[NDArray[np.float64], NDArray[Any]]


class NoisyLabelsShift:
    """Two Gaussian classes with noisy training labels and clean test labels.

    Label 0 is centred on (0, 0) and label 1 on (1, 1), with 2,800 training and 1,200 test rows.
    Each 1 turns 0 with probability 0.7 ``noise``; then each 0, fresh ones included, turns 1 with
    probability 0.3 ``noise``. So a share (``noise`` - 0.21 ``noise``^2) / 2 ends up wrong.
    """

    _noisy_test = False

    def __init__(self, noise: float = 0.2) -> None:
        if not 0 <= noise <= 1:
            raise RiskzooError(f"noise must be in [0, 1], not {noise}.")
        self.noise = noise

    def load(self, seed: int) -> Data:
        rng = np.random.default_rng(seed)
        (x, y), (test_x, test_y) = _gaussians(rng, [(0, 0), (1, 1)], [0, 1], [2000, 2000])
        y = self._corrupt(rng, y)
        test_y = self._corrupt(rng, test_y) if self._noisy_test else test_y
        return _data(_split(x, y), _split(test_x, test_y), ("0", "1"))

    def _corrupt(self, rng: np.random.Generator, labels: NDArray[Any]) -> NDArray[Any]:
        labels = np.where(rng.random(len(labels)) < 0.7 * self.noise, 0, labels)
        return np.where(rng.random(len(labels)) < 0.3 * self.noise, 1, labels)


class NoisyLabelsNoShift(NoisyLabelsShift):
    """Two Gaussian classes with equally noisy training and test labels.

    The rows are those of ``noisy_labels_shift``.
    """

    _noisy_test = True


class CovariateShift:
    """Four Gaussians whose rare class makes up nine tenths of the training rows.

    Label 0 has 1,000 points at each of (0, 0) and (1.5, 1.5), and label 1 has 200 at each of
    (0, 1.5) and (1.5, 0). Of a random 70%, training keeps the m rows of label 1 and draws m // 9 of
    label 0 with replacement. The third feature, x3, is x1 * x2.
    """

    def load(self, seed: int) -> Data:
        rng = np.random.default_rng(seed)
        centres = [(0, 0), (1.5, 1.5), (0, 1.5), (1.5, 0)]
        (x, y), test = _gaussians(rng, centres, [0, 0, 1, 1], [1000, 1000, 200, 200])
        rare = np.flatnonzero(y == 1)
        common = rng.choice(np.flatnonzero(y == 0), len(rare) // 9)
        rows = rng.permutation(np.concatenate([rare, common]))
        train_split, test_split = (
            _split(np.column_stack([points, points.prod(axis=1)]), labels)
            for points, labels in [(x[rows], y[rows]), test]
        )
        return _data(train_split, test_split, ("0", "1"))


class MinorityGroup:
    """Linear regression in which a 5% minority follows another rule.

    x is standard normal in five dimensions and y = sum(x) + noise of standard deviation 0.01, plus
    x1 where x1 > 1.645. There are 2,000 training and 20,000 test rows.
    """

    _train_offset = 0.0

    def load(self, seed: int) -> Data:
        rng = np.random.default_rng(seed)
        return _data(self._draw(rng, 2000, self._train_offset), self._draw(rng, 20_000, 0.0), None)

    def _draw(self, rng: np.random.Generator, count: int, offset: float) -> Split:
        x = rng.standard_normal((count, 5))
        minority = x[:, 0] > _MINORITY_ABOVE
        y = x.sum(axis=1) + rng.normal(0, 0.01, count) + minority * x[:, 0] + offset
        return _split(x, y, group=np.where(minority, "minority", "majority"))


class LabelShiftRegression(MinorityGroup):
    """Linear regression whose training targets are 0.5 too high.

    The rows are those of ``minority_group``, and the test targets are unchanged.
    """

    _train_offset = 0.5


def _gaussians(
    rng: np.random.Generator,
    centres: Sequence[tuple[float, float]],
    labels: Sequence[int],
    counts: Sequence[int],
) -> tuple[Sample, Sample]:
    """Draw points around each centre, and split them at random."""
    cluster = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    x, y = rng.normal(np.array(centres)[cluster], _STD), np.array(labels)[cluster]
    size = round(_TRAIN_SHARE * len(y))
    return (x[:size], y[:size]), (x[size:], y[size:])


def _split(x: NDArray[np.float64], y: NDArray[Any], **groups: NDArray[Any]) -> Split:
    targets = torch.tensor(y, dtype=torch.float32 if y.dtype.kind == "f" else torch.int64)
    return Split(torch.tensor(x, dtype=torch.float32), targets, groups)


def _data(train: Split, test: Split, classes: tuple[str, ...] | None) -> Data:
    medians = np.median(np.asarray(train.inputs), axis=0).tolist()
    features = tuple(Number(f"x{k}", median) for k, median in enumerate(medians, 1))
    return Data({"train": train, "test": test}, classes, TableEncoder("y", classes, features))
