"""Whether groups differ by more than chance: a permutation test, exact under any tail."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.statistics.estimates import FEWEST_ROWS, estimate
from riskzoo_assessment.statistics.intervals import critical_value
from riskzoo_assessment.statistics.measures import Codes, Floats
from riskzoo_assessment.statistics.risks import RiskMeasure
from riskzoo_assessment.statistics.sample import Sample
from riskzoo_functionals import intersect, members, numbered

_EXCEEDANCES = 5
_MOST_SHUFFLES = 5000
_ENOUGH_UNITS, _ENOUGH_IN_GROUP = 20_000, 200


def groups_differ(risk: RiskMeasure, outcomes: Outcomes, significance: float) -> bool:
    """Test whether some group's value stands out more than when the labels are shuffled.

    The rows that share a cluster and a group move together. Groups too small for an interval are
    left out of the statistic. Columns that are taken separately share the significance level.
    """
    if outcomes.separate_groups and len(outcomes.groups) > 1:
        each = (replace(outcomes, groups=dict([column])) for column in outcomes.groups.items())
        return any(groups_differ(risk, one, significance / len(outcomes.groups)) for one in each)
    groups = intersect(outcomes.groups)[0]
    rows = np.flatnonzero(np.bincount(groups)[groups] >= outcomes.min_group_size)
    groups, sample = groups[rows], Sample(risk.losses(outcomes)[rows])
    with np.errstate(all="ignore"):
        influence = estimate(risk, sample).influence
    terms = influence.terms() if influence else sample.values
    if not np.isfinite(terms).all():
        return False
    # Unclipped, one outlier would hide every real difference.
    clipped = min(2 * int(groups.max() + 1), len(terms) // 50)
    terms = terms.clip(*np.sort(terms)[[clipped, -1 - clipped]])
    terms = (terms - terms.mean()) / (np.ptp(terms) or 1)
    units = np.arange(len(terms))
    if outcomes.clusters is not None:
        units = numbered(numbered(outcomes.clusters[rows]) * (groups.max() + 1) + groups)
    totals, sizes = (np.bincount(units, each).astype(float) for each in (terms, None))
    labels = np.empty(len(totals), np.int64)
    labels[units] = groups
    judged = np.bincount(labels) >= FEWEST_ROWS
    if np.count_nonzero(judged) < 2 or not totals.any():
        return False
    # Sorted, so that the order of the rows does not matter.
    order = np.lexsort((sizes, totals))
    totals, sizes, labels = _pooled(totals[order], sizes[order], labels[order], judged)
    columns = [totals, sizes, totals**2, totals * sizes, sizes**2]
    usual = np.sum(totals**2) / sizes.sum()

    def statistic(labels: Codes) -> float:
        """The largest squared t of one group against the others.

        A group's variance is its own or the pooled one, whichever is larger: unequal variances are
        no gap, and a group that lacks the tail is no more certain for that.
        """
        total, size, squares, products, size_squares = (
            np.bincount(labels, column)[judged] for column in columns
        )
        means = total / size
        own = (squares - 2 * means * products + means**2 * size_squares) / size
        precision = size / np.maximum(own, usual)
        shares = precision / precision.sum()
        return float((precision * (means - shares @ means) ** 2 / (1 - shares)).max())

    observed, rng, exceeded = statistic(labels) * (1 - 1e-9), np.random.default_rng(0), 1
    # Shuffling evens out the groups' variances, which can put the bar below the normal one.
    if observed < critical_value(significance / 2) ** 2:
        return False
    labels = np.sort(labels)
    for _ in range(min(math.ceil(_EXCEEDANCES / significance), _MOST_SHUFFLES)):
        rng.shuffle(labels)
        exceeded += statistic(labels) >= observed
        if exceeded >= _EXCEEDANCES:
            return False
    return True


def _pooled(
    totals: Floats, sizes: Floats, labels: Codes, judged: NDArray[np.bool_]
) -> tuple[Floats, Floats, Codes]:
    """Merge each group's units at random into blocks, where fewer would test the groups as well."""
    counts = np.bincount(labels)
    length = min(len(labels) // _ENOUGH_UNITS, counts[judged].min() // _ENOUGH_IN_GROUP)
    if length < 2:
        return totals, sizes, labels
    rng, blocks = np.random.default_rng(0), np.empty_like(labels)
    numbers = np.maximum(counts // length, 1)
    for units, first, number in zip(
        members(labels), numbers.cumsum() - numbers, numbers, strict=True
    ):
        blocks[units] = first + rng.permutation(len(units)) % number
    totals, sizes = (np.bincount(blocks, each).astype(float) for each in (totals, sizes))
    return totals, sizes, np.arange(len(counts)).repeat(numbers)
