"""Following the loss at which the tail begins, from batch to batch."""

import math

import torch
from torch import Tensor
from torch.optim import Optimizer

from riskzoo_optimizers.requirements import tail_share
from riskzoo_optimizers.stochastic import Stochastic, tiny

_RATE = 0.05
_SCALE_RATE = 0.1
_OUTLIER_SHARE = 0.04
_OUTLIER_SHARE_OF_DRAWS = 0.2
_OUTLIER_FACTOR = 30


class ThresholdMethod(Stochastic):
    """A method that descends on the threshold ``eta`` of a dual form, beside the model.

    Its steps are in units of ``scale``, a running distance of the losses from the threshold, so
    the weights do not depend on the units of the loss.
    """

    def __init__(self, optimizer: Optimizer, alpha: float = 0.1) -> None:
        super().__init__(optimizer)
        self.alpha = tail_share(alpha)

    def first_threshold(self, losses: Tensor) -> Tensor:
        # Never the largest of several, which may be an outlier.
        rank = max(int(self.alpha * (len(losses) - 1)), int(len(losses) > 2))
        return losses.sort(descending=True).values[rank].clone()

    def excess(self, losses: Tensor, importance: Tensor | None = None) -> Tensor:
        """Return how far each loss is above the threshold, and update the scale.

        ``importance`` undoes the bias of a batch that was not drawn uniformly.
        """
        state = self.state
        if "eta" not in state:
            state["eta"] = self.first_threshold(losses)
        excess = losses - state["eta"]
        distances = excess.abs()
        # An extreme loss would fling the threshold far from all the others. A sampler repeats it.
        share = min(_OUTLIER_SHARE, self.alpha / 2)
        if importance is not None:
            share = _OUTLIER_SHARE_OF_DRAWS
        suspects = min(math.ceil(share * len(losses)), len(losses) - 1)
        if not self.counters.get("format_1"):
            distances.clamp_max_(distances.topk(suspects + 1).values[-1] * _OUTLIER_FACTOR)
        distance = (distances if importance is None else distances * importance).mean()
        scale = torch.lerp(state.get("scale", distance), distance, _SCALE_RATE)
        state["scale"] = scale.clamp_min_(tiny(losses))
        return excess

    def in_tail(self, excess: Tensor) -> Tensor:
        """Return 1 above the threshold and 0 below. Ties, as of a blank model, get ``alpha``."""
        return excess.sign().clamp_min_(0).masked_fill_(excess == 0, self.alpha)

    def move_threshold(self, surplus: Tensor, pace: float) -> None:
        """Raise the threshold by the ``surplus`` of the weights' sum over 1, or lower it."""
        state = self.state
        state["eta"] = state["eta"].addcmul(state["scale"], surplus, value=_RATE * pace)
