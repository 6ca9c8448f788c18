"""CVaR that leaves out the very worst losses."""

from riskzoo_functionals.rank_weighted import BetweenLevels
from riskzoo_functionals.risk import percent


class DORO(BetweenLevels):
    """CVaR after dropping the worst `epsilon` fraction of the losses as outliers.

    This is CVaR-DORO (Zhai et al., 2021). It attends to hard examples, as CVaR does, while wrong
    labels and outliers cannot take the tail over. An example on a boundary counts in part.

    Args:
        alpha: The size of the tail among the losses that remain, above 0 and at most 1.
        epsilon: The share that is dropped, from 0 (CVaR) to 0.5.

    >>> DORO(alpha=0.5, epsilon=0.2)([1, 2, 3, 4, 1000]).item()
    3.5
    """

    name = "doro"
    parameter_names = ("alpha", "epsilon")

    def __init__(self, alpha: float = 0.2, epsilon: float = 0.01) -> None:
        super().__init__()
        self.alpha = self.checked("alpha", alpha, above=0, most=1)
        self.epsilon = self.checked("epsilon", epsilon, least=0, most=0.5)

    def levels(self) -> tuple[float, float]:
        return (1 - self.alpha) * (1 - self.epsilon), 1 - self.epsilon

    @property
    def tail_fraction(self) -> float:
        return self.alpha * (1 - self.epsilon)

    @property
    def dropped_fraction(self) -> float:
        return self.epsilon

    @property
    def description(self) -> str:
        return f"worst {percent(self.alpha)} without the worst {percent(self.epsilon)}"
