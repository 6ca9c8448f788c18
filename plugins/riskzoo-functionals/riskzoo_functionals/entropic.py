"""The entropic, or tilted, risk."""

from collections.abc import Callable

import torch
from torch import Tensor

from riskzoo_functionals.batch import Batch
from riskzoo_functionals.closed_form import differentiate
from riskzoo_functionals.mean import mean_loss
from riskzoo_functionals.risk import Risk, traits_where


class Entropic(Risk):
    """A soft maximum of the losses for `t` above 0, and a soft minimum below.

    The value is ``log(mean(exp(t * losses))) / t``, also called the tilted loss (Li et al., 2021).

    Args:
        t: The tilt, in units of 1 / loss. At 0 this is the mean.

    >>> round(Entropic(t=1)(range(1, 11)).item(), 4)
    8.156
    """

    name = "entropic"
    parameter_names = ("t",)

    def __init__(self, t: float = 1.0) -> None:
        super().__init__()
        self.t = self.checked("t", t)

    def evaluate(self, batch: Batch) -> Tensor:
        limits = torch.finfo(batch.losses.dtype)
        if abs(self.t) < limits.tiny / limits.eps:
            return mean_loss(batch)
        return differentiate(self._formula, batch)

    def _formula(self, batch: Batch) -> tuple[Tensor, Callable[[], Tensor]]:
        losses, most = batch.losses, torch.finfo(batch.losses.dtype).max
        t = max(-most, min(self.t, most))
        peak = (batch.largest(losses) if t > 0 else batch.smallest(losses)).nan_to_num()
        tilted = batch.filled(losses - peak, 0).mul_(t).exp_()
        total = batch.mean(tilted)
        value = peak.add(total.log(), alpha=1 / t)
        if not (batch.on_host and abs(t) * float(abs(value.numpy(force=True)).min()) > 0.1):
            # A small tilt magnifies the rounding of the logarithm, so measure again from nearby.
            nearby = batch.filled(losses.detach() - value.detach(), 0).mul_(t).expm1_()
            excess = batch.mean(nearby).detach()
            value = value.add(excess.log1p().where(excess.abs() < 0.5, 0), alpha=1 / t)
        return value, lambda: batch.shares_(tilted, total)

    @property
    def traits(self) -> frozenset[str]:
        return traits_where(
            exponential_tilt=True,
            monotone=True,
            convex=self.t >= 0,
            positively_homogeneous=self.t == 0,
            risk_seeking=self.t < 0,
        )

    @property
    def description(self) -> str:
        if self.t == 0:
            return "average"
        return f"large losses count {'more' if self.t > 0 else 'less'}"
