"""One metric on one sample, or the difference of two, with an interval or the reason for none."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskzoo_assessment.statistics.influence import influence_curve
from riskzoo_assessment.statistics.intervals import (
    Interval,
    Spread,
    critical_value,
    subtract,
    wilson,
)
from riskzoo_assessment.statistics.metrics import Codes, Floats, Metric

FEWEST_ROWS = 10
"""An interval needs this many independent rows, and this many rows in the risk's tail."""

_FEWEST_CLUSTERS_IN_TAIL = 5
_FEWEST_EFFECTIVE_ROWS = 3


@dataclass
class ScoreSet:
    """One model's scores on some rows.

    Attributes:
        clusters: Numbered from 0 without gaps, or None where rows are independent.
        support: The two scores that occur in the whole split, if there are just two.
    """

    scores: Floats
    clusters: Codes | None = None
    support: Interval | None = None

    @cached_property
    def ordered(self) -> Floats:
        return np.sort(self.scores)

    def independent_rows(self, above: float) -> tuple[float, float]:
        """Return the size of an independent sample that gives the share ``above`` as closely."""
        n = len(self.scores)
        if self.clusters is None:
            return n, math.inf
        marks = (self.scores > above).astype(float)
        alone, together = Spread.of(marks), Spread.of(marks, self.clusters)
        if not together.error > 0:
            return together.units, together.units - 1
        return min(n, n * (alone.error / together.error) ** 2), together.units - 1


@dataclass(frozen=True)
class Estimate:
    """A value and what is known of its error.

    Attributes:
        interval: Maps the significance level on each side to bounds. None if there is a ``reason``.
        influence: Gives each row's influence, for pairing.
        stepwise: The scores take few values, so the error is not near a sum of influences.
    """

    value: float
    interval: Callable[[float], Interval] | None = None
    reason: str | None = None
    influence: Callable[[], Floats] | None = None
    stepwise: bool = False


def two_values(scores: Floats, is_accuracy: bool) -> Interval | None:
    """Return the two values that all the scores take, as 0/1 losses do."""
    low, high = (-1.0, 0.0) if is_accuracy else (float(scores.min()), float(scores.max()))
    return (low, high) if low < high and ((scores == low) | (scores == high)).all() else None


def estimate(metric: Metric, sample: ScoreSet) -> Estimate:
    """Evaluate a metric, and prepare the kind of interval that suits it and the scores."""
    value = metric.value(sample.scores)
    if reason := obstacle(metric, sample, value):
        return Estimate(value, reason=reason)
    if sample.support is not None:
        return _of_two_values(metric, sample, sample.support, value)
    if metric.quantile_level is not None:
        return _of_quantile(metric.quantile_level, sample, value)
    curve = influence_curve(metric, sample.ordered)
    scores = sample.ordered if sample.clusters is None else sample.scores
    spread = Spread.of(curve(scores), sample.clusters)
    if curve.effective_rows() < _FEWEST_EFFECTIVE_ROWS:
        return Estimate(value, reason="rests on a few rows")
    return from_spread(metric, value, spread, sample, lambda: curve(sample.scores))


def from_spread(
    metric: Metric, value: float, spread: Spread, sample: ScoreSet, influence: Callable[[], Floats]
) -> Estimate:
    """Build the estimate whose error is the mean of its rows' influences."""
    if not math.isfinite(spread.error):
        return Estimate(value, reason="error is not finite")
    if spread.error <= 1e-14 * abs(value):
        return Estimate(value, reason="losses are tied")
    floor = float(sample.ordered[0])
    return Estimate(
        value,
        lambda significance: spread.around(value, significance, metric.is_spectral, floor),
        influence=influence,
    )


