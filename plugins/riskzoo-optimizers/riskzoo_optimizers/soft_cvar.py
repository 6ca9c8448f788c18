"""Stochastic descent on a smoothed CVaR."""

from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from riskzoo_core import Problem, traits_of
from riskzoo_functionals import number
from riskzoo_optimizers.requirements import cvar_options, declared_options, specialist_rating
from riskzoo_optimizers.stochastic import uniform
from riskzoo_optimizers.threshold import ThresholdMethod

_RELATIVE_TEMPERATURE = 0.03


class SoftCVaR(ThresholdMethod):
    """Minimise CVaR with weights that fade in around a learned threshold.

    The objective is ``eta + T / alpha * mean(softplus((losses - eta) / T))``, over the model and
    ``eta`` (Curi et al., 2020). It is smooth, and its gradient on any batch is unbiased.

    Args:
        optimizer: Any torch optimizer.
        alpha: The size of the tail, above 0 and at most 1.
        temperature: T, in the units of the loss; the objective is then the risk ``smooth_cvar``.
            By default it follows 3% of the spread of the losses, which keeps close to CVaR.
    """

    def __init__(
        self, optimizer: Optimizer, alpha: float = 0.1, temperature: float | None = None
    ) -> None:
        super().__init__(optimizer, alpha)
        self.temperature = (
            None if temperature is None else number("temperature", temperature, above=0)
        )

    @classmethod
    def rating_for(cls, problem: Problem) -> float:
        return specialist_rating(problem, "softplus_tail")

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        wanted = "the risk cvar or smooth_cvar"
        if "softplus_tail" in traits_of(problem.risk):
            return declared_options(problem, "softplus_tail", wanted, "alpha", "temperature")
        return cvar_options(problem, wanted)

    def weigh(self, losses: Tensor, indices: Tensor | None) -> tuple[Tensor, Tensor]:
        if self.alpha == 1:
            return uniform(losses)
        excess = self.excess(losses)
        temperature = self.temperature or _RELATIVE_TEMPERATURE * self.state["scale"]
        if self.temperature:
            # The threshold ends some temperatures away, however close together the losses are.
            self.state["scale"] = self.state["scale"].clamp_min(self.temperature)
        scores = excess / temperature
        softened = excess.relu() + temperature * scores.abs().neg_().exp_().log1p_()
        value = self.state["eta"] + softened.mean() / self.alpha
        weights = scores.sigmoid_().div_(self.alpha * len(losses))
        self.move_threshold(weights.sum() - 1, self.pace())
        return value, weights
