"""What the methods that take any risk share."""

from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from riskzoo_core import RiskFunctional, RiskzooError, registry, traits_of
from riskzoo_optimizers.group_dro import numbered_groups
from riskzoo_optimizers.stochastic import Stochastic


class AnyRiskMethod(Stochastic):
    """Holds a risk and, if that needs them, the groups of all the training rows."""

    def __init__(self, optimizer: Optimizer, risk: RiskFunctional | str, groups: Any) -> None:
        super().__init__(optimizer)
        self.risk = registry.as_risk(risk)
        self.groups = None
        if "needs_groups" in traits_of(self.risk):
            if groups is None:
                raise RiskzooError(f"{registry.spec_of(risk)} needs the groups of all the rows.")
            self.groups = self.place(numbered_groups(groups))

    def keywords_for(self, losses: Tensor, indices: Tensor | None) -> dict[str, Tensor]:
        """Return what the risk takes beside the losses of a batch."""
        if self.groups is None:
            return {}
        return {"groups": self.place(self.groups)[self.rows_of(losses, indices, len(self.groups))]}
