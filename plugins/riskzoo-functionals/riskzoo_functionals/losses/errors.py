"""Losses of the error of a predicted number."""

import torch
from torch import Tensor

_TWO = torch.tensor(2.0, device="cpu")


class Squared:
    """Squared error, not halved."""

    traits = frozenset({"convex", "smooth", "nonnegative"})
    degree = 2

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return _errors(outputs, targets).square()

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return (outputs - targets.view_as(outputs)).mul_(_TWO), _TWO


class Absolute:
    """Absolute error."""

    traits = frozenset({"convex", "nonnegative"})
    degree = 1

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return _errors(outputs, targets).abs()


def _errors(outputs: Tensor, targets: Tensor) -> Tensor:
    # Subtracting (n,) from (n, 1) would broadcast to (n, n).
    return outputs.reshape_as(targets) - targets
