"""Risks that are the worst reweighting of the examples, found through one dual variable."""

import math

import torch
from torch import Tensor

from riskzoo_core.errors import RiskzooError
from riskzoo_functionals.mean import mean_loss
from riskzoo_functionals.risk import Risk
from riskzoo_functionals.roots import find_root
from riskzoo_functionals.sample import Sample, is_eager, widest_float
from riskzoo_functionals.selection import weighted_sum


class WorstCase(Risk):
    """Guards every subpopulation of share ``alpha``. A subclass defines :meth:`solve`."""

    alpha: float

    def solve(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """Return the value, and each example's weight as a multiple of its usual one.

        The losses are detached, and this may overwrite them. The value is the dual objective at
        its minimum, so that its gradient in the sample's weights is the risk's.
        """
        raise NotImplementedError

    def evaluate(self, sample: Sample) -> Tensor:
        if self.alpha == 1:
            return mean_loss(sample)
        losses, wide = sample.losses.detach(), widest_float(sample.losses)
        shares = None
        if sample.weights is not None:
            shares = sample.weights.to(wide)
            shares = shares / shares.sum(-1, keepdim=True)
        precise = Sample(losses.to(wide, copy=True), shares, sample.on_host, sample.padded)
        value, density = self.solve(precise)

        if not (sample.on_host and math.isfinite(losses.sum().item())):
            peak = sample.largest(losses)
            density = density.where(peak.isfinite(), _spread_over(losses == peak, precise))
            # The worst case cannot avoid a loss of -inf if too few examples are left.
            finite = precise.mean((losses != -math.inf).to(wide)) >= self.alpha
            value = value.where(finite, -math.inf).where(peak.isfinite(), peak)
        density = density / losses.shape[-1] if shares is None else density * shares.detach()
        linear = weighted_sum(sample, density.to(losses.dtype))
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

    def divergence(self, sample: Sample, tilt: Tensor) -> tuple[Tensor, Tensor]:
        """Return the divergence of the tilted weights, and its slope in ``log(tilt)``."""
        raise NotImplementedError

    def tilted(self, sample: Sample, tilt: Tensor) -> tuple[Tensor, Tensor]:
        """Return what :meth:`solve` does, at this tilt."""
        raise NotImplementedError

    def bounds(self, tilt: Tensor, gap: Tensor) -> tuple[Tensor, Tensor]:
        """Adapt a guess at the tilt, and bound it given the gap below the worst loss."""
        raise NotImplementedError

    def solve(self, sample: Sample) -> tuple[Tensor, Tensor]:
        peak, limits = sample.largest(sample.losses), torch.finfo(sample.losses.dtype)
        gaps = sample.filled(sample.losses.sub_(peak), 0)
        scale = gaps.nan_to_num(0, 0, 0).amin(-1, keepdim=True).neg().clamp(min=limits.tiny)
        variance = _variance(sample, gaps.div_(scale).clamp(min=-1))
        scaled = Sample(
            gaps.clamp_min_(-(limits.max**0.25)), sample.weights, sample.on_host, sample.padded
        )
        fixed, at_peak = scaled.detached(), gaps == 0
        # With a share of alpha at the worst loss, all the weight can go there.
        saturated = fixed.mean(at_peak.to(gaps.dtype)) >= self.alpha * (1 - 4 * limits.eps)
        gap = gaps.masked_fill(at_peak, -1).amax(-1, keepdim=True).neg().clamp(min=limits.eps**2)
        radius = -math.log(self.alpha)

        def imbalance(log_tilt: Tensor) -> tuple[Tensor, Tensor]:
            # The divergence starts as the square of the tilt, so on log scales it is nearly linear.
            divergence, slope = self.divergence(fixed, log_tilt.exp())
            divergence = divergence.clamp(min=limits.tiny)
            return (divergence / radius).log().masked_fill(saturated, 0), slope / divergence

        guess, most = self.bounds((2 * radius / (variance + limits.eps**2)).sqrt(), gap)
        start = guess.log()
        log_tilt = find_root(imbalance, start, start.clamp(max=0) - 12, most.log(), sample.on_host)
        value, density = self.tilted(scaled, log_tilt.exp())
        if not sample.on_host or saturated.any():
            density = density.where(~saturated, _spread_over(at_peak, fixed))
        return peak + scale * value.masked_fill(saturated, 0), density


def balanced(sample: Sample, density: Tensor, sensitivity: Tensor) -> Tensor:
    """Make a density's mean exactly 1, as the last step of the dual variable would.

    Where the weights jump at a threshold, this gives the boundary example its fraction.
    """
    fixed = sample.detached()
    step = (1 - fixed.mean(density)) / fixed.mean(sensitivity)
    return density.add_(sensitivity.mul_(step.nan_to_num(0, 0, 0))).clamp_min_(0)


def _variance(sample: Sample, values: Tensor) -> Tensor:
    fixed = sample.detached()
    return fixed.mean(values.sub_(fixed.mean(values)).pow_(2))


def _spread_over(chosen: Tensor, sample: Sample) -> Tensor:
    flags = chosen.to(sample.losses.dtype)
    return flags.div_(sample.detached().mean(flags))
