"""The trimmed mean."""

from riskzoo_functionals.rank_weighted import BetweenLevels
from riskzoo_functionals.risk import percent


class Trimmed(BetweenLevels):
    """The mean without the best and the worst `alpha` fraction of the losses.

    Args:
        alpha: The share dropped at each end, from 0 (the mean) to 0.5 (the median).

    >>> Trimmed(alpha=0.2)([1, 2, 3, 4, 1000]).item()
    3.0
    """

    name = "trimmed"
    parameter_names = ("alpha",)

    def __init__(self, alpha: float = 0.05) -> None:
        super().__init__()
        self.alpha = self.checked("alpha", alpha, least=0, most=0.5)

    def levels(self) -> tuple[float, float]:
        return self.alpha, 1 - self.alpha

    @property
    def traits(self) -> frozenset[str]:
        return super().traits | ({"quantile"} if self.alpha == 0.5 else set())

    @property
    def dropped_fraction(self) -> float:
        return self.alpha

    @property
    def description(self) -> str:
        return "median" if self.alpha == 0.5 else f"middle {percent(1 - 2 * self.alpha)}"
