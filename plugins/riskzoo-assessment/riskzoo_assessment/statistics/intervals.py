"""Standard intervals. ``significance`` is the level on each side."""

import math

import numpy as np
import scipy

from riskzoo_assessment.statistics.measures import Floats

Interval = tuple[float, float]
WHOLE_LINE = (-math.inf, math.inf)


def critical_value(significance: float, freedom: float = math.inf) -> float:
    """Return the upper ``significance`` quantile of Student's t."""
    return -float(scipy.special.stdtrit(freedom, significance))


def wilson(share: float | Floats, n: float, z: float) -> tuple[Floats, Floats]:
    """Return Wilson's score interval for a share of ``n`` independent rows."""
    centre = (share + z * z / (2 * n)) / (1 + z * z / n)
    half_width = z * np.sqrt(share * (1 - share) / n + (z / (2 * n)) ** 2) / (1 + z * z / n)
    low, high = centre - half_width, centre + half_width
    return np.where(share > 0, low, 0.0), np.where(share < 1, high, 1.0)


def share_interval(share: float, n: float, z: float) -> Interval:
    """Return Wilson's interval, but the exact bound on the side of under ten events.

    Wilson's bound there is wrong in up to one sample of six.
    """
    low, high = map(float, wilson(share, n, z))
    events = n * min(share, 1 - share)
    if not 0 < events < 10:
        return low, high
    exact = float(scipy.special.betaincinv(events, n + 1 - events, scipy.special.ndtr(-z)))
    return (min(low, exact), high) if share < 0.5 else (low, max(high, 1 - exact))


def subtract(
    a: float, around_a: Interval, b: float, around_b: Interval, correlation: float = 0.0
) -> Interval:
    """Combine two lopsided intervals into one for ``a - b`` (Newcombe's square-and-add)."""

    def joint(x: float, y: float) -> float:
        if math.isinf(x + y):
            return math.inf
        return math.sqrt(max(x * x + y * y - 2 * correlation * x * y, 0))

    down = joint(a - around_a[0], around_b[1] - b)
    up = joint(around_a[1] - a, b - around_b[0])
    return a - b - down, a - b + up
