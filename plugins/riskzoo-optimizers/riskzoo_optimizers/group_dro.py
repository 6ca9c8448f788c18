"""Minimising the worst group's mean loss, as a game over the weights of the groups."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from riskzoo_core import Problem, RiskzooError
from riskzoo_functionals import number, numbered, separate
from riskzoo_optimizers.requirements import declared_options, group_shares, specialist_rating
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
        groups: The group of each training row, as numbers or labels. In a matrix each column is
            taken by itself, so that groups overlap.
        rate: The step of the groups' log-weights, for a loss as large as the worst group's.
        seed: For the order of the rows.
        weights: How much each training row counts. Batches must then come from this optimizer.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        groups: Any,
        rate: float = 0.03,
        seed: int = 0,
        weights: Any = None,
    ) -> None:
        super().__init__(optimizer)
        self.rate = number("rate", rate, above=0)
        codes = numbered_groups(groups)
        self.start_sampling(len(codes), seed, weights)
        shares = group_shares(codes, self.masses)
        self.state |= {"groups": codes, "shares": shares}
        self.state |= {name: torch.zeros_like(shares) for name in ("logits", "totals", "masses")}
        self.state = {key: self.place(value) for key, value in self.state.items()}

    @classmethod
    def rating_for(cls, problem: Problem) -> float:
        return specialist_rating(problem, "largest_group_mean")

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        declared_options(problem, "largest_group_mean", "the risk worst_group")
        return {"groups": problem.groups, "weights": problem.weights}

    def chances(self) -> Tensor:
        """Split the draws evenly between picking a row, and picking a group and then a row."""
        shares, groups = self.state["shares"], self.state["groups"].view(self.rows, -1)
        return 0.5 + (0.5 / (len(shares) * shares))[groups].sum(1)

    def weigh(self, losses: Tensor, indices: Tensor | None) -> tuple[Tensor, Tensor]:
        state = self.state
        rows = self.rows_of(losses, indices, self.rows)
        groups = state["groups"][rows].view(len(rows), -1)
        in_group = state["importance"][rows, None] / (state["shares"][groups] * len(losses))
        zeros = torch.zeros_like(state["logits"])
        # Unlike index_add, this sums in a fixed order on CUDA, so that a run can be repeated.
        masses = zeros.index_put((groups,), in_group, accumulate=True)
        totals = zeros.index_put((groups,), in_group * losses[:, None], accumulate=True)

        state["masses"] = state["masses"].lerp(masses, _AVERAGING)
        state["totals"] = state["totals"].lerp(totals, _AVERAGING)
        means = state["totals"] / state["masses"].clamp_min(tiny(losses))
        worst = means.where(state["masses"] > 0, -torch.inf).max()
        # Measured from the worst mean, a group's gain does not swing with its count in the batch.
        gains = (totals - masses * worst) / means.abs().max().clamp_min(tiny(losses))
        logits = state["logits"].add(gains, alpha=self.rate)
        # A group that has long done well must be able to come back.
        state["logits"] = (logits - logits.max()).clamp_min_(-_FARTHEST_BEHIND)
        return worst, (state["logits"].softmax(0)[groups] * in_group).sum(1)


def numbered_groups(groups: Any) -> Tensor:
    """Number the groups that occur, from 0. Each column of a matrix has groups of its own."""
    labels = np.asarray(groups.cpu() if isinstance(groups, Tensor) else groups)
    if labels.ndim not in (1, 2) or not labels.size:
        raise RiskzooError(
            f"groups must hold one label for each training row, not have the shape {labels.shape}."
        )
    if labels.ndim == 1:
        return torch.from_numpy(numbered(labels))
    return torch.from_numpy(separate({str(i): each for i, each in enumerate(labels.T)})[0].T.copy())
