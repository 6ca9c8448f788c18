"""CVaR as a game between the model and a sampler."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from riskzoo_core import Problem
from riskzoo_functionals import number
from riskzoo_optimizers.requirements import batches_lack_tail, count, cvar_options
from riskzoo_optimizers.sampling import Sampling
from riskzoo_optimizers.threshold import ThresholdMethod

_FEWEST_EPOCHS = 8
_SATURATED = 8.0
_LEAST_WEIGHT = 0.003
_EXPLORATION = 0.1
_HALVINGS = 16


class AdaCVaR(Sampling, ThresholdMethod):
    """Minimise CVaR by learning to draw the hardest rows, however small the tail or the batch.

    Each row has a membership of the tail, ``sigmoid(logit)``, and the memberships average
    ``alpha`` (Curi et al., 2020). Rows are drawn and weighed by them. The logit of a row rises
    while its loss is above a running quantile and falls otherwise, so unlike the authors' rule
    this one needs no bound on the losses. Training thus moves from the mean to the tail over the
    first epochs, which suits networks.

    Take batches from :meth:`sampler` or :meth:`draw`, and pass their row numbers to ``step``.

    Args:
        optimizer: Any torch optimizer.
        rows: The number of training rows.
        alpha: The size of the tail, above 0 and at most 1.
        rate: The most that a logit moves in an epoch, on average.
        seed: For the draws. All the processes of one training need the same.
        weights: How much each training row counts.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        rows: int,
        alpha: float = 0.1,
        rate: float = 1.0,
        seed: int = 0,
        weights: Any = None,
    ) -> None:
        super().__init__(optimizer, alpha)
        self.rate = number("rate", rate, above=0)
        self.start_sampling(count("rows", rows), seed, weights)
        self._lowest = math.log(self.alpha * _LEAST_WEIGHT)
        even = self.place(torch.tensor(self.alpha, dtype=torch.float64))
        self.state |= {"logits": even.logit().clamp(max=_SATURATED).repeat(rows), "mass": even}
        self.counters["seen"] = 0

    @classmethod
    def rating_for(cls, problem: Problem) -> float:
        return 50 if _has_enough_epochs(problem) and batches_lack_tail(problem) else 0

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        return cvar_options(problem) | {"rows": len(problem), "weights": problem.weights}

    @classmethod
    def notes_for(cls, problem: Problem) -> list[str]:
        if _has_enough_epochs(problem):
            return []
        return [
            f"ada_cvar starts from the mean and needs about {_FEWEST_EPOCHS} epochs to find the "
            "tail. Train for longer, or use --optimizer auto."
        ]

    def row_weights(self) -> Tensor:
        """Return how much each training row counts now; the sum is 1."""
        memberships = self.weighted(self.state["logits"].sigmoid())
        return memberships / memberships.sum()

    def chances(self) -> Tensor:
        memberships = self.state["logits"].sigmoid()
        shares = memberships / self.weighted(memberships).sum()
        return shares * (self.rows * (1 - _EXPLORATION)) + _EXPLORATION

    def weigh(self, losses: Tensor, indices: Tensor | None) -> tuple[Tensor, Tensor]:
        state, rows = self.state, self.rows_of(losses, indices, self.rows)
        importance = state["importance"].index_select(0, rows)
        shares = importance / len(losses)
        if self.alpha == 1:
            return shares.dot(losses), shares
        memberships = state["logits"].index_select(0, rows).sigmoid_()
        weights = memberships * shares / state["mass"]

        excess = self.excess(losses, importance)
        tail = self.in_tail(excess) * shares / self.alpha
        value = state["eta"] + tail.dot(excess)
        self.move_threshold(tail.sum() - 1, pace=1.0)
        gains = (excess / state["scale"]).clamp_(-1, 1).mul_(importance * self.rate)
        if self.masses is not None:
            # A heavy row is drawn more often, and must not move faster for that.
            gains /= self.place(self.masses)[rows]
        self._reward(rows, gains.nan_to_num_(0), memberships)

        self.counters["seen"] += len(losses)
        if self.counters["seen"] + len(losses) > self.rows:
            self.counters["seen"] = 0
            self._normalise()
        return value, weights

    def _reward(self, rows: Tensor, gains: Tensor, before: Tensor) -> None:
        """Move the logits of a batch, in time that does not grow with the number of rows."""
        logits = self.state["logits"].index_put_((rows,), gains, accumulate=True)
        logits[rows] = moved = logits.index_select(0, rows).clamp_(self._lowest, _SATURATED)
        ordered = rows.sort().values
        copies = torch.searchsorted(ordered, rows, right=True) - torch.searchsorted(ordered, rows)
        change = self.weighted((moved.sigmoid() - before) / copies, rows).sum()
        self.state["mass"] = self.state["mass"].add(change, alpha=1 / self.rows)

    def _normalise(self) -> None:
        """Shift all the logits alike, by bisection, until the memberships average ``alpha``."""
        logits = self.state["logits"]
        shift, step = logits.new_zeros(()), _SATURATED - self._lowest
        for _ in range(_HALVINGS):
            step /= 2
            shift += step * (self.alpha - self.weighted((logits + shift).sigmoid_()).mean()).sign()
        self.state["logits"] = logits + shift
        self.state["mass"] = self.weighted(self.state["logits"].sigmoid()).mean()


def _has_enough_epochs(problem: Problem) -> bool:
    """Each row's weight moves about once an epoch, so a short run stays near the mean."""
    return problem.epochs is None or problem.epochs >= _FEWEST_EPOCHS
