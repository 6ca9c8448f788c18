"""A third-party optimizer: this file and a pyproject are the whole plugin."""

import math
from collections.abc import Callable
from typing import Any

import torch

from riskzoo_core import Problem, RiskFunctional, UnsuitableError, registry, traits_of


class SAM:
    """Step along the risk's gradient at the worst weights within a distance `rho`.

    Sharpness-aware minimisation (Foret et al., 2021) climbs by `rho`, takes the gradient there,
    and applies it to the weights that it started from.
    """

    interface_version = 1

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        model: torch.nn.Module,
        risk: RiskFunctional | str = "mean",
        rho: float = 0.05,
    ) -> None:
        if not 0 <= rho < math.inf:
            raise ValueError(f"rho must be at least 0, not {rho}")
        self.optimizer, self.model, self.rho = optimizer, model, rho
        self.risk = registry.as_risk(risk)

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        if "needs_groups" in traits_of(problem.risk):
            raise UnsuitableError("It does not track groups.")
        return {}

    def zero_grad(self) -> None:
        self.optimizer.zero_grad()

    def objective(self, losses: torch.Tensor, indices: torch.Tensor | None = None) -> torch.Tensor:
        return self.risk(losses)

    def step(
        self,
        losses: torch.Tensor,
        indices: torch.Tensor | None = None,
        *,
        closure: Callable[[], torch.Tensor],
    ) -> torch.Tensor:
        value = self.objective(losses)
        value.backward()
        weights = [weight for weight in self.model.parameters() if weight.grad is not None]
        starts = [weight.detach().clone() for weight in weights]
        norm = torch.stack([weight.grad.norm() for weight in weights]).norm().clamp_min(1e-12)
        with torch.no_grad():
            for weight in weights:
                weight.add_(weight.grad * (self.rho / norm))
        self.zero_grad()
        self.objective(closure()).backward()
        with torch.no_grad():
            for weight, start in zip(weights, starts, strict=True):
                weight.copy_(start)
        self.optimizer.step()
        return value.detach()

    def state_dict(self) -> dict[str, Any]:
        return self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state)
