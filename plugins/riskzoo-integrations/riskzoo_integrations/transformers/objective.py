"""What a step of ``RiskTrainer`` backpropagates."""

from typing import Any

import torch
from torch import Tensor, nn

from riskzoo_core import OptimizerPlan, Problem, RiskzooError, has_plain_step
from riskzoo_integrations.step_risk import StepRisk


class Objective(StepRisk):
    """The risk of the losses that count, or the objective of a stochastic optimizer for it.

    Attributes:
        method: The optimizer, once :meth:`use` has built it.
    """

    method: Any = None

    def use(self, spec: str, problem: Problem, device: torch.device) -> None:
        plan = OptimizerPlan(spec, problem)
        # Trainer takes the steps. This tells the method only the device and the learning rate.
        self._stand_in = torch.optim.SGD([nn.Parameter(torch.zeros((), device=device))])
        self.method = plan.build(optimizer=self._stand_in)
        if not has_plain_step(type(self.method)):
            raise RiskzooError(
                f"{plan.name} takes steps of its own, and Trainer leaves no room for them. Use an "
                "optimizer with the trait plain_step."
            )

    def follow(self, optimizer: Any) -> None:
        """Pass on the learning rate, with which a method settles down."""
        if self.method is not None and optimizer is not None:
            rate = max(float(group["lr"]) for group in optimizer.param_groups)
            self._stand_in.param_groups[0]["lr"] = rate

    def __call__(  # type: ignore[override]
        self, losses: Tensor, groups: Tensor | None = None, indices: Tensor | None = None
    ) -> Tensor:
        if self.method is None or not len(losses):
            return super().__call__(losses, **({} if groups is None else {"groups": groups}))
        value: Tensor = self.method.objective(losses, indices)
        return value

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"method": self.method and self.method.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.method is not None and state.get("method"):
            self.method.load_state_dict(state["method"])
