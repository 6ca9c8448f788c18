"""A linear trend for the trees to start from, since they can only imitate a slope by steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_STEPS = 8


@dataclass(frozen=True)
class Trend:
    """A linear function of some columns, each scaled to about -1 to 1. Wild values are cut off.

    Attributes:
        slopes: A row for the constant and for each column, with a value for each tree of a round.
    """

    columns: Sequence[int]
    centers: Sequence[float]
    scales: Sequence[float]
    slopes: Sequence[Sequence[float]] = ()

    @classmethod
    def over(cls, features: Array, columns: Sequence[int]) -> Trend:
        """Return a trend in these columns, which has no slopes yet."""
        ends = np.nanquantile(features[:, list(columns)], [0.01, 0.99], axis=0).reshape(2, -1)
        halves = (ends[1] - ends[0]) / 2
        # A column that is constant but for rounding must not be blown up.
        usable = halves > 1e-6 * np.abs(ends).max(0)
        return cls(*(np.array(each)[usable].tolist() for each in (columns, ends.mean(0), halves)))

    def design(self, features: Array) -> Array:
        scaled = (features[:, list(self.columns)] - self.centers) / self.scales
        return np.column_stack([np.ones(len(features)), np.nan_to_num(scaled).clip(-3, 3)])

    def scores(self, features: Array) -> Array:
        return self.design(features) @ np.array(self.slopes)


def fit_slopes(
    design: Array, width: int, derivatives: Callable[[Array], tuple[Array, Array]]
) -> Array:
    """Take a few Newton steps on an objective, given its derivatives in the scores."""
    slopes = np.zeros((design.shape[1], width))
    for _ in range(_STEPS):
        first, second = (each.reshape(-1, width) for each in derivatives(design @ slopes))
        for tree in range(width):
            hessian = design.T * second[:, tree] @ design + np.eye(len(slopes))
            # The steps for several classes overlap, so each goes halfway.
            slopes[:, tree] -= np.linalg.solve(hessian, design.T @ first[:, tree]) / min(width, 2)
    return slopes
