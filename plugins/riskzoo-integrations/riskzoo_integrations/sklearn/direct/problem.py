"""A linear model's mean loss, and its minimum."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riskzoo_core import Loss
from riskzoo_functionals import loss_derivatives

Floats = NDArray[np.float64]

_SAMPLE_STRIDE = 8
_SAMPLE_ROWS_A_COLUMN = 50


class Solution(NamedTuple):
    """Many classes have a row of weights and an intercept each."""

    weights: Floats
    intercept: Any
    objective: float
    gap: float
    steps: int

    def report(self) -> dict[str, Any]:
        """Return what ``newton`` would report."""
        found = {"steps": self.steps, "objective": self.objective, "gap": self.gap}
        return {"optimizer": "newton", "method": "direct", **found, "converged": True, "notes": []}


@dataclass(frozen=True)
class MeanProblem:
    """Minimise ``masses @ losses(features @ weights + intercept) + (l2 / 2) * |weights|^2``.

    Attributes:
        targets: Numbers, or class numbers. With many classes, scores have a row for each.
        masses: Each row's share of the sample.
        signs, offsets: The loss is taken of ``signs * scores + offsets``.
    """

    features: Any
    targets: NDArray[Any]
    masses: Floats
    loss: Loss
    l2: float
    has_intercept: bool
    signs: Floats | None = None
    offsets: Floats | None = None

    def sample(self) -> MeanProblem | None:
        """Return the problem on evenly spaced rows, if those are enough to give a good start."""
        height, width = self.features.shape
        if height <= _SAMPLE_STRIDE * _SAMPLE_ROWS_A_COLUMN * (width + 1):
            return None
        arrays = {name: x for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        fields: dict[str, Any] = {name: x[::_SAMPLE_STRIDE].copy() for name, x in arrays.items()}
        fields["masses"] /= fields["masses"].sum()
        return replace(self, **fields)

    def mean_loss(self, scores: Floats) -> float:
        return float(self.masses @ self.loss(*self._arguments(scores)).numpy())

    def derivatives(self, scores: Floats) -> tuple[Floats, Callable[[], Floats]]:
        """Return each row's weighted slope, and a function that gives its weighted curvature."""
        found = loss_derivatives(self.loss, *self._arguments(scores))
        slopes = self.masses * found.first.numpy().T.reshape(scores.shape)
        if self.signs is not None:
            slopes *= self.signs
        return slopes, lambda: self.masses * found.second.numpy().T.reshape(scores.shape)

    def _arguments(self, scores: Floats) -> tuple[Tensor, Tensor]:
        scores = scores if self.signs is None else self.signs * scores
        scores = scores if self.offsets is None else scores + self.offsets
        return torch.from_numpy(np.atleast_2d(scores).T), torch.from_numpy(self.targets)
