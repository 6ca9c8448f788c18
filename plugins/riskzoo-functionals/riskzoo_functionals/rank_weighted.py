"""Risks that weigh each loss by its rank alone."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from riskzoo_functionals.batch import Batch
from riskzoo_functionals.ranking import rank_weighted_sum
from riskzoo_functionals.risk import Risk, traits_where
from riskzoo_functionals.selection import mean_between

ROUNDING = 1e-12
"""Levels this close are the same level: 0.07 of 100 losses is 7, not 7.000000000000001."""


def rounding_of(levels: Tensor) -> float:
    """Return :data:`ROUNDING`, or more on a device that has no float64."""
    return max(ROUNDING, torch.finfo(levels.dtype).eps)


class RankWeighted(Risk):
    """A spectral risk. A subclass defines :meth:`cumulative_spectrum`."""

    def cumulative_spectrum(self, levels: Tensor, /) -> Tensor:
        """Return the total weight of the best ``levels`` share of the losses, from 0 to 1."""
        raise NotImplementedError

    def evaluate(self, batch: Batch) -> Tensor:
        return rank_weighted_sum(batch, self.cumulative_spectrum)


class BetweenLevels(RankWeighted):
    """The mean of the losses between two levels. A subclass defines :meth:`levels`."""

    def levels(self) -> tuple[float, float]:
        """Return the two levels. If they are equal, the losses on both sides count alike."""
        raise NotImplementedError

    @property
    def traits(self) -> frozenset[str]:
        drops_worst = self.levels()[1] < 1
        return traits_where(
            monotone=True,
            positively_homogeneous=True,
            convex=not drops_worst,
            risk_seeking=drops_worst,
        )

    def cumulative_spectrum(self, levels: Tensor, /) -> Tensor:
        (low, high), slack = self.levels(), rounding_of(levels)
        if high - low > 2 * slack:
            rising = (levels - low) / (high - low)
            return rising.where(levels > low + slack, 0).where(levels < high - slack, 1)
        if low <= 2 * slack or high >= 1 - 2 * slack:
            return (levels > 0 if low < 0.5 else levels >= 1).to(levels.dtype)
        return ((levels >= low - slack).to(levels.dtype) + (levels > high + slack)) / 2

    def positions(self, n: int) -> tuple[float, float]:
        """Return the window among ``n`` sorted losses, as positions from 0 to ``n``."""
        low, high = self.levels()
        start, stop = position(low, n), position(high, n)
        if start == stop == math.floor(start):
            return max(start - 1, 0), min(stop + 1, n)
        if math.ceil(stop) - math.floor(start) == 1:
            return math.floor(start), math.ceil(stop)
        return start, stop

    def evaluate(self, batch: Batch) -> Tensor:
        if batch.weights is not None:
            return super().evaluate(batch)
        n = batch.losses.shape[-1]
        start, stop = _cached_positions(self, n) if batch.on_host else self.positions(n)
        return mean_between(batch, start, stop)


@lru_cache(maxsize=64)
def _cached_positions(risk: BetweenLevels, n: int) -> tuple[float, float]:
    return risk.positions(n)


def position(level: float, n: int) -> float:
    """Return ``level * n``, as a whole number if only rounding keeps it from being one."""
    exact = level * n
    whole = math.floor(exact + 0.5)
    return whole if abs(exact - whole) <= ROUNDING * n else exact
