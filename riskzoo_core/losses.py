"""Per-example losses. Each maps a batch of outputs and targets to one loss a row."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from riskzoo_core.errors import RiskzooError, unknown

Criterion = Callable[[Tensor, Tensor], Tensor]


def _errors(outputs: Tensor, targets: Tensor) -> Tensor:
    # Subtracting (n,) from (n, 1) would broadcast to (n, n).
    return outputs.reshape(targets.shape) - targets


def squared(outputs: Tensor, targets: Tensor) -> Tensor:
    """Squared error, not halved."""
    return _errors(outputs, targets).square()


def absolute(outputs: Tensor, targets: Tensor) -> Tensor:
    """Absolute error."""
    return _errors(outputs, targets).abs()


def cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy in nats, from one logit a class."""
    return functional.cross_entropy(outputs, targets, reduction="none")


LOSSES: dict[str, Criterion] = {
    "squared": squared,
    "absolute": absolute,
    "cross_entropy": cross_entropy,
}
DEGREES = {"squared": 2, "absolute": 1, "cross_entropy": 0}
"""A target in units ``s`` times smaller makes the loss ``s ** degree`` times larger."""


def choose_loss(name: str | None, classification: bool) -> str:
    """Check that a loss suits the task, or return the usual one."""
    if name is None:
        return "cross_entropy" if classification else "squared"
    if name not in LOSSES:
        raise unknown("loss", name, LOSSES)
    if (name == "cross_entropy") != classification:
        holds = "classes" if classification else "numbers"
        raise RiskzooError(f"The {name} loss does not suit a target that holds {holds}.")
    return name
