"""Gradient steps on the risk of the last few batches together."""

import math
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.optim import Optimizer

from riskzoo_core import Problem, RiskFunctional, example_weights
from riskzoo_gradients import flat_risk
from riskzoo_optimizers.any_risk import AnyRiskMethod
from riskzoo_optimizers.requirements import batches_lack_tail, count, deciding_share, require_fixed

_TAIL_ROWS = 50
_SHORTEST = 1000
_LONGEST = 100_000


class Rolling(AnyRiskMethod):
    """Weigh each batch among the most recent losses, so that any risk works on small batches.

    The risk is taken over the batch and the losses before it, and the batch's part of the gradient
    is scaled up to stand for the whole. The bias is then that of a batch of ``window`` rows.

    Args:
        optimizer: Any torch optimizer.
        risk: Any risk, or its spec.
        groups: The group of each training row, for a risk that needs groups. ``step`` then needs
            the batch's row numbers.
        window: How many losses to look back on. By default enough for 50 rows of the tail or of
            the smallest group, from 1,000 to 100,000.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        risk: RiskFunctional | str = "mean",
        groups: Any = None,
        window: int | None = None,
    ) -> None:
        super().__init__(optimizer, risk, groups)
        require_fixed(self.risk)
        wanted = window_for(deciding_share(self.risk, self.groups))
        self.window = wanted if window is None else count("window", window)

    @classmethod
    def rating_for(cls, problem: Problem) -> float:
        return 30 if batches_lack_tail(problem) else 0

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        require_fixed(problem.risk)
        return {"groups": problem.groups}

    def weigh(self, losses: Tensor, indices: Tensor | None) -> tuple[Tensor, Tensor]:
        columns = self.keywords_for(losses, indices)
        return example_weights(
            lambda x: among_recent(self, self.risk, x, columns, self.window), losses
        )


class Memory(Protocol):
    """Where :func:`remember` keeps values, and how many of them are real."""

    state: dict[str, Tensor]
    counters: dict[str, Any]


def among_recent(
    memory: Memory, risk: Any, losses: Tensor, columns: dict[str, Tensor], window: int
) -> Tensor:
    """Return the risk of a batch and the losses before it. ``columns`` are the risk's keywords."""
    recent = remember(memory, "losses", losses.detach(), window)
    columns = {name: remember(memory, name, new, window) for name, new in columns.items()}
    # The batch's part of the gradient is scaled up to stand for the whole.
    scaled = losses.detach() + (losses - losses.detach()) * (len(recent) / len(losses))
    return flat_risk(risk, torch.cat([scaled, recent[len(losses) :]]), columns)


def window_for(share: float) -> int:
    """Return how many rows hold enough of so small a share to stand for it."""
    return math.ceil(min(max(_TAIL_ROWS / share, _SHORTEST), _LONGEST))


def remember(method: Memory, name: str, batch: Tensor, window: int) -> Tensor:
    """Return the batch followed by up to ``window`` values before it, and keep the newest."""
    kept = method.counters.get(name, 0)
    earlier = method.state[name] if kept else batch[:1].expand(window, *batch.shape[1:])
    recent = torch.cat([batch, earlier])
    method.state[name] = recent[:window]
    method.counters[name] = min(kept + len(batch), window)
    return recent[: len(batch) + kept]
