"""Value at risk, a quantile of the losses."""

import math

from torch import Tensor

from riskzoo_functionals.rank_weighted import BetweenLevels, position, rounding_of
from riskzoo_functionals.risk import percent, traits_where


class ValueAtRisk(BetweenLevels):
    """The smallest loss that at most an `alpha` fraction of the losses exceed.

    This is the ``1 - alpha`` quantile, without interpolation. Its gradient rests on one example,
    so it is better for assessment than for training.

    Args:
        alpha: The size of the tail, above 0 and at most 1. At 1 this is the smallest loss.

    >>> ValueAtRisk(alpha=0.25)(range(1, 11)).item()
    8.0
    """

    name = "value_at_risk"
    parameter_names = ("alpha",)

    def __init__(self, alpha: float = 0.1) -> None:
        super().__init__()
        self.alpha = self.checked("alpha", alpha, above=0, most=1)

    def cumulative_spectrum(self, levels: Tensor, /) -> Tensor:
        reached = (levels >= 1 - self.alpha - rounding_of(levels)) & (levels > 0)
        return reached.to(levels.dtype)

    def positions(self, n: int) -> tuple[float, float]:
        stop = max(math.ceil(position(1 - self.alpha, n)), 1)
        return stop - 1, stop

    @property
    def traits(self) -> frozenset[str]:
        return traits_where(
            quantile=True,
            monotone=True,
            positively_homogeneous=True,
            risk_seeking=self.alpha >= 0.5,
        )

    @property
    def tail_fraction(self) -> float:
        return self.alpha

    @property
    def description(self) -> str:
        return f"where the worst {percent(self.alpha)} begin"
