"""The best prediction that ignores the inputs."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_GRID = 21
# Under a log link the output is the logarithm of the prediction.
_LOGARITHMS = np.linspace(-20, 20, _GRID)


def best_constant(
    score: Callable[[Tensor], float], targets: Tensor, width: int, weights: Tensor | None = None
) -> Tensor:
    """Return the one row of outputs with the lowest score, given to ``score`` for every target.

    For classes the search runs from their shares, best for the mean loss, to even odds, best for
    the worst rows.

    >>> targets = torch.tensor([1.0, 2.0, 9.0])
    >>> round(best_constant(lambda x: (x[:, 0] - targets).square().mean(), targets, 1).item(), 4)
    4.0
    """
    from scipy.optimize import minimize_scalar

    if targets.is_floating_point():
        direction = torch.ones(width, dtype=torch.float64)
        grid = np.union1d(np.quantile(targets.numpy(), np.linspace(0, 1, _GRID)), _LOGARITHMS)
    else:
        counts = targets.bincount(None if weights is None else weights / weights.mean(), width)
        direction = counts.double().clamp(min=0.5).log()
        direction, grid = direction - direction.mean(), np.linspace(1, 0, _GRID)

    def value(size: float) -> float:
        found = float(score((size * direction).expand(len(targets), width)))
        return found if np.isfinite(found) else np.finfo(np.float32).max.item() ** 2

    values = [value(size) for size in grid]
    best = int(np.argmin(values))
    low, high = sorted((grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]))
    options = {"xatol": 1e-6 * (high - low)}
    refined = minimize_scalar(value, bounds=(low, high), method="bounded", options=options)
    return direction * float(refined.x if refined.fun < values[best] else grid[best])
