"""Losses of the error of a predicted number."""

import torch
from torch import Tensor

from riskzoo_functionals.arguments import number

# A scalar on the CPU may be combined with tensors on any device.
_TWO = torch.tensor(2.0, device="cpu")


class Squared:
    """Squared error, not halved."""

    traits = frozenset({"convex", "smooth", "nonnegative"})
    description = "squared error"
    degree = 2

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return _errors(outputs, targets).square()

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return (outputs - targets.view_as(outputs)).mul_(_TWO), _TWO


class Absolute:
    """Absolute error."""

    traits = frozenset({"convex", "nonnegative"})
    description = "absolute error"
    degree = 1

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return _errors(outputs, targets).abs()


class Huber:
    """Half the squared error up to `delta`, and growing in a straight line beyond it.

    Args:
        delta: The error at which it straightens, in the target's units.

    >>> Huber(delta=2)(torch.tensor([[1.0], [10.0]]), torch.zeros(2))
    tensor([ 0.5000, 18.0000])
    """

    traits = frozenset({"convex", "smooth", "nonnegative"})
    description = "Huber loss"

    def __init__(self, delta: float = 1.0) -> None:
        self.delta = number("huber: delta", delta, above=0)

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        sizes = _errors(outputs, targets).abs()
        within = sizes.clamp_max(self.delta)
        return within * (sizes - within / 2)

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        errors = outputs - targets.view_as(outputs)
        return errors.clamp(-self.delta, self.delta), (errors.abs() <= self.delta).to(errors)


class Pinball:
    """Quantile loss, under which the best prediction is the `q` quantile of the target.

    A prediction that is too low costs `q` a unit, and one that is too high `1 - q`.

    Args:
        q: Between 0 and 1. At 0.5 this is half the absolute error.

    >>> Pinball(q=0.9)(torch.tensor([[-10.0], [10.0]]), torch.zeros(2))
    tensor([9., 1.])
    """

    traits = frozenset({"convex", "nonnegative"})
    description = "pinball loss"
    degree = 1

    def __init__(self, q: float = 0.5) -> None:
        self.q = number("pinball: q", q, above=0, below=1)

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        errors = _errors(outputs, targets)
        return torch.maximum((1 - self.q) * errors, -self.q * errors)


def _errors(outputs: Tensor, targets: Tensor) -> Tensor:
    # Subtracting (n,) from (n, 1) would broadcast to (n, n).
    return outputs.reshape_as(targets) - targets
