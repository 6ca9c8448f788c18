"""Stochastic descent on the Rockafellar-Uryasev form of CVaR."""

from typing import Any

from torch import Tensor

from riskzoo_core import Problem
from riskzoo_optimizers.requirements import batches_lack_tail, cvar_options
from riskzoo_optimizers.stochastic import uniform
from riskzoo_optimizers.threshold import ThresholdMethod


class TruncCVaR(ThresholdMethod):
    """Minimise CVaR by training on the losses above a learned threshold.

    The objective is ``eta + mean(relu(losses - eta)) / alpha``, over the model and ``eta``
    (Rockafellar and Uryasev, 2000). Its gradient on a batch of any size is unbiased.

    Args:
        optimizer: Any torch optimizer.
        alpha: The size of the tail, above 0 and at most 1.

    >>> import torch
    >>> losses = torch.tensor([1.0, 2.0, 3.0, 4.0], requires_grad=True)
    >>> TruncCVaR(torch.optim.SGD([losses]), alpha=0.5).objective(losses).item()
    3.5
    """

    @classmethod
    def rating_for(cls, problem: Problem) -> float:
        return 40 if batches_lack_tail(problem) else 0

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        return cvar_options(problem)

    def weigh(self, losses: Tensor, indices: Tensor | None) -> tuple[Tensor, Tensor]:
        if self.alpha == 1:
            return uniform(losses)
        excess = self.excess(losses)
        weights = self.in_tail(excess).div_(self.alpha * len(losses))
        value = self.state["eta"] + weights.dot(excess)
        self.move_threshold(weights.sum() - 1, self.pace())
        return value, weights
