"""The exponential spectral risk."""

import math

from torch import Tensor

from riskzoo_functionals.rank_weighted import ROUNDING, RankWeighted
from riskzoo_functionals.risk import COHERENT


class ExponentialSpectral(RankWeighted):
    """Weighs the losses by rank, rising exponentially from the best to the worst.

    The spectrum is proportional to ``exp(gamma * u)`` (Cotter and Dowd, 2006).

    Args:
        gamma: The worst loss counts ``exp(gamma)`` times as much as the best. At 0 this is the
            mean.

    >>> round(ExponentialSpectral(gamma=math.log(9))([0, 1]).item(), 4)
    0.75
    """

    name = "exponential_spectral"
    parameter_names = ("gamma",)
    traits = COHERENT
    description = "weights rise with rank"

    def __init__(self, gamma: float = 2.0) -> None:
        super().__init__()
        self.gamma = self.checked("gamma", gamma, least=0)

    def cumulative_spectrum(self, levels: Tensor, /) -> Tensor:
        gamma = self.gamma
        if gamma < ROUNDING:
            return levels.clone()
        # This form neither overflows for a large gamma nor cancels for a small one.
        return (gamma * (levels - 1)).exp() * (-gamma * levels).expm1() / math.expm1(-gamma)
