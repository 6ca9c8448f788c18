"""Plain gradient steps on the risk of each batch."""

from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from riskzoo_core import RiskFunctional, RiskzooError, registry
from riskzoo_core.protocols import traits_of
from riskzoo_core.training.problem import Problem


class FirstOrder:
    """Backpropagate the risk of each batch, with any torch optimizer (Leqi et al., 2022)."""

    def __init__(
        self,
        optimizer: Optimizer,
        risk: RiskFunctional | str = "mean",
        groups: Tensor | None = None,
    ) -> None:
        self.optimizer = optimizer
        self.groups = groups
        self.risk = registry.as_risk(risk)

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        return {"groups": problem.groups} if "needs_groups" in traits_of(problem.risk) else {}

    def zero_grad(self) -> None:
        self.optimizer.zero_grad()

    def objective(self, losses: Tensor, indices: Tensor | None = None) -> Tensor:
        if "needs_groups" not in traits_of(self.risk):
            return self.risk(losses)
        if self.groups is None or indices is None:
            raise RiskzooError("This risk needs the groups of all rows, and the batch's indices.")
        return self.risk(losses, groups=self.groups[indices])  # type: ignore[call-arg]

    def step(self, losses: Tensor, indices: Tensor | None = None) -> Tensor:
        value = self.objective(losses, indices)
        value.backward()
        self.optimizer.step()
        return value.detach()

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
