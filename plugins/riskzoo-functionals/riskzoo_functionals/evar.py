"""Entropic value at risk."""

import math

from torch import Tensor

from riskzoo_functionals.batch import Batch
from riskzoo_functionals.risk import COHERENT, percent
from riskzoo_functionals.worst_case import DivergenceBall


class EVaR(DivergenceBall):
    """The worst mean loss within a KL divergence of `-log(alpha)` from the data.

    The value is the minimum over t > 0 of ``(log(mean(exp(t * losses))) - log(alpha)) / t``
    (Ahmadi-Javid, 2012): an entropic risk that picks its own tilt, whatever the units of the
    loss. It lies between CVaR at the same ``alpha`` and the largest loss.

    Args:
        alpha: The size of the tail, above 0 and at most 1. At 1 this is the mean.

    >>> round(EVaR(alpha=0.25)(range(1, 11)).item(), 4)
    9.5343
    """

    name = "evar"
    parameter_names = ("alpha",)
    traits = COHERENT

    def __init__(self, alpha: float = 0.1) -> None:
        super().__init__()
        self.alpha = self.checked("alpha", alpha, above=0, most=1)

    def guess(self, batch: Batch, small: Tensor, depth: Tensor) -> Tensor:
        # An outlier takes most of the weight once its term outgrows the number of the others.
        return small.minimum(0.7 * math.log(1 + batch.losses.shape[-1]) / depth)

    def steepest(self, gap: Tensor) -> Tensor:
        return (40 - math.log(self.alpha)) / gap

    def divergence(self, batch: Batch, tilt: Tensor) -> tuple[Tensor, Tensor]:
        terms = (batch.losses * tilt).exp_()
        total = batch.mean(terms)
        first = batch.mean(terms.mul_(batch.losses)) / total * tilt
        second = batch.mean(terms.mul_(batch.losses)) / total * tilt * tilt
        return first - total.log(), second - first * first

    def tilted(self, batch: Batch, tilt: Tensor) -> tuple[Tensor, Tensor]:
        terms = (batch.losses * tilt).exp_()
        total = batch.mean(terms)
        return (total.log() - math.log(self.alpha)) / tilt, terms / total.detach()

    @property
    def description(self) -> str:
        return f"KL bound on the worst {percent(self.alpha)}"
