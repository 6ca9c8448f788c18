"""Estimates of risks that are called with groups, such as the worst group's mean loss."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from riskzoo_assessment.statistics.differences import combined
from riskzoo_assessment.statistics.estimates import Estimate, Influence, from_spread, obstacle
from riskzoo_assessment.statistics.intervals import Interval
from riskzoo_assessment.statistics.measures import Codes, Floats
from riskzoo_assessment.statistics.risks import RiskMeasure
from riskzoo_assessment.statistics.sample import Sample


def estimate_across(
    risk: RiskMeasure, sample: Sample, groups: Codes, parts: Sequence[Estimate]
) -> Estimate:
    """Estimate on all rows, given the estimate for each group alone.

    The largest of several noisy values is biased upwards and has no influence function where they
    are close, so a risk that equals its worst group's value is bounded through the groups' bounds.
    """
    value = risk.value(sample.values, groups, sample.weights)
    if reason := obstacle(risk, sample, value):
        return Estimate(value, reason=reason)
    if math.isclose(value, (worst := worst_of(parts)).value, rel_tol=1e-6):
        return replace(worst, value=value)
    weights = np.ones(len(groups)) if sample.weights is None else sample.weights
    slopes = len(groups) * risk.slopes(sample.values, groups, sample.weights) / weights
    terms = _influence_within_groups(slopes, sample.values, groups, weights)
    ends = slopes[sample.values.argmin()], slopes[sample.values.argmax()]
    return from_spread(risk, value, sample.spread(terms), Influence(sample, lambda: terms, ends))


def worst_of(parts: Sequence[Estimate]) -> Estimate:
    """Estimate the largest of the groups' values, among those that are defined."""
    value = float(np.fmax.reduce([part.value for part in parts]))
    if reason := next((part.reason for part in parts if part.reason), None):
        return Estimate(value, reason=f"{reason} in a group")
    return Estimate(value, partial(_largest, parts) if parts[0].interval else None)


def with_worst_group(
    paired: list[Estimate], a: list[Estimate], b: list[Estimate]
) -> list[Estimate]:
    """Bound the difference on all rows, which comes first, where it is that of two worst groups."""
    if not (a[0].interval and b[0].interval) or (a[0].influence and b[0].influence):
        return paired
    interval = partial(_difference_of_largest, a[1:], b[1:], paired[1:])
    return [Estimate(paired[0].value, interval), *paired[1:]]


def _difference_of_largest(
    a: Sequence[Estimate], b: Sequence[Estimate], paired: Sequence[Estimate], significance: float
) -> Interval:
    """Bound ``max(a) - max(b)``, given each group's paired difference.

    Whichever group is truly worst for ``a``, the difference is at most its excess over any one
    group of ``b``; the same holds the other way round.
    """
    rivals_a, rivals_b = _rivals(a, significance), _rivals(b, significance)

    def between(i: int, j: int) -> Interval:
        if i == j and paired[i].interval:
            return paired[i].bounds(significance)
        return combined(a[i], b[j], significance)

    high = max(between(i, i if i in rivals_b else rivals_b[0])[1] for i in rivals_a)
    low = min(between(j if j in rivals_a else rivals_a[0], j)[0] for j in rivals_b)
    return low, high


def _largest(parts: Sequence[Estimate], significance: float) -> Interval:
    rivals = [parts[i] for i in _rivals(parts, significance)]
    # Any rival's lower bound could overshoot, so they share the significance level.
    low = max(part.bounds(significance / len(rivals))[0] for part in rivals)
    return low, max(part.bounds(significance)[1] for part in rivals)


def _rivals(parts: Sequence[Estimate], significance: float) -> list[int]:
    """List the groups that could be the worst, starting with the one that seems so."""
    order = sorted(range(len(parts)), key=lambda i: -parts[i].value)
    floor = parts[order[0]].bounds(significance)[0]
    return [i for i in order if parts[i].bounds(significance)[1] >= floor]


def _influence_within_groups(
    slopes: Floats, losses: Floats, groups: Codes, weights: Floats
) -> Floats:
    """Integrate the example weights along each group's sorted losses."""
    order = np.lexsort((losses, groups))
    between = (slopes[order][1:] + slopes[order][:-1]) / 2
    influence = np.zeros(len(losses))
    influence[order[1:]] = (between * np.diff(losses[order])).cumsum()
    means: Floats = np.bincount(groups, weights * influence) / np.bincount(groups, weights)
    return influence - means[groups]
