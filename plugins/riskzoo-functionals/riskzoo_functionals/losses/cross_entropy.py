"""The usual loss for classes."""

from torch import Tensor
from torch.nn import functional


class CrossEntropy:
    """Cross-entropy in nats, from one logit a class."""

    traits = frozenset({"classification", "convex"})

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets, reduction="none")
