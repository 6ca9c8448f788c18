"""Stochastic descent on the worst case over a Cressie-Read divergence ball."""

import math
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from riskzoo_core import Problem, RiskzooError, registry, traits_of
from riskzoo_functionals import number
from riskzoo_optimizers.requirements import cvar_options, declared_options, specialist_rating
from riskzoo_optimizers.rolling import remember, window_for
from riskzoo_optimizers.stochastic import tiny, uniform
from riskzoo_optimizers.threshold import ThresholdMethod

_LARGEST_SURPLUS = 2.0


class CressieReadDRO(ThresholdMethod):
    """Minimise the worst mean loss within a Cressie-Read divergence, an upper bound on CVaR.

    This is the risk ``cressie_read``. With ``p = k / (k - 1)``, the objective is
    ``eta + (mean(relu(losses - eta) ** p) / alpha) ** (1 / p)``, over the model and ``eta`` (Duchi
    and Namkoong, 2018). The root of a batch's mean would be biased, so the mean is taken over a
    window of recent losses.

    Args:
        optimizer: Any torch optimizer.
        alpha: The ball is the smallest that holds every subpopulation of this share. It is 0.1 if
            neither it nor ``rho`` is given.
        rho: The radius of the ball, in place of ``alpha``.
        k: The order, above 1. At 2 this is the chi-square ball.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        alpha: float | None = None,
        rho: float | None = None,
        k: float = 2.0,
    ) -> None:
        self.k = k = number("k", k, above=1)
        if rho is not None:
            if alpha is not None:
                raise RiskzooError("Give alpha or rho, not both: each sets the radius.")
            alpha = (1 + k * (k - 1) * number("rho", rho, least=0)) ** (-1 / (k - 1))
        super().__init__(optimizer, 0.1 if alpha is None else alpha)

    @classmethod
    def rating_for(cls, problem: Problem) -> float:
        return specialist_rating(problem, "cressie_read_ball")

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        wanted = "the risk cressie_read or cvar"
        if "cressie_read_ball" in traits_of(problem.risk):
            return declared_options(problem, "cressie_read_ball", wanted, "alpha", "k")
        return cvar_options(problem, wanted)

    @classmethod
    def notes_for(cls, problem: Problem) -> list[str]:
        if "cressie_read_ball" in traits_of(problem.risk):
            return []
        return [
            f"cressie_read_dro minimised an upper bound on {registry.spec_of(problem.risk)}: the "
            "risk cressie_read at that alpha. For CVaR itself, use --optimizer auto."
        ]

    def first_threshold(self, losses: Tensor) -> Tensor:
        return losses.mean()

    def weigh(self, losses: Tensor, indices: Tensor | None) -> tuple[Tensor, Tensor]:
        if self.alpha == 1:
            return uniform(losses)
        power = 1 / (self.k - 1)
        spare = math.expm1(-math.log(self.alpha) * (1 - 1 / self.k))
        heights = self.excess(remember(self, "losses", losses, window_for(self.alpha))).relu_()
        # Relative to the largest, no power of the heights can overflow.
        peak = heights.max()
        heights /= peak.clamp_min(tiny(losses))
        densities = heights.pow(power)
        moment = (densities * heights).mean()
        densities *= (1 + spare) / moment.pow(1 / self.k).clamp_min(tiny(losses))
        value = self.state["eta"] + (1 + spare) * peak * moment.pow(1 - 1 / self.k)
        # In a small ball the weights sum to nearly 1 wherever the threshold is, so magnify.
        surplus = (densities.mean() - 1) / min(spare, 1)
        self.move_threshold(surplus.clamp(-_LARGEST_SURPLUS, _LARGEST_SURPLUS), pace=2.0)
        return value, densities[: len(losses)].where(peak > 0, 1) / len(losses)
