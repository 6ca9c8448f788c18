"""Plain gradient steps on the risk of each batch."""

import warnings
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from riskzoo_core import RiskFunctional, RiskzooError, registry
from riskzoo_core.protocols import traits_of
from riskzoo_core.training.problem import Problem
from riskzoo_optimizers.group_dro import group_codes
from riskzoo_optimizers.requirements import risk_name, tail_rows
from riskzoo_optimizers.stochastic import Stochastic, one_a_row, require_finite

FEWEST_TAIL_ROWS = 5


class FirstOrder(Stochastic):
    """Backpropagate the risk of each batch, with any torch optimizer (Leqi et al., 2022).

    On all the rows at once this is the exact gradient. On batches it minimises the average risk of
    a batch, which is another objective once the tail of a batch holds under five rows; it then
    warns.

    Args:
        optimizer: Any torch optimizer.
        risk: Any risk, or its spec.
        groups: The group of each training row, for a risk that needs groups. ``step`` then needs
            the batch's row numbers.
        warn: Whether to warn of too small a first batch. Turn it off if that is all the data.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        risk: RiskFunctional | str = "mean",
        groups: Any = None,
        warn: bool = True,
    ) -> None:
        super().__init__(optimizer)
        self.risk, self.warn = registry.as_risk(risk), warn
        self.groups = None
        if "needs_groups" in traits_of(self.risk):
            if groups is None:
                raise RiskzooError(f"{registry.spec_of(risk)} needs the groups of all the rows.")
            self.groups = self.place(group_codes(groups))

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        return {"groups": problem.groups, "warn": False}

    @classmethod
    def notes_for(cls, problem: Problem) -> list[str]:
        if problem.batch_size >= len(problem):
            return []
        bias = _bias(problem.risk, problem.batch_size, problem.groups)
        return [f"{bias} Use --optimizer auto, or a larger --batch-size."] if bias else []

    def objective(self, losses: Tensor, indices: Tensor | None = None) -> Tensor:
        """Return the risk of the batch. On the CPU, a loss that is not finite raises."""
        losses = one_a_row(losses)
        if losses.is_cpu:
            require_finite(losses)
        if self.warn and (bias := _bias(self.risk, len(losses), self.groups)):
            remedy = "rolling" if self.groups is None else "group_dro"
            warnings.warn(f"{bias} Use {remedy}, or larger batches.", stacklevel=2)
        self.warn = False
        if self.groups is None:
            return self.risk(losses)
        groups = self.place(self.groups)[self.rows_of(losses, indices, len(self.groups))]
        return self.risk(losses, groups=groups)  # type: ignore[call-arg]


def _bias(risk: object, batch_size: int, groups: Tensor | None) -> str | None:
    """Say why batches of this size stand for another objective, if they do."""
    if groups is not None and "needs_groups" in traits_of(risk):
        part, rows = "smallest group", batch_size * int(groups.bincount().min()) / len(groups)
    else:
        part, rows = "tail", tail_rows(risk, batch_size)
    if rows >= FEWEST_TAIL_ROWS or risk_name(risk) == "mean":
        return None
    return (
        f"The {part} of a batch of {batch_size} holds about {rows:.2g} rows, so first_order "
        f"minimises a different objective than {registry.spec_of(risk)}."
    )
