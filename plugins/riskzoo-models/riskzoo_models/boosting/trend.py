"""A linear trend for the trees to start from, since they can only imitate a slope by steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

LIMIT = 3
_SHORTEST_STEP = 1 / 64


@dataclass(frozen=True)
class Trend:
    """A linear function of some columns, each scaled to about -1 to 1. Outliers are cut off.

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

    def values(self, features: Array) -> Array:
        """Return a column of ones, and then the scaled columns."""
        scaled = (features[:, list(self.columns)] - self.centers) / self.scales
        return np.column_stack([np.ones(len(features)), np.nan_to_num(scaled).clip(-LIMIT, LIMIT)])

    def scores(self, features: Array) -> Array:
        return np.asarray(self.values(features) @ np.array(self.slopes))


class Design(NamedTuple):
    """The inputs of a linear fit.

    Attributes:
        values: As from :meth:`Trend.values`.
        own_columns: The columns that each tree of a round may use, if not all.
    """

    values: Array
    own_columns: Sequence[Sequence[int]] = ()


def newton_steps(
    design: Design,
    slopes: Array,
    derivatives: Callable[[Array], tuple[Array, Array]],
    improves: Callable[[Array, Array], bool],
) -> Iterator[Array]:
    """Give the slopes after each Newton step on an objective of the scores, shortened to gain.

    Args:
        slopes: Where to start.
        improves: Whether the first scores are better than the second.
    """
    values, size, width = design.values, 1.0, slopes.shape[1]
    scores = values @ slopes
    while values.size:
        first, second = (each.reshape(-1, width).T for each in derivatives(scores))
        step = np.zeros_like(slopes)
        for output in range(width):
            used = design.own_columns[output] if design.own_columns else slice(None)
            part = values[:, used]
            hessian = part.T * second[output] @ part + np.eye(part.shape[1])
            step[used, output] = np.linalg.solve(hessian, first[output] @ part)
        change = values @ step
        while not improves(new := scores - size * change, scores):
            if (size := size / 2) < _SHORTEST_STEP:
                return
        slopes, scores, size = slopes - size * step, new, min(2 * size, 1)
        yield slopes
