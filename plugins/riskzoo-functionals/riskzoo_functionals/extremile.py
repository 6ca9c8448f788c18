"""The extremile."""

from torch import Tensor

from riskzoo_functionals.rank_weighted import RankWeighted
from riskzoo_functionals.risk import COHERENT


class Extremile(RankWeighted):
    """The expected worst of `r` losses drawn at random.

    Its cumulative spectrum is ``u ** r`` (Daouia et al., 2019). Every example counts, and a worse
    one counts more.

    Args:
        r: The number of draws, at least 1 and not necessarily whole. At 1 this is the mean.

    >>> round(Extremile(r=2)(range(1, 11)).item(), 4)
    7.15
    """

    name = "extremile"
    parameter_names = ("r",)
    traits = COHERENT

    def __init__(self, r: float = 2.5) -> None:
        super().__init__()
        self.r = self.checked("r", r, least=1)

    def cumulative_spectrum(self, levels: Tensor, /) -> Tensor:
        return levels.pow(self.r)

    @property
    def description(self) -> str:
        return f"worst of {self.r:g} draws"
