"""The worst case over a Cressie-Read divergence ball."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riskzoo_core import RiskzooError, format_spec
from riskzoo_functionals.batch import Batch
from riskzoo_functionals.risk import COHERENT, percent
from riskzoo_functionals.worst_case import DivergenceBall, balanced

_LARGEST_EXPONENT = 700
_MOST_ROUNDS = 30


class CressieRead(DivergenceBall):
    """The worst mean loss within a Cressie-Read divergence of `rho` from the data.

    The value is the largest ``sum(q * losses)`` with ``mean(f(n * q)) <= rho``, where
    ``f(t) = (t^k - kt + k - 1) / (k(k - 1))`` (Duchi and Namkoong, 2018). It is at least CVaR at
    ``alpha``, and tends to it as ``k`` grows.

    Args:
        alpha: Sets the smallest ``rho`` whose ball holds every subpopulation of this share. It is
            0.1 if neither is given.
        rho: The radius, at least 0, in place of ``alpha``. At 0 this is the mean.
        k: The order, above 1. At 2 this is the chi-square ball.

    >>> round(CressieRead(rho=0.125)([0, 4]).item(), 4)
    3.0
    """

    name = "cressie_read"
    parameter_names = ("alpha", "rho", "k")
    traits = COHERENT | {"cressie_read_ball"}

    def __init__(
        self, alpha: float | None = None, rho: float | None = None, k: float = 2.0
    ) -> None:
        super().__init__()
        self.k = k = self.checked("k", k, above=1)
        self._radius = "alpha" if rho is None else "rho"
        if rho is None:
            self.alpha = self.checked("alpha", 0.1 if alpha is None else alpha, above=0, most=1)
            exponent = (k - 1) * abs(math.log(self.alpha))
            growth = math.expm1(exponent) if exponent < _LARGEST_EXPONENT else math.inf
            self.rho = growth / (k * (k - 1))
        elif alpha is None:
            self.rho = self.checked("rho", rho, least=0)
            exponent = math.log1p(k * (k - 1) * self.rho) / (k - 1)
            self.alpha = math.exp(-min(exponent, _LARGEST_EXPONENT))
        else:
            raise RiskzooError("cressie_read: give alpha or rho, not both: each sets the radius.")

    def solve(self, batch: Batch) -> tuple[Tensor, Tensor]:
        plain = batch.on_host and batch.weights is None and batch.losses.ndim == 1
        value = _chi_square_(batch.losses.numpy(), self.alpha) if plain and self.k == 2 else None
        if value is None:
            return super().solve(batch)
        return batch.losses.new_full((1,), value), batch.losses

    def guess(self, batch: Batch, small: Tensor, depth: Tensor) -> Tensor:
        return 1 / (depth + math.sqrt(self.k) / (self.k - 1) / small)

    def steepest(self, gap: Tensor) -> Tensor:
        return 1 / gap

    def divergence(self, batch: Batch, tilt: Tensor) -> tuple[Tensor, Tensor]:
        power = 1 / (self.k - 1)
        heights, terms = self._heights(batch.losses * tilt)
        below = batch.mean(terms)
        total = batch.mean(terms.mul_(heights))
        above = batch.mean(terms.mul_(heights))
        divergence = power * above.log() - (power + 1) * total.log()
        return divergence, power * (power + 1) * (below / total - total / above)

    def tilted(self, batch: Batch, tilt: Tensor) -> tuple[Tensor, Tensor]:
        heights, sensitivity = self._heights(batch.losses.mul_(tilt))
        density = sensitivity * heights
        above = batch.mean(heights.mul_(density))
        log_norm = (above.log() - math.log(self.alpha)) * (1 - 1 / self.k)
        density.mul_((log_norm.exp() / above).detach())
        return log_norm.expm1() / tilt, balanced(batch, density, sensitivity)

    def _heights(self, tilted: Tensor) -> tuple[Tensor, Tensor]:
        """Return each loss's height over the threshold, and its weight divided by that height."""
        heights = tilted.add_(1).clamp_min_(0)
        if self.k == 2:
            return heights, heights.sign()
        logs = heights.clamp(min=torch.finfo(heights.dtype).eps).log_()
        return heights, logs.mul_(1 / (self.k - 1) - 1).exp_().masked_fill_(heights == 0, 0)

    @property
    def spec(self) -> str:
        return format_spec(self.name, {self._radius: getattr(self, self._radius), "k": self.k})

    @property
    def description(self) -> str:
        kind = "chi-square" if self.k == 2 else f"order-{self.k:g}"
        return f"{kind} bound on the worst {percent(self.alpha)}"


@np.errstate(all="ignore")
def _chi_square_(losses: NDArray[np.float64], alpha: float) -> float | None:
    """Return the risk for k = 2, and overwrite the losses with their relative weights.

    The weights rise linearly from a threshold, which has a closed form once it is known which
    losses exceed it. Starting from all of them, each round drops those whose weight would be
    negative. Where ties at the top or extreme numbers defeat this, it returns None instead.
    """
    n, peak, kept = len(losses), losses.max(), losses
    for _ in range(_MOST_ROUNDS):
        # Measuring from the peak keeps the digits of losses that lie close together.
        deviations = kept - peak
        mean = deviations.sum() / len(kept)
        deviations -= mean
        variance = np.einsum("i,i", deviations, deviations) / len(kept)
        surplus = len(kept) / (alpha * n) - 1
        if not (1e-200 < variance < 1e200 and 1e-9 < surplus < 1e100):
            return None
        depth = math.sqrt(variance / surplus)
        above = deviations >= -depth
        if above.all():
            losses -= peak
            losses -= mean - depth
            losses *= n / (len(kept) * depth)
            np.maximum(losses, 0, out=losses)
            return float(peak + mean + depth * surplus)
        del deviations
        kept = kept.compress(above)
    return None
