"""Turning errors into intervals. ``significance`` is the level on each side."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from riskzoo_assessment.statistics.metrics import Codes, Floats

Interval = tuple[float, float]


@dataclass(frozen=True)
class Spread:
    """The error of a mean of independent terms.

    Attributes:
        skew: Of the mean, between -1 and 1.
    """

    error: float
    skew: float
    units: int

    @classmethod
    def of(cls, terms: Floats, clusters: Codes | None = None) -> "Spread":
        """Measure the mean of ``terms``, one a row. The rows of a cluster count as one term."""
        n, terms = len(terms), terms - terms.mean()
        if clusters is not None:
            terms = np.asarray(np.bincount(clusters, terms), np.float64)
        units, unit = len(terms), max(terms.max(), -terms.min())
        if not unit > 0 or units < 2:
            return cls(0.0 if unit == 0 else math.nan, 0.0, units)
        terms /= unit
        squares = terms * terms
        total = float(squares.sum())
        error = float(unit) * math.sqrt(total * units / (units - 1)) / n
        # Not by @, which wakes BLAS threads that then compete with torch's.
        return cls(error, float(np.einsum("i,i", squares, terms)) / total**1.5, units)

    def around(
        self, value: float, significance: float, linear: bool, floor: float | None = None
    ) -> Interval:
        """Give Student's interval, moved towards the long tail.

        A sample that lacks the rare large losses has both a low value and a small error. The terms
        linear in the skew are Johnson's (1978) correction for that. The others matter only where a
        few rows dominate, and were set by simulation: see docs/assessment.md.

        Args:
            linear: Influence grows no faster than the loss. Where it does, as for a variance, an
                unseen row can matter far more than any that was seen.
            floor: The least score. None for a difference, whose skew may have either sign by
                chance, so that neither side may shrink.
        """
        half_width, skew = critical_value(significance, self.units - 1) * self.error, abs(self.skew)
        growth, most = (4, 3) if linear else (14, 10)
        long = half_width * min(math.exp(0.7 * skew + growth * skew**3), most)
        short = half_width * (1 + 2 * skew**2 if floor is None else 1 - 0.6 * skew * (1 - skew))
        if self.skew < 0:
            return value - long, value + short
        if floor is not None and value > floor and skew > 0:
            # The more the skew, the more the step down is taken on a logarithmic scale.
            room = (value - floor) / min(2 * skew, 1)
            short = -room * math.expm1(-short / room)
        return value - short, value + long


def critical_value(significance: float, freedom: float = math.inf) -> float:
    """Return the upper ``significance`` quantile of Student's t."""
    return -float(scipy.special.stdtrit(freedom, significance))


def wilson(share: float | Floats, n: float, z: float) -> tuple[Floats, Floats]:
    """Return Wilson's score interval for a share of ``n`` independent rows."""
    centre = (share + z * z / (2 * n)) / (1 + z * z / n)
    half_width = z * np.sqrt(share * (1 - share) / n + (z / (2 * n)) ** 2) / (1 + z * z / n)
    return np.where(share > 0, centre - half_width, 0.0), np.where(
        share < 1, centre + half_width, 1.0
    )


def subtract(
    a: float, around_a: Interval, b: float, around_b: Interval, correlation: float = 0.0
) -> Interval:
    """Combine two lopsided intervals into one for ``a - b`` (Newcombe's square-and-add)."""

    def joint(x: float, y: float) -> float:
        return math.sqrt(max(x * x + y * y - 2 * correlation * x * y, 0))

    down = joint(a - around_a[0], around_b[1] - b)
    up = joint(around_a[1] - a, b - around_b[0])
    return a - b - down, a - b + up
