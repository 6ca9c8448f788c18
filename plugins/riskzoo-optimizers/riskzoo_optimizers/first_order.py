"""Plain gradient steps on the risk of each batch."""

import warnings
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from riskzoo_core import Problem, RiskFunctional, registry, traits_of
from riskzoo_functionals import is_mean
from riskzoo_optimizers.any_risk import AnyRiskMethod
from riskzoo_optimizers.requirements import deciding_share
from riskzoo_optimizers.stochastic import one_a_row, require_finite

_FEWEST_TAIL_ROWS = 5


class FirstOrder(AnyRiskMethod):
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
        super().__init__(optimizer, risk, groups)
        self.warn = warn

    @classmethod
    def rating_for(cls, problem: Problem) -> float:
        return 10

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        return {"groups": problem.groups, "warn": False}

    @classmethod
    def notes_for(cls, problem: Problem) -> list[str]:
        if problem.batch_size >= len(problem):
            return []
        bias = _bias(problem.risk, problem.batch_size, problem.groups, problem.weights)
        return [f"{bias} Use --optimizer auto, or a larger --batch-size."] if bias else []

    def objective(self, losses: Tensor, indices: Tensor | None = None) -> Tensor:
        """Return the risk of the batch. On the CPU, one that is not finite raises."""
        losses = one_a_row(losses)
        if self.warn and (bias := _bias(self.risk, len(losses), self.groups)):
            warnings.warn(f"{bias} Use rolling, or larger batches.", stacklevel=2)
        self.warn = False
        value: Tensor = self.risk(losses, **self.keywords_for(losses, indices))
        if value.is_cpu:
            require_finite(value.detach())
        return value


def _bias(
    risk: object, batch_size: int, groups: Tensor | None, weights: Tensor | None = None
) -> str | None:
    """Say why batches of this size stand for another objective, if they do."""
    part = "smallest group" if "needs_groups" in traits_of(risk) else "tail"
    rows = batch_size * deciding_share(risk, groups, weights)
    if rows >= _FEWEST_TAIL_ROWS or is_mean(risk):
        return None
    return (
        f"The {part} of a batch of {batch_size} holds about {rows:.2g} rows, so first_order "
        f"minimises a different objective than {registry.spec_of(risk)}."
    )
