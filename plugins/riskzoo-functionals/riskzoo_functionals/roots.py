"""Finding one root for each row, without waiting for the device."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

_STEPS_ON_DEVICE = 40
_STEPS_ON_HOST = 100
_NEAR = 1e-6
"""From this near the root, one more Newton step reaches it to within rounding."""


def find_root(
    function: Callable[[Tensor], tuple[Tensor, Tensor]],
    start: Tensor,
    low: Tensor,
    high: Tensor,
    on_host: bool,
) -> Tensor:
    """Solve ``function(x) = 0`` by Newton's method, bisecting where that strays or stalls.

    ``function`` rises with x and returns its value and its slope. Where it jumps across zero, the
    result lies just below the jump. A row whose value is NaN stays where it is.
    """
    eps = torch.finfo(start.dtype).eps
    tolerance, resolution = max(eps**0.7, _NEAR), eps * (high - low)
    x = start.clamp(low, high)
    last = before_last = torch.full_like(x, math.inf)
    for _ in range(_STEPS_ON_HOST if on_host else _STEPS_ON_DEVICE):
        value, slope = function(x)
        unsolved, step = value.abs() > tolerance, value / slope
        if on_host and not (unsolved & (high - low > resolution)).any():
            break
        above = value > 0
        low, high = low.where(above, x), x.where(above, high)
        newton = x - step
        trusted = (newton > low) & (newton < high) & (2 * step.abs() < before_last)
        moved = newton.where(trusted, (low + high) / 2).where(unsolved, x)
        x, last, before_last = moved, (moved - x).abs(), last
    return low.where(unsolved, x - step.where(step.abs() < math.sqrt(tolerance), 0))
