"""CVaR with a soft threshold."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from riskzoo_functionals.batch import Batch
from riskzoo_functionals.risk import percent, traits_where
from riskzoo_functionals.roots import find_root
from riskzoo_functionals.value_at_risk import ValueAtRisk
from riskzoo_functionals.worst_case import WorstCase, balanced

_SATURATION = 40
"""Beyond this a sigmoid is 0 or 1 to within rounding."""


class SmoothCVaR(WorstCase):
    """CVaR whose example weights fade in over a band of width `temperature`.

    The value is the minimum over eta of ``eta + T / alpha * mean(softplus((losses - eta) / T))``.
    It exceeds CVaR by at most ``T * H / alpha``, where H is the entropy of a coin of bias alpha.

    Args:
        alpha: The size of the tail, above 0 and at most 1. At 1 this is the mean.
        temperature: T, above 0, in the units of the loss.

    >>> round(SmoothCVaR(alpha=0.25, temperature=1e-6)(range(1, 11)).item(), 4)
    9.2
    """

    name = "smooth_cvar"
    parameter_names = ("alpha", "temperature")
    traits = traits_where(monotone=True, convex=True, softplus_tail=True)

    def __init__(self, alpha: float = 0.1, temperature: float = 0.1) -> None:
        super().__init__()
        self.alpha = self.checked("alpha", alpha, above=0, most=1)
        self.temperature = self.checked("temperature", temperature, above=0)
        self._quantile = ValueAtRisk(alpha).evaluate

    def solve(self, batch: Batch) -> tuple[Tensor, Tensor]:
        # However cold it is, eta lies within a few dozen temperatures of the quantile.
        quantile = self._quantile(batch.detached()).unsqueeze(-1)
        finite = batch.losses.nan_to_num(0, 0, 0)
        quantile = quantile.where(quantile.isfinite(), batch.smallest(finite))
        del finite
        scores = batch.losses.sub_(quantile).div_(self.temperature)
        fixed = batch.detached()
        odds = math.log(self.alpha) - math.log1p(-self.alpha)

        def imbalance(shift: Tensor) -> tuple[Tensor, Tensor]:
            inside = (scores + shift).sigmoid_()
            mass = fixed.mean(inside)
            slope = (mass - fixed.mean(inside.pow_(2))) / (mass * (1 - mass))
            return mass.logit() - odds, slope

        limit = torch.full_like(quantile, _SATURATION + abs(odds))
        shift = find_root(imbalance, torch.zeros_like(limit), -limit, limit, batch.on_host)
        excess = batch.mean(softplus(scores.add_(shift), threshold=_SATURATION))
        value = quantile + self.temperature * (excess / self.alpha - shift)
        inside = scores.sigmoid_()
        sensitivity = (1 - inside).mul_(inside)
        return value, balanced(batch, inside.div_(self.alpha), sensitivity)

    @property
    def description(self) -> str:
        return f"worst {percent(self.alpha)}, smoothed"
