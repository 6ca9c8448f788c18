"""Minimising the worst group's mean loss, as a game over the weights of the groups."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from riskzoo_core import Problem, RiskzooError, intersect
from riskzoo_functionals import number
from riskzoo_optimizers.requirements import declared_options, specialist_rating
from riskzoo_optimizers.sampling import Sampling
from riskzoo_optimizers.stochastic import tiny

_AVERAGING = 0.1
_FARTHEST_BEHIND = 10.0


class GroupDRO(Sampling):
    """Minimise the worst group's mean loss, by shifting weight to the groups that do badly.

    The groups' weights follow exponentiated gradient ascent (Sagawa et al., 2020). A group that a
    batch lacks keeps its due weight, as its rows count for more when they do come. Any shuffled
    batches work; :meth:`sampler` and :meth:`draw` bring small groups more often, for less noise.

    Args:
        optimizer: Any torch optimizer.
        groups: The group of each training row, as numbers or labels.
        rate: The step of the groups' log-weights, for a loss as large as the worst group's.
        seed: For the order of the rows.
    """

    def __init__(
        self, optimizer: Optimizer, groups: Any, rate: float = 0.03, seed: int = 0
    ) -> None:
        super().__init__(optimizer)
        self.rate = number("rate", rate, above=0)
        codes = group_codes(groups)
        self.start_sampling(len(codes), seed)
        sizes = codes.bincount().double()
        self.state |= {"groups": codes, "shares": sizes / len(codes)}
        self.state |= {name: torch.zeros_like(sizes) for name in ("logits", "totals", "masses")}
        self.state = {key: self.place(value) for key, value in self.state.items()}

    @classmethod
    def rating_for(cls, problem: Problem) -> float:
        return specialist_rating(problem, "largest_group_mean")

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        declared_options(problem, "largest_group_mean", "the risk worst_group")
        return {"groups": problem.groups}

    def chances(self) -> Tensor:
        """Split the draws evenly between picking a row, and picking a group and then a row."""
        shares = self.state["shares"]
        return (0.5 + 0.5 / (len(shares) * shares))[self.state["groups"]]

    def weigh(self, losses: Tensor, indices: Tensor | None) -> tuple[Tensor, Tensor]:
        state = self.state
        rows = self.rows_of(losses, indices, self.rows)
        groups = state["groups"][rows]
        in_group = state["importance"][rows] / (state["shares"][groups] * len(losses))
        zeros = torch.zeros_like(state["logits"])
        # Unlike index_add, this sums in a fixed order on CUDA, so that a run can be repeated.
        masses = zeros.index_put((groups,), in_group, accumulate=True)
        totals = zeros.index_put((groups,), in_group * losses, accumulate=True)

        state["masses"] = state["masses"].lerp(masses, _AVERAGING)
        state["totals"] = state["totals"].lerp(totals, _AVERAGING)
        means = state["totals"] / state["masses"].clamp_min(tiny(losses))
        worst = means.where(state["masses"] > 0, -torch.inf).max()
        # Measured from the worst mean, a group's gain does not swing with its count in the batch.
        gains = (totals - masses * worst) / means.abs().max().clamp_min(tiny(losses))
        logits = state["logits"].add(gains, alpha=self.rate)
        # A group that has long done well must be able to come back.
        state["logits"] = (logits - logits.max()).clamp_min_(-_FARTHEST_BEHIND)
        return worst, state["logits"].softmax(0)[groups] * in_group


def group_codes(groups: Any) -> Tensor:
    """Number the groups that occur, from 0."""
    labels = np.asarray(groups.cpu() if isinstance(groups, Tensor) else groups)
    if labels.ndim != 1 or not len(labels):
        raise RiskzooError(
            f"groups must hold one label for each training row, not have the shape {labels.shape}."
        )
    return torch.from_numpy(intersect({"group": labels})[0])
