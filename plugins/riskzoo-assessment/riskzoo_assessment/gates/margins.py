"""How far a model lies beyond a limit that is set from the baseline's value."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from riskzoo_assessment.statistics.across_groups import with_worst_group
from riskzoo_assessment.statistics.differences import TOO_FEW_DIFFER, combined
from riskzoo_assessment.statistics.estimates import Estimate
from riskzoo_assessment.statistics.intervals import Interval, critical_value
from riskzoo_assessment.statistics.measures import Measure, effective_size
from riskzoo_assessment.statistics.sample import Sample
from riskzoo_assessment.statistics.tabulation import difference_in


def beyond_margin(
    measure: Measure, own: list[Estimate], bases: list[Estimate], share: float
) -> list[Estimate]:
    """Estimate ``own - (base + share * abs(base))``, on all rows and then in each group."""
    limits, found = [], []
    for one, base in zip(own, bases, strict=True):
        growth = share * float(np.sign(base.value))
        limits.append(_scaled(base, 1 + growth))
        # Scaling makes every row differ, so how alike the models are is judged before it.
        if (alike := _difference_if_alike(measure, one, base)) is None:
            found.append(difference_in(measure, one, limits[-1]))
        elif growth:
            margin = _scaled(base, growth)
            found.append(Estimate(alike.value - margin.value, partial(combined, alike, margin)))
        else:
            found.append(alike)
    return with_worst_group(found, own, limits)


def beyond_own_margin(own: list[Estimate], share: float) -> list[Estimate]:
    """Do the same for a model that is its own baseline, which leaves nothing to chance."""

    def exactly(value: float) -> Estimate:
        return Estimate(value, lambda _: (value, value))

    return [exactly(-share * abs(one.value)) if math.isfinite(one.value) else one for one in own]


def _difference_if_alike(measure: Measure, a: Estimate, b: Estimate) -> Estimate | None:
    """Bound ``a - b`` for models that agree on every row, or on all but a few.

    A kind of row on which they differ goes unseen with a chance of ``significance`` if its share
    is ``-log(significance) / n``. Such rows are taken to differ as much as two unrelated rows do,
    or as much as any that was seen.
    """
    # Losses of two values have an interval that counts the rows which differ.
    if not (a.influence and b.influence) or a.influence.sample.support is not None:
        return None
    sample, terms = a.influence.sample, a.influence.terms()
    changes = terms - b.influence.terms()
    if changes.any() and difference_in(measure, a, b).reason != TOO_FEW_DIFFER:
        return None
    unrelated = np.ptp(terms) if a.influence.stepwise else math.sqrt(2) * terms.std()
    if not (largest := float(max(unrelated, np.ptp(changes)))) > 0:
        return None
    value, spread, units = a.value - b.value, sample.spread(changes), sample.size
    if sample.clusters is not None:
        units = effective_size(np.bincount(sample.clusters, sample.weights).astype(float))

    def interval(significance: float) -> Interval:
        seen = critical_value(significance, spread.freedom) * spread.error
        half_width = seen - math.log(significance) * largest / units
        return value - half_width, value + half_width

    return Estimate(value, interval)


def _scaled(estimate: Estimate, factor: float) -> Estimate:
    """Return the estimate of a multiple of the same value."""
    influence, interval = estimate.influence, estimate.interval

    def times(ends: Interval) -> Interval:
        low, high = sorted(factor * end for end in ends)
        return low, high

    if influence is not None:
        old, terms = influence.sample, influence.terms
        sample = Sample(
            factor * old.values, old.clusters, light_tailed=old.light_tailed, weights=old.weights
        )
        influence = replace(influence, sample=sample, terms=lambda: factor * terms())
    return replace(
        estimate,
        value=factor * estimate.value,
        interval=interval and (lambda significance: times(interval(significance))),
        influence=influence,
        limits=times(estimate.limits),
    )
