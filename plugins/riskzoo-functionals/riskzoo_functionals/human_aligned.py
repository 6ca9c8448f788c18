"""The human-aligned risk of cumulative prospect theory."""

from torch import Tensor

from riskzoo_functionals.rank_weighted import RankWeighted
from riskzoo_functionals.risk import traits_where


class HumanAligned(RankWeighted):
    """Overweights both the best and the worst losses, as people do.

    Each rank weighs the integral, over its slice of [0, 1], of
    ``w(u) = (3 - 3b) / (a^2 - a + 1) * (3u^2 - 2(a + 1)u + a) + 1`` (Leqi et al., 2019).

    Args:
        a: The level, from 0 to 1, below which the losses keep their total weight.
        b: The lowest point of ``w`` if it is under 1. At 1 this is the mean, and above 1 the
            middle counts more than the ends. Below 0, and far above 1, some weights are negative.

    >>> round(HumanAligned(a=0.4, b=0.3)(range(1, 11)).item(), 4)
    5.9559
    """

    name = "human_aligned"
    parameter_names = ("a", "b")

    def __init__(self, a: float = 0.4, b: float = 0.3) -> None:
        super().__init__()
        self.a = self.checked("a", a, least=0, most=1)
        self.b = self.checked("b", b)

    @property
    def _bend(self) -> float:
        return (3 - 3 * self.b) / (self.a**2 - self.a + 1)

    def cumulative_spectrum(self, levels: Tensor, /) -> Tensor:
        return levels + self._bend * levels * (levels - self.a) * (levels - 1)

    @property
    def traits(self) -> frozenset[str]:
        # w is a parabola that turns inside (0, 1), where it equals b, so it never only rises.
        best, worst = 1 + self._bend * self.a, 1 + self._bend * (1 - self.a)
        return traits_where(
            positively_homogeneous=True,
            monotone=min(best, self.b, worst) >= 0,
            convex=self.b == 1,
            risk_seeking=self.b > 1,
        )

    @property
    def description(self) -> str:
        if self.b == 1:
            return "average"
        return f"both extremes count {'more' if self.b < 1 else 'less'}"
