"""Descent along the kinks of a convex function, where SciPy's line search stalls."""

import math
from collections.abc import Callable

import numpy as np

from riskzoo_optimizers.convex.arrays import Floats

_MOST_TRIALS = 50
_ROUNDING = 1e-15


def follow_kinks(
    evaluate: Callable[[Floats], tuple[float, Floats]], point: Floats, gain: float, steps: int
) -> Floats:
    """Run BFGS with a line search that steps over a kink (Lewis and Overton, 2013).

    It takes a few steps for each coordinate to learn the kinks, and stops once so many ``gain``
    no more than that.
    """
    value, gradient = evaluate(point)
    inverse = np.eye(len(point)) * (point @ point or 1) / (abs(value) or 1)
    history, patience = [value], 3 * len(point) + 10
    for _ in range(steps):
        direction = -inverse @ gradient
        slope, low, high, length = gradient @ direction, 0.0, math.inf, 1.0
        for _ in range(_MOST_TRIALS):
            trial, bent = evaluate(point + length * direction)
            if not trial <= value + 1e-4 * length * slope + _ROUNDING * abs(value):
                high = length
            elif bent @ direction <= 0.5 * slope:
                low = length
            else:
                break
            length = min(2 * length, (low + high) / 2)
        else:
            break
        move, turn = length * direction, bent - gradient
        point, value, gradient = point + move, trial, bent
        history.append(value)
        if not move @ turn > 0 or (len(history) > patience and history[-patience] - value <= gain):
            break
        across = np.eye(len(point)) - np.outer(move, turn) / (move @ turn)
        inverse = across @ inverse @ across.T + np.outer(move, move) / (move @ turn)
    return point
