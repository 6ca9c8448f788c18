"""Stochastic descent on the entropic risk."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from riskzoo_core import Problem
from riskzoo_functionals import number
from riskzoo_optimizers.requirements import count, declared_options, specialist_rating
from riskzoo_optimizers.stochastic import Stochastic, uniform

_AVERAGING = 0.1
_SLOWEST_AVERAGING = 0.005
_HALF_LIFE = 50
_MOST_BATCHES_UNTOLD = 1000


class Tilted(Stochastic):
    """Minimise the entropic risk, weighing each batch against a running normaliser.

    The objective is ``log(mean(exp(t * losses))) / t`` over all the rows (Li et al., 2021). A
    softmax within each batch would give easy batches as much weight as hard ones.

    Args:
        optimizer: Any torch optimizer.
        t: The tilt, in units of 1 / loss. Below 0 it plays down outliers.
        rows: The number of training rows, which bounds how light a batch can be.
    """

    def __init__(self, optimizer: Optimizer, t: float = 1.0, rows: int | None = None) -> None:
        super().__init__(optimizer)
        self.t = number("t", t)
        self.rows = None if rows is None else count("rows", rows)

    @classmethod
    def rating_for(cls, problem: Problem) -> float:
        return specialist_rating(problem, "exponential_tilt")

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        options = declared_options(problem, "exponential_tilt", "the risk entropic", "t")
        return options | {"rows": len(problem)}

    def weigh(self, losses: Tensor, indices: Tensor | None) -> tuple[Tensor, Tensor]:
        if self.t == 0:
            return uniform(losses)
        exponents = losses * self.t - math.log(len(losses))
        batch = exponents.logsumexp(0)
        batches = _MOST_BATCHES_UNTOLD if self.rows is None else self.rows / len(losses)
        # At first a few huge losses hold all the weight, and their spikes would slow Adam for long.
        fresh = 0.9 * 0.5 ** (self.counters["steps"] / _HALF_LIFE)
        rate = max(_AVERAGING * self.pace(), _SLOWEST_AVERAGING, fresh)
        running = self.state.get("log_mean", batch) if batches > 1 else batch
        running = torch.logaddexp(running + math.log1p(-rate), batch + math.log(rate))
        # Huge early losses would otherwise be remembered for long, and silence every gradient.
        running = self.state["log_mean"] = running.minimum(batch + math.log(max(batches, 1)))
        return running / self.t, (exponents - running).exp_()
