"""The usual loss for classes."""

import torch
from torch import Tensor
from torch.nn import functional

from riskzoo_functionals.losses.derivatives import Hessian


class _Logistic:
    """Cross-entropy of two classes, from how far the wrong logit lies above the right one."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.softplus(outputs[:, 0], threshold=40)

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Hessian]:
        return outputs.sigmoid(), lambda change: change * outputs.sigmoid() * (-outputs).sigmoid()


class CrossEntropy:
    """Cross-entropy in nats, from one logit a class."""

    traits = frozenset(
        {"classification", "convex", "smooth", "nonnegative", "shift_invariant", "no_minimum"}
    )
    description = "cross-entropy"
    of_margin = _Logistic()

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if outputs.ndim == 2 and outputs.stride(0) == 1:
            # Where each class lies together in memory, torch's kernel for images is much faster.
            return functional.cross_entropy(outputs.T[None], targets[None], reduction="none")[0]
        return functional.cross_entropy(outputs, targets, reduction="none")

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Hessian]:
        # With a row for each class, as torch reduces a short last axis slowly.
        chances = outputs.T.softmax(0)
        return _slopes(chances, targets), lambda change: _shift(chances, change).T

    def tangent_plane(
        self, outputs: Tensor, targets: Tensor, change: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Touch the loss where the class probabilities have moved to first order."""
        chances = outputs.T.softmax(0)
        moved = _shift(chances, change).add_(chances).clamp_min_(0)
        moved /= moved.sum(0)
        depths = moved.xlogy((moved / chances).nan_to_num_(1)).sum(0)
        return _slopes(moved, targets), depths


def _slopes(chances: Tensor, targets: Tensor) -> Tensor:
    return chances.scatter_add(0, targets[None], torch.full_like(chances[:1], -1)).T


def _shift(chances: Tensor, change: Tensor) -> Tensor:
    """Return how a small change of the logits moves the probabilities."""
    shift = chances * change.T
    return shift.addcmul_(chances, shift.sum(0), value=-1)
