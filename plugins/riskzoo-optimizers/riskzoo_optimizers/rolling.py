"""Gradient steps on the risk of the last few batches together."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from riskzoo_core import RiskFunctional, example_weights, registry
from riskzoo_core.errors import RiskzooError, UnsuitableError
from riskzoo_core.protocols import traits_of
from riskzoo_core.training.problem import Problem
from riskzoo_optimizers.requirements import count, tail_rows
from riskzoo_optimizers.stochastic import Stochastic

_TAIL_ROWS = 50
_SHORTEST = 1000
_LONGEST = 100_000


class Rolling(Stochastic):
    """Weigh each batch among the most recent losses, so that any risk works on small batches.

    The risk is taken over the batch and the losses before it, and the batch's part of the gradient
    is scaled up to stand for the whole. The bias is then that of a batch of ``window`` rows.

    Args:
        optimizer: Any torch optimizer.
        risk: Any risk that needs no groups.
        window: How many losses to look back on. By default enough for a tail of 50 rows, from
            1,000 to 100,000.
    """

    def __init__(
        self, optimizer: Optimizer, risk: RiskFunctional | str = "mean", window: int | None = None
    ) -> None:
        super().__init__(optimizer)
        self.risk = registry.as_risk(risk)
        if "needs_groups" in traits_of(self.risk):
            raise RiskzooError("rolling takes no risk that needs groups. Use group_dro.")
        wanted = window_for(tail_rows(self.risk, 1))
        self.window = wanted if window is None else count("window", window)

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        if "needs_groups" in traits_of(problem.risk):
            raise UnsuitableError("It needs a risk without groups.")
        return {}

    def weigh(self, losses: Tensor, indices: Tensor | None) -> tuple[Tensor, Tensor]:
        recent = remember(self, losses, self.window)
        value, weights = example_weights(self.risk, recent)
        return value, weights[: len(losses)] * (len(recent) / len(losses))


def window_for(tail_fraction: float) -> int:
    """Return how many losses hold a tail that stands for the tail of the data."""
    return math.ceil(min(max(_TAIL_ROWS / tail_fraction, _SHORTEST), _LONGEST))


def remember(method: Stochastic, losses: Tensor, window: int) -> Tensor:
    """Return the batch followed by the ``window`` losses before it, and keep the newest."""
    kept = method.counters.get("kept", 0)
    if not kept:
        method.state["recent"] = losses.mean().repeat(window)
    recent = torch.cat([losses, method.state["recent"]])
    method.state["recent"] = recent[:window]
    method.counters["kept"] = min(kept + len(losses), window)
    return recent[: len(losses) + kept]