def obstacle(metric: Metric, sample: ScoreSet, value: float) -> str | None:
    """Say why these rows allow no honest interval, if they do not."""
    n = len(sample.scores)
    if not np.isfinite(sample.scores).all():
        return "a loss is missing" if np.isnan(sample.scores).any() else "a loss is infinite"
    if not math.isfinite(value):
        return "value is not finite"
    if n < FEWEST_ROWS:
        return "too few rows"
    if sample.clusters is not None and sample.clusters.max() + 1 < FEWEST_ROWS:
        return "too few clusters"
    level = metric.quantile_level
    tail = metric.tail_fraction if level is None else min(level, 1 - level)
    if n * tail < FEWEST_ROWS - 1e-6:
        return "too few rows in tail"
    if sample.clusters is not None and metric.tail_fraction < 1:
        side = -1 if "risk_seeking" in metric.traits else 1
        inside = side * sample.scores >= np.quantile(side * sample.scores, 1 - tail)
        if len(np.unique(sample.clusters[inside])) < _FEWEST_CLUSTERS_IN_TAIL:
            return "too few clusters in tail"
    return None


def difference(metric: Metric, a: Estimate, b: Estimate, clusters: Codes | None) -> Estimate:
    """Subtract two estimates that were made on the same rows in the same order."""
    value, around_a, around_b = a.value - b.value, a.interval, b.interval
    if not (around_a and around_b and a.influence and b.influence):
        return Estimate(value, reason=a.reason or b.reason)
    first, second = a.influence(), b.influence()
    spread = Spread.of(first - second, clusters)
    if not (a.stepwise or b.stepwise):
        return Estimate(
            value, lambda significance: spread.around(value, significance, metric.is_spectral)
        )
    x, y = Spread.of(first, clusters).error, Spread.of(second, clusters).error
    correlation = (x * x + y * y - spread.error**2) / (2 * x * y) if x * y > 0 else 0.0
    if correlation > 0:
        # Newcombe's continuity correction: rows that happen to agree so far may yet differ.
        steps = float(np.ptp(first) / first.std() * np.ptp(second) / second.std())
        correlation = max(correlation - steps / (2 * len(first)), 0)
    return Estimate(
        value,
        lambda significance: subtract(
            a.value, around_a(significance), b.value, around_b(significance), correlation
        ),
    )


def _of_two_values(metric: Metric, sample: ScoreSet, support: Interval, value: float) -> Estimate:
    """The risk is a function of one share, so it inherits that share's interval, kinks and all."""
    (low, high), n = support, len(sample.scores)
    share = np.count_nonzero(sample.scores > low) / n
    size, freedom = sample.independent_rows(low)

    def along_interval(significance: float) -> Floats:
        least, most = wilson(share, size, critical_value(significance, freedom))
        shares = least + (most - least) * np.arange(9) / 8
        if metric.is_spectral:
            return high - (high - low) * metric.spectrum(1 - shares)
        return metric.reweighted(np.array(support), n * np.stack([1 - shares, shares], 1))

    def interval(significance: float) -> Interval:
        values = along_interval(significance)
        return min(value, float(values.min())), max(value, float(values.max()))

    def influence() -> Floats:
        values = along_interval(0.025)
        return sample.scores if values[-1] >= values[0] else -sample.scores

    return Estimate(value, interval, influence=influence, stepwise=True)


def _of_quantile(level: float, sample: ScoreSet, value: float) -> Estimate:
    """The bounds are order statistics, which holds for any distribution."""
    n, ordered = len(sample.scores), sample.ordered
    size, freedom = sample.independent_rows(value)
    error = math.sqrt(level * (1 - level) / size)

    def interval(significance: float) -> Interval:
        half_width = critical_value(significance, freedom) * error
        low, high = np.interp(
            [(level - half_width) * n - 0.5, (level + half_width) * n - 0.5], np.arange(n), ordered
        )
        return min(value, float(low)), max(value, float(high))

    low, high = interval(0.025)
    slope = (high - low) / (2 * critical_value(0.025, freedom) * error)
    return Estimate(
        value, interval, None, lambda: np.where(sample.scores > value, slope, 0), stepwise=True
    )
