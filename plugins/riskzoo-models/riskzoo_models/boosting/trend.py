"""A linear trend for the trees to start from, since they can only imitate a slope by steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

LIMIT = 3
_SHORTEST_STEP = 1 / 64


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
        return np.column_stack([np.ones(len(features)), np.nan_to_num(scaled).clip(-LIMIT, LIMIT)])

    def scores(self, features: Array) -> Array:
        return np.asarray(self.design(features) @ np.array(self.slopes))


def newton_steps(
    design: Array,
    width: int,
    derivatives: Callable[[Array], tuple[Array, Array]],
    improves: Callable[[Array, Array], bool],
) -> Iterator[Array]:
    """Give the slopes after each Newton step on an objective of the scores, shortened to gain.

    Args:
        improves: Whether the first scores are better than the second.
    """
    slopes, size = np.zeros((design.shape[1], width)), 1.0
    while design.size:
        scores = design @ slopes
        first, second = (each.reshape(-1, width).T for each in derivatives(scores))
        hessians = [design.T * each @ design + np.eye(len(slopes)) for each in second]
        step = np.linalg.solve(hessians, (first @ design)[..., None])[..., 0].T
        while not improves(design @ (slopes - size * step), scores):
            if (size := size / 2) < _SHORTEST_STEP:
                return
        slopes, size = slopes - size * step, min(2 * size, 1)
        yield slopes
