"""The mean of the best losses."""

from riskzoo_functionals.rank_weighted import BetweenLevels
from riskzoo_functionals.risk import percent


class InvertedCVaR(BetweenLevels):
    """The mean of the best `alpha` fraction of the losses.

    It ignores the hardest examples, such as outliers and wrong labels.

    Args:
        alpha: The share that is kept, above 0 and at most 1. At 1 this is the mean.

    >>> round(InvertedCVaR(alpha=0.25)(range(1, 11)).item(), 4)
    1.8
    """

    name = "inverted_cvar"
    parameter_names = ("alpha",)

    def __init__(self, alpha: float = 0.9) -> None:
        super().__init__()
        self.alpha = self.checked("alpha", alpha, above=0, most=1)

    def levels(self) -> tuple[float, float]:
        return 0.0, self.alpha

    @property
    def tail_fraction(self) -> float:
        return self.alpha

    @property
    def description(self) -> str:
        return f"best {percent(self.alpha)}"
