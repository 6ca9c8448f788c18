"""Allowing for the extreme rows that a sample from a heavy tail usually lacks.

In a generalised Pareto tail of shape ``s``, the gap below the ``j``-th largest value, times ``j``,
has a mean proportional to ``j ** -s``. The shape is 0 for an
exponential tail and ``1 / index`` for a Pareto tail, and from 1 on the mean is infinite.

The constants were set by simulation: see docs/reference/intervals.md.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.statistics.intervals import Interval
from riskzoo_assessment.statistics.measures import Codes, Floats

_LARGEST_LOG_LOSS = 40
_FEWEST_GAPS = 10
_UNSEEN_RANKS = 4
_ERRORS, _ERRORS_OF_PART = 1.5, 3.5
_MOST_ADDED = 0.25
_LIGHT_SHAPE = 0.2
_EXTREMES, _ONE_SIDED = 20, 0.75


def is_light_tailed(outcomes: Outcomes) -> bool:
    """Whether these are a classifier's losses, of a size that the log of a probability can have.

    Their tail is exponential. A fit would miss that in a small sample, where a few wrong rows tower
    over many losses near zero.
    """
    return outcomes.correct is not None and bool(outcomes.losses.max() < _LARGEST_LOG_LOSS)


@dataclass(frozen=True)
class Tail:
    """The heavier tail of some values.

    Attributes:
        margin: How much further a 95% interval for their mean must extend on that side.
        upper: It is the tail of the large values.
        alone: The other side has few extreme values, so the missing ones do not cancel.
        heavy: It is clearly heavier than that of a squared normal error.
    """

    margin: float = 0.0
    upper: bool = True
    alone: bool = False
    heavy: bool = False

    @classmethod
    def of(cls, ordered: Floats) -> "Tail":
        """Fit the side that holds more of the values furthest from the median."""
        count, middle = min(_EXTREMES, len(ordered) // 4), ordered[len(ordered) // 2]
        up, down = ordered[len(ordered) - count :] - middle, middle - ordered[:count]
        above, below = int((up > down).sum()), int((up < down).sum())
        upper = (above, ordered[-1] - middle) >= (below, middle - ordered[0])
        margin, least_shape = _fit(ordered[::-1] if upper else -ordered)
        alone = max(above, below) > _ONE_SIDED * (above + below)
        return cls(margin, upper, alone, least_shape > _LIGHT_SHAPE)

    def through(self, slopes: Interval) -> "Tail":
        """Return the tail of a function with these slopes at the least and the largest value."""
        slope = slopes[1] if self.upper else slopes[0]
        margin = abs(slope) * self.margin if slope else 0.0
        return Tail(margin, self.upper == (slope > 0), self.alone)

    def allowances(self, error: float) -> Interval:
        """Return what to add, in quadrature, below and above a 95% interval with this error.

        Any heavy tail makes the error itself uncertain, which adds up to twice the error to both.
        """
        both = 2 * error * (1 - 1 / (1 + self.margin / (20 * error))) if error > 0 else 0.0
        long = math.hypot(both, self.margin) if self.alone else both
        return (both, long) if self.upper else (long, both)


def _fit(descending: Floats) -> tuple[float, float]:
    """Fit the shape, add a few standard errors, and extend the tail past the largest values.

    Many tails are heavy at first and then end, so the fit is repeated on ever fewer of the largest
    values. Such a part counts only where it is clearly lighter.

    Returns:
        The margin, and the shape less one standard error.
    """
    n = len(descending)
    k = int(min(0.45 * n, 12 * math.sqrt(n)))
    if k < 4:
        return 0.0, 0.0
    edges, x, weights, bias = _bins(k)
    gaps = (descending[:k] - descending[1 : k + 1]) * np.arange(1, k + 1)
    means = np.add.reduceat(gaps, edges[:-1]) / np.diff(edges)
    # Tied values say nothing about the shape.
    untied = means > 1e-9 * means.max()
    if np.count_nonzero(untied) < 2:
        return 0.0, 0.0
    x, weights, y = x[untied], weights[untied], np.log(means[untied]) - bias[untied]
    # Weighted least squares on the first two bins, the first three, and so on.
    total = weights.cumsum()[1:]
    mean_x, mean_y, mean_xx, mean_xy = (weights * [x, y, x * x, x * y]).cumsum(1)[:, 1:] / total
    variance = mean_xx - mean_x**2
    fitted, error = (mean_xy - mean_x * mean_y) / variance, 1 / np.sqrt(total * variance)
    # Without the cap, a few dozen rows of any kind would pass for a heavy tail.
    shape = fitted + np.append(_ERRORS_OF_PART * error[:-1], min(_ERRORS * error[-1], _MOST_ADDED))
    usable = (shape < 1) & (edges[1:][untied][1:] >= min(_FEWEST_GAPS, k))
    shape, mean_x, mean_y = shape[usable].clip(0), mean_x[usable], mean_y[usable]
    gap = np.exp(mean_y - shape * (math.log(_UNSEEN_RANKS) + mean_x))
    unseen = _UNSEEN_RANKS * gap / (1 - shape) / n
    # The cube leaves light tails as they are, and a fit to more values needs less caution.
    caution = 12 * min(90 / k, 1) ** 0.25
    return float((caution * shape**3 * unseen).min(initial=math.inf)), float(fitted[-1] - error[-1])


@lru_cache(maxsize=256)
def _bins(k: int) -> tuple[Codes, Floats, Floats, Floats]:
    """Pool ``k`` gaps in bins that double in size.

    Returns:
        The edges, minus the mean log rank, and the precision and bias of the log of a bin's mean.
    """
    steps = max(round(math.log2(k / 2)), 2) + 1
    edges = np.unique(np.append(0, np.geomspace(2, k, steps).round().astype(np.int64)))
    sizes, special = np.diff(edges), scipy.special
    x = -np.add.reduceat(special.digamma(np.arange(1, k + 1)), edges[:-1]) / sizes
    return edges, x, 1 / special.polygamma(1, sizes), special.digamma(sizes) - np.log(sizes)
