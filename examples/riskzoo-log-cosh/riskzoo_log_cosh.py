"""A third-party loss: this file and a pyproject are the whole plugin."""

import math

import torch


class LogCosh:
    """Half the squared error for errors under `width`, and linear in larger ones.

    The loss is width^2 * log(cosh(error / width)), so a wild target has a bounded pull.
    """

    interface_version = 1
    # It has no `degree`, as `width` is in the target's units.
    traits = frozenset({"convex", "smooth", "nonnegative"})

    def __init__(self, width: float = 1.0) -> None:
        if not 0 < width < math.inf:
            raise ValueError(f"width must be above 0, not {width}")
        self.width = width

    def __call__(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        errors = (outputs[:, 0] - targets) / self.width
        # Unlike cosh, softplus does not overflow.
        soft = torch.nn.functional.softplus(2 * errors, threshold=40)
        return self.width**2 * (soft - errors - math.log(2))
