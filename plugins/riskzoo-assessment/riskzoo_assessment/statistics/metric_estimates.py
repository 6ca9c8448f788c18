"""One metric on one set of predictions, and the difference of two models on the same rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from riskzoo_assessment.statistics.differences import TOO_FEW_DIFFER, combined, of_counts
from riskzoo_assessment.statistics.estimates import (
    Estimate,
    Influence,
    is_rare,
    shortage,
)
from riskzoo_assessment.statistics.intervals import (
    WHOLE_LINE,
    Interval,
    critical_value,
    share_interval,
)
from riskzoo_assessment.statistics.measures import Codes, Floats, effective_size
from riskzoo_assessment.statistics.metrics import MetricMeasure, subset
from riskzoo_assessment.statistics.sample import Sample
from riskzoo_assessment.statistics.spread import SKEW_RATE
from riskzoo_assessment.statistics.tails import Tail
from riskzoo_core import Predictions
from riskzoo_functionals import numbered

_MOST_BLOCKS = 100


def estimate_metric(measure: MetricMeasure, rows: Predictions, clusters: Codes | None) -> Estimate:
    """Evaluate a metric with its interval, negated if higher is better."""
    value, metric = measure.value(rows), measure.metric
    signed = -value if measure.higher_is_better else value
    if not math.isfinite(value):
        return Estimate(signed, reason="undefined on these rows")
    if hasattr(metric, "influence"):
        terms = metric.influence(rows)
    else:
        terms, clusters = _by_deletion(measure, rows, clusters, value)
    if not np.isfinite(terms).all():
        return Estimate(signed, reason="rests on a few rows")
    # To first order, the metric is the weighted mean of one value for each row that counts.
    importance = metric.importance(rows) if hasattr(metric, "importance") else np.ones(len(terms))
    counted = importance > 0
    sample = Sample(
        value + terms[counted] / importance[counted],
        None if clusters is None else numbered(clusters[counted]),
        weights=(rows.weights * importance)[counted],
    )
    if reason := shortage(sample):
        return Estimate(signed, reason=reason)
    floor = metric.noise_floor(rows) if hasattr(metric, "noise_floor") else 0.0
    if "bounded" in measure.traits:
        most = metric.maximum(rows) if hasattr(metric, "maximum") else 1.0
        (bounds, freedom), limits = _of_bounded(sample, value, most), (0.0, most)
        if measure.needs_probabilities and np.ptp(rows.weights):
            bounds = _for_uneven_weights(bounds, sample, value, most, rows.weights, importance)
    elif (spread := sample.spread(sample.values)).error > 0:
        bounds, limits = partial(spread.around, value, linear=True, tail=sample.tail), WHOLE_LINE
        freedom = spread.freedom
    else:
        return Estimate(signed, reason="rests on a few rows")

    def interval(significance: float) -> Interval:
        low, high = bounds(significance)
        if "ratio" in measure.traits and value > 0:
            # The error is the denominator's, so it is the reciprocal that is nearly normal.
            low, high = (
                value * value / x if x > 0 else math.inf
                for x in (2 * value - low, 2 * value - high)
            )
        return (-high, floor - low) if measure.higher_is_better else (low - floor, high)

    if measure.higher_is_better:
        terms, limits = -terms, (-limits[1], -limits[0])
    counts = {"classification", "bounded"} <= measure.traits and not measure.needs_probabilities
    influence = Influence(Sample(terms, clusters, weights=rows.weights), lambda: terms)
    influence = replace(influence, stepwise=counts, freedom=freedom)
    return Estimate(signed, interval, None, influence, limits)


def metric_difference(measure: MetricMeasure, a: Estimate, b: Estimate) -> Estimate:
    """Estimate ``a - b``, paired row by row."""
    value, limits = a.value - b.value, (a.limits[0] - b.limits[1], a.limits[1] - b.limits[0])
    first, second = a.influence, b.influence
    if not (first and second):
        return Estimate(value, reason=a.reason or b.reason)
    if hasattr(measure.metric, "noise_floor"):
        # Such a metric has a kink near its least value, where errors need not cancel.
        return Estimate(value, partial(combined, a, b), limits=limits)
    if first.stepwise:
        return Estimate(value, of_counts(a, b), limits=limits)
    changes = first.sample.minus(second.sample)
    n, middle = len(changes.values), np.median(changes.values)
    if is_rare(np.count_nonzero(np.abs(changes.values - middle) > 1e-9), n):
        return Estimate(value, reason=TOO_FEW_DIFFER)
    spread = changes.spread(changes.values)
    spread = replace(spread, freedom=min(spread.freedom, first.freedom, second.freedom))
    tail = Tail() if "bounded" in measure.traits else changes.tail
    interval = partial(spread.around, value, linear=True, tail=tail)
    return Estimate(value, interval, limits=limits)


def _of_bounded(
    sample: Sample, value: float, most: float
) -> tuple[Callable[[float], Interval], float]:
    """Bound a value as a share of its maximum, among as many rows as give the same error."""
    sample, value = replace(sample, values=sample.values / most), min(max(value / most, 0), 1)
    hits = sample.values.round()
    if np.abs(sample.values - hits).max() < 1e-9 and hits.min() >= 0 and hits.max() <= 1:
        size, freedom = replace(sample, values=hits).independent_rows(0)
        rows = size
    else:
        spread = sample.spread(sample.values, allows_for_skew=False)
        size = value * (1 - value) / max(spread.error, 1e-9) ** 2
        freedom, rows, weights = spread.freedom, float(len(hits)), sample.weights
        if weights is not None:
            # As many rows as there would be if all weighed as much as those that make the error.
            rows *= float(np.sum(weights * weights) / np.sum(weights * weights * weights))

    def interval(significance: float) -> Interval:
        z = critical_value(significance, freedom)
        low, high = share_interval(value, size, z)
        unseen = _unseen_share(rows, significance)
        low, high = min(low, value * (1 - unseen)), max(high, value + (1 - value) * unseen)
        return most * low, most * high

    return interval, freedom


def _for_uneven_weights(
    bounds: Callable[[float], Interval],
    sample: Sample,
    value: float,
    most: float,
    weights: Floats,
    importance: Floats,
) -> Callable[[float], Interval]:
    """Widen the bounds for heavy rows of a rare class, which a sample often lacks.

    The rows of that class that were seen may all be light, so an unseen one is given the weight
    that is typical of all the rows. The long side also gets the allowance for skew that a mean has.
    """
    spread = sample.spread(sample.values)
    rare = np.average(importance, weights=weights * importance * importance)
    rows = effective_size(weights) / float(rare)

    def interval(significance: float) -> Interval:
        unseen = _unseen_share(rows, significance)
        step = critical_value(significance, spread.freedom) * spread.error
        skewed = value + math.copysign(step * math.exp(SKEW_RATE * abs(spread.skew)), spread.skew)
        ends = *bounds(significance), skewed, value * (1 - unseen), value + (most - value) * unseen
        return min(ends), max(ends)

    return interval


def _unseen_share(rows: float, significance: float) -> float:
    """However alike the rows are, this share of a kind that differs could have gone unseen."""
    normal = critical_value(significance) ** 2
    return normal / (rows + normal)


def _by_deletion(
    measure: MetricMeasure, rows: Predictions, clusters: Codes | None, value: float
) -> tuple[Floats, Codes]:
    """Find the influence of blocks of rows by leaving each out. The blocks then act as clusters."""
    units = np.arange(len(rows.weights)) if clusters is None else clusters
    blocks = np.random.default_rng(0).permutation(units.max() + 1)[units] % _MOST_BLOCKS
    masses = np.bincount(blocks, rows.weights)
    without = [measure.value(subset(rows, blocks != block)) for block in range(len(masses))]
    return ((value - np.array(without)) * (masses.sum() - masses) / masses)[blocks], blocks
