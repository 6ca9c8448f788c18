"""Risks that are the worst reweighting of the examples, found through one dual variable."""

import math

import torch
from torch import Tensor

from riskzoo_core import RiskzooError
from riskzoo_functionals.batch import Batch, is_eager, needs_gradient, widest_float
from riskzoo_functionals.mean import mean_loss
from riskzoo_functionals.risk import Risk
from riskzoo_functionals.roots import find_root
from riskzoo_functionals.selection import weighted_sum

_BALANCING_STEPS = 8


class WorstCase(Risk):
    """Guards every subpopulation of share ``alpha``. A subclass defines :meth:`solve`."""

    alpha: float

    def solve(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the value, and each example's weight as a multiple of its usual one.

        The losses are detached, and this may overwrite them. The value is the dual objective at
        its minimum, so that its gradient in the batch's weights is the risk's.
        """
        raise NotImplementedError

    def evaluate(self, batch: Batch) -> Tensor:
        if self.alpha == 1:
            return mean_loss(batch)
        losses, wide = batch.losses.detach(), widest_float(batch.losses)
        shares = None
        if batch.weights is not None:
            shares = batch.weights.to(wide)
            shares = shares / shares.sum(-1, keepdim=True)
        precise = Batch(losses.to(wide, copy=True), shares, batch.on_host, batch.padded)
        value, density = self.solve(precise)

        if not (batch.on_host and math.isfinite(losses.sum().item())):
            peak = batch.largest(losses)
            density = density.where(peak.isfinite(), _spread_over(losses == peak, precise))
            # The worst case cannot avoid a loss of -inf if too few examples are left.
            finite = precise.mean((losses != -math.inf).to(wide)) >= self.alpha
            value = value.where(finite, -math.inf).where(peak.isfinite(), peak)
        if batch.on_host and not needs_gradient(batch.losses):
            return value.squeeze(-1).to(losses.dtype)
        linear = weighted_sum(batch, precise.shares_(density).to(losses.dtype))
        offset = (value.squeeze(-1) - linear.detach()).nan_to_num(0, math.inf, -math.inf)
        result = (linear + offset).to(losses.dtype)
        if result.requires_grad and is_eager():
            result.register_hook(self._refuse_second_derivative)
        return result

    def _refuse_second_derivative(self, _: Tensor) -> None:
        if torch.is_grad_enabled():
            raise RiskzooError(f"{self.name} has no second derivative: drop create_graph=True.")

    @property
    def tail_fraction(self) -> float:
        return self.alpha


class DivergenceBall(WorstCase):
    """The worst reweighting within a Renyi divergence of ``-log(alpha)``.

    The dual variable is a tilt, which sets how fast the weights fall away from the worst loss.
    The two methods see losses scaled to lie from -1 to 0.
    """

    def divergence(self, batch: Batch, tilt: Tensor) -> tuple[Tensor, Tensor]:
        """Return the divergence of the tilted weights, and its slope in ``log(tilt)``."""
        raise NotImplementedError

    def tilted(self, batch: Batch, tilt: Tensor) -> tuple[Tensor, Tensor]:
        """Return what :meth:`solve` does, at this tilt. This too may overwrite the losses."""
        raise NotImplementedError

    def guess(self, batch: Batch, small: Tensor, depth: Tensor) -> Tensor:
        """Guess the tilt from EVaR's in a small ball, and from the mean's depth below 0."""
        raise NotImplementedError

    def steepest(self, gap: Tensor) -> Tensor:
        """Return a tilt that leaves no weight to a loss ``gap`` below the worst."""
        raise NotImplementedError

    def solve(self, batch: Batch) -> tuple[Tensor, Tensor]:
        peak, limits = batch.largest(batch.losses), torch.finfo(batch.losses.dtype)
        gaps = batch.losses.copy_(batch.filled(batch.losses.sub_(peak), 0))
        spare = gaps.nan_to_num(0, 0, 0)
        scale = spare.amin(-1, keepdim=True).neg().clamp(min=limits.tiny)
        gaps.div_(scale).clamp_min_(-(limits.max**0.25))
        scaled = Batch(gaps, batch.weights, batch.on_host)
        fixed, radius = scaled.detached(), -math.log(self.alpha)
        mean = fixed.mean(spare)
        variance = fixed.mean(spare.sub_(mean).div_(scale).pow_(2)) + limits.eps**2
        start = self.guess(fixed, (2 * radius / variance).sqrt(), mean.abs() / scale).log()
        at_peak = spare.copy_(gaps).sign_().add_(1)
        # With a share of alpha at the worst loss, all the weight can go there.
        saturated = fixed.mean(at_peak) >= self.alpha * (1 - 4 * limits.eps)
        gap = at_peak.sub_(gaps).amin(-1, keepdim=True).clamp(min=limits.eps**2)
        del spare, at_peak

        def imbalance(log_tilt: Tensor) -> tuple[Tensor, Tensor]:
            # The divergence starts as the square of the tilt, so on log scales it is nearly linear.
            divergence, slope = self.divergence(fixed, log_tilt.exp())
            divergence = divergence.clamp(min=limits.tiny)
            return (divergence / radius).log().masked_fill(saturated, 0), slope / divergence

        low, high = start.clamp(max=0) - 8, self.steepest(gap).log()
        log_tilt = find_root(imbalance, start, low, high, batch.on_host)
        worst = gaps == 0 if not batch.on_host or saturated.any() else None
        value, density = self.tilted(scaled, log_tilt.exp())
        if worst is not None:
            density = density.where(~saturated, _spread_over(worst, fixed))
        return peak + scale * value.masked_fill(saturated, 0), density


def balanced(batch: Batch, density: Tensor, sensitivity: Tensor) -> Tensor:
    """Make a density's mean exactly 1, as the last step of the dual variable would.

    Where the weights jump at a threshold, this gives the boundary example its fraction.
    """
    fixed = batch.detached()
    for _ in range(_BALANCING_STEPS):
        step = (1 - fixed.mean(density)) / fixed.mean(sensitivity)
        density.add_(sensitivity.mul_(step.nan_to_num(0, 0, 0)))
        if batch.on_host and density.min().item() >= 0:
            return density
        # Several examples lie at the threshold. Those that reached zero stay there.
        sensitivity.masked_fill_(density.clamp_min_(0) == 0, 0)
    return density.div_(fixed.mean(density))


def _spread_over(chosen: Tensor, batch: Batch) -> Tensor:
    flags = chosen.to(batch.losses.dtype)
    return flags.div_(batch.detached().mean(flags))
