"""Conditional value at risk."""

from riskzoo_functionals.rank_weighted import BetweenLevels
from riskzoo_functionals.risk import COHERENT, percent


class CVaR(BetweenLevels):
    """The mean of the worst `alpha` fraction of the losses.

    Also called the superquantile or expected shortfall (Rockafellar and Uryasev, 2000). An
    example on the boundary counts in part.

    Args:
        alpha: The size of the tail, above 0 and at most 1. At 1 this is the mean.

    >>> round(CVaR(alpha=0.25)(range(1, 11)).item(), 4)
    9.2
    """

    name = "cvar"
    parameter_names = ("alpha",)
    traits = COHERENT

    def __init__(self, alpha: float = 0.1) -> None:
        super().__init__()
        self.alpha = self.checked("alpha", alpha, above=0, most=1)

    def levels(self) -> tuple[float, float]:
        return 1 - self.alpha, 1.0

    @property
    def tail_fraction(self) -> float:
        return self.alpha

    @property
    def description(self) -> str:
        return f"worst {percent(self.alpha)}"
