"""Losses of the error of a predicted number."""

from torch import Tensor


class Squared:
    """Squared error, not halved."""

    traits = frozenset({"convex", "smooth", "nonnegative"})
    degree = 2

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return _errors(outputs, targets).square()

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return (outputs - targets.reshape(outputs.shape)).mul_(2), outputs.new_full((), 2)


class Absolute:
    """Absolute error."""

    traits = frozenset({"convex", "nonnegative"})
    degree = 1

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return _errors(outputs, targets).abs()


def _errors(outputs: Tensor, targets: Tensor) -> Tensor:
    # Subtracting (n,) from (n, 1) would broadcast to (n, n).
    return outputs.reshape(targets.shape) - targets
