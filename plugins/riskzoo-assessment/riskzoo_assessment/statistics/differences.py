"""The difference of two models' estimates, which were made on the same rows in the same order."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from riskzoo_assessment.statistics.estimates import Estimate, Influence, is_rare
from riskzoo_assessment.statistics.intervals import Interval, subtract
from riskzoo_assessment.statistics.measures import Floats
from riskzoo_assessment.statistics.risks import RiskMeasure

TOO_FEW_DIFFER = "too few rows differ"

_ROUNDING = 1e-6


def difference(risk: RiskMeasure, a: Estimate, b: Estimate) -> Estimate:
    """Estimate ``a - b``. Pairing the rows removes what the two errors have in common."""
    value, limits = a.value - b.value, (a.limits[0] - b.limits[1], a.limits[1] - b.limits[0])
    if (a.constant or b.constant) and (varying := a.influence or b.influence):
        ordered = varying.sample.ordered
        if is_rare(np.count_nonzero(ordered != ordered[len(ordered) // 2]), len(ordered)):
            return Estimate(value, reason=TOO_FEW_DIFFER)
        a, b = map(_exact_if_constant, (a, b))
        return Estimate(value, partial(combined, a, b))
    if not (a.influence and b.influence):
        return Estimate(value, reason=a.reason or b.reason)
    if a.influence.stepwise or b.influence.stepwise:
        return Estimate(value, of_counts(a, b), limits=limits)
    first, second = a.influence.terms(), b.influence.terms()
    changes = a.influence.sample.minus(b.influence.sample)
    counting = _rows_that_count(first, second)
    differing = np.abs(changes.values) > _ROUNDING * np.abs(a.influence.sample.values)
    if is_rare(np.count_nonzero(counting & differing), np.count_nonzero(counting)):
        return Estimate(value, reason=TOO_FEW_DIFFER)
    slope = max(map(abs, (*a.influence.slopes, *b.influence.slopes)))
    lowest, highest = counting[changes.values.argmin()], counting[changes.values.argmax()]
    tail = changes.tail.through((slope * lowest, slope * highest))
    own_tails = a.influence.has_own_tail(risk), b.influence.has_own_tail(risk)
    if any(own_tails) and np.isinf(combined(a, b, 0.025)).any():
        # Such a risk may be infinite, and pairing does not cancel that.
        return Estimate(value, partial(combined, a, b), limits=limits)
    if all(own_tails):
        tail = changes.tail_of(first - second)
    spread = changes.spread(first - second)
    # A model that is better on every row has a difference of known sign, as a loss has.
    signed = changes.ordered[0] >= 0 or changes.ordered[-1] <= 0
    limit = 0.0 if signed and "monotone" in risk.traits else None
    interval = partial(spread.around, value, linear=risk.is_spectral, tail=tail, limit=limit)
    return Estimate(value, interval, limits=limits)


def of_counts(a: Estimate, b: Estimate) -> Callable[[float], Interval]:
    """Bound ``a - b`` where the errors come from counts, and so move in steps."""
    assert a.influence
    assert b.influence
    if any(each.value in each.bounds(0.025) for each in (a, b)):
        # A value at its limit, as of a tail that holds only errors, does not move with the other.
        return partial(combined, a, b)
    correlation = _correlation(a.influence, b.influence)

    def interval(significance: float) -> Interval:
        ends = [*combined(a, b, significance, correlation)]
        # Where a risk levels off, as a tail does once it holds only errors, the two values stop
        # moving together. An end that a stricter level leaves in place lies on such a plateau.
        (own, wider), (other, other_wider) = (
            (each.bounds(significance), each.bounds(significance / 2)) for each in (a, b)
        )
        for side in (0, 1):
            if own[side] == wider[side] or other[side] == other_wider[side]:
                ends.append(own[side] - other[side])
        return min(ends), max(ends)

    return interval


def combined(a: Estimate, b: Estimate, significance: float, correlation: float = 0.0) -> Interval:
    """Bound ``a - b`` from the two estimates' own intervals."""
    return subtract(a.value, a.bounds(significance), b.value, b.bounds(significance), correlation)


def _exact_if_constant(one: Estimate) -> Estimate:
    return replace(one, interval=lambda _: (one.value, one.value)) if one.constant else one


def _rows_that_count(first: Floats, second: Floats) -> NDArray[np.bool_]:
    """Mark all rows but those where both influences are flat, at either end."""
    ignored = np.zeros(len(first), bool)
    for end in (np.min, np.max):
        flat = (first == end(first)) & (second == end(second))
        if np.count_nonzero(flat) > 1:
            ignored |= flat
    return ~ignored


def _correlation(a: Influence, b: Influence) -> float:
    first, second = a.terms(), b.terms()
    x, y, z = (a.sample.spread(t).error for t in (first, second, first - second))
    correlation = (x * x + y * y - z * z) / (2 * x * y) if x * y > 0 else 0.0
    if correlation <= 0:
        return correlation
    # Newcombe's continuity correction: rows that happen to agree so far may yet differ.
    variances = [a.sample.mean((t - a.sample.mean(t)) ** 2) for t in (first, second)]
    steps = float(np.ptp(first) * np.ptp(second) / np.sqrt(np.prod(variances)))
    return max(correlation - steps / (2 * a.sample.size), 0)
