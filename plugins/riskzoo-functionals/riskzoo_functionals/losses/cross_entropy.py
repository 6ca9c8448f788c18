"""The usual loss for classes."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from riskzoo_functionals.losses.derivatives import Hessian


class CrossEntropy:
    """Cross-entropy in nats, from one logit a class."""

    traits = frozenset(
        {"classification", "convex", "smooth", "nonnegative", "shift_invariant", "no_minimum"}
    )

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if outputs.ndim == 2 and outputs.stride(0) == 1:
            if outputs.shape[1] == 2:
                margins = (outputs[:, 1] - outputs[:, 0]).mul_(_signs(outputs, targets))
                return functional.softplus(margins, threshold=40)
            # Where each class lies together in memory, torch's kernel for images is much faster.
            return functional.cross_entropy(outputs.T[None], targets[None], reduction="none")[0]
        return functional.cross_entropy(outputs, targets, reduction="none")

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Hessian]:
        if outputs.shape[1] == 2:
            signs, first = _signs(outputs, targets), outputs.new_empty(2, len(outputs))
            torch.sub(outputs[:, 1], outputs[:, 0], out=first[1]).mul_(signs).sigmoid_().mul_(signs)
            torch.neg(first[1], out=first[0])
            chances_of = cache(lambda: outputs.T.softmax(0))
            return first.T, lambda change: _shift(chances_of(), change).T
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


def _signs(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return 1 for the first of two classes and -1 for the second."""
    return torch.rsub(targets.to(outputs.dtype), 1, alpha=2)


def _slopes(chances: Tensor, targets: Tensor) -> Tensor:
    return chances.scatter_add(0, targets[None], torch.full_like(chances[:1], -1)).T


def _shift(chances: Tensor, change: Tensor) -> Tensor:
    """Return how a small change of the logits moves the probabilities."""
    shift = chances * change.T
    return shift.addcmul_(chances, shift.sum(0), value=-1)
