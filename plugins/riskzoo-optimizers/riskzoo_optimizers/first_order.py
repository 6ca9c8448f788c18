"""Plain gradient steps on the risk of each batch."""

from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from riskzoo_core import RiskFunctional, registry


class FirstOrder:
    """Backpropagate the risk of each batch, with any torch optimizer (Leqi et al., 2022)."""

    def __init__(self, optimizer: Optimizer, risk: RiskFunctional | str = "mean") -> None:
        self.optimizer = optimizer
        self.risk = registry.as_risk(risk)

    def zero_grad(self) -> None:
        self.optimizer.zero_grad()

    def objective(self, losses: Tensor, indices: Tensor | None = None) -> Tensor:
        return self.risk(losses)

    def step(self, losses: Tensor, indices: Tensor | None = None) -> Tensor:
        value = self.objective(losses, indices)
        value.backward()
        self.optimizer.step()
        return value.detach()

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
