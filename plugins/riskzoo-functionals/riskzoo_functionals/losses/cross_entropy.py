"""The usual loss for classes."""

import torch
from torch import Tensor
from torch.nn import functional

from riskzoo_functionals.losses.derivatives import Hessian

_MANY_CLASSES = 16


class _Logistic:
    """Cross-entropy of two classes, from how far the wrong logit lies above the right one."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.softplus(outputs[:, 0], threshold=40)

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Hessian]:
        return outputs.sigmoid(), lambda change: change * outputs.sigmoid() * (-outputs).sigmoid()


class _Softmax:
    """The class probabilities of some logits, and the Hessian that they give."""

    def __init__(self, outputs: Tensor) -> None:
        # Few classes get a row of memory each, as torch reduces a short last axis slowly.
        few = outputs.shape[1] < _MANY_CLASSES or outputs.stride(0) == 1
        self.chances = outputs.T.softmax(0).T if few else outputs.softmax(1)

    def __call__(self, change: Tensor) -> Tensor:
        """Return how a small change of the logits moves the probabilities."""
        shift = self.chances * change
        return shift.addcmul_(self.chances, shift.sum(1, keepdim=True), value=-1)

    def diagonal(self) -> Tensor:
        return self.chances.addcmul(self.chances, self.chances, value=-1)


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
        softmax = _Softmax(outputs)
        return _slopes(softmax.chances, targets), softmax

    def tangent_plane(
        self, outputs: Tensor, targets: Tensor, change: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Touch the loss where the class probabilities have moved to first order."""
        softmax = _Softmax(outputs)
        moved = softmax(change).add_(softmax.chances).clamp_min_(0)
        moved /= moved.sum(1, keepdim=True)
        depths = moved.xlogy((moved / softmax.chances).nan_to_num_(1)).sum(1)
        return _slopes(moved, targets), depths


def _slopes(chances: Tensor, targets: Tensor) -> Tensor:
    return chances.scatter_add(1, targets[:, None], torch.full_like(chances[:, :1], -1))
