"""Proposing segments on some rows, and keeping those that the other rows confirm."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.segments.binning import binned
from riskzoo_assessment.segments.conditions import Condition, condition
from riskzoo_assessment.segments.confirmation import clipped, divide, stands_out
from riskzoo_assessment.segments.giveaways import Giveaways
from riskzoo_assessment.segments.search import Mask, Search
from riskzoo_assessment.statistics.measures import Floats
from riskzoo_functionals import numbered

_FEWEST_ROWS = 15
_MOST_SEARCHED, _MOST_CUTS, _WIDE = 100_000, 64, 60
_LEAST_SHARE = 0.005
_MOST_SHARE_FOR_INTERVAL = 0.04
_SAME_OVERLAP, _WITHIN = 0.5, 0.7


@dataclass(frozen=True, eq=False)
class Segment:
    """The rows of the whole table that meet a few conditions."""

    conditions: Sequence[Condition]
    rows: Mask


class Finder:
    """Finds where some terms, one a row, are high.

    Args:
        models: Their own columns are left out of the ``features``.
        wanted: The rows that a segment should have among those that confirm it, where that still
            allows small segments.
    """

    def __init__(self, features: pd.DataFrame, models: Sequence[Outcomes], wanted: int) -> None:
        n, clusters, weights = len(features), models[0].clusters, models[0].weights
        self.clusters = None if clusters is None else numbered(clusters)
        self.weights = np.ones(n) if weights is None else weights / weights.mean()
        # A wide table is searched on fewer rows and at fewer cuts, which bounds time and memory.
        effort = min(_WIDE / max(features.shape[1], 1), 1)
        cuts = max(int(_MOST_CUTS * math.sqrt(effort)), 8)
        self.searched, self.confirming = divide(n, self.clusters, int(_MOST_SEARCHED * effort))
        self.search, size = None, len(self.searched)
        if min(size, len(self.confirming)) < 2 * _FEWEST_ROWS:
            return
        enough = min(wanted * size / len(self.confirming), _MOST_SHARE_FOR_INTERVAL * size)
        fewest = int(max(_FEWEST_ROWS, _LEAST_SHARE * size, enough))
        giveaways, names = Giveaways(models, self.searched), features.columns
        columns = (
            binned(features[n], self.searched, cuts) for n in names.drop_duplicates(keep=False)
        )
        usable = giveaways.removed_from(filter(None, columns))
        if usable:
            counted = None if weights is None else self.weights[self.searched]
            self.search = Search(usable, counted, fewest)

    def proposed(self, terms: Floats, guide: Floats | None = None) -> list[Segment]:
        """Search, with no look at which of the confirming rows have high terms."""
        if self.search is None or not np.isfinite(terms).all():
            return []
        terms, found = _standardised(terms)[self.searched], []
        guide = None if guide is None else _standardised(guide)[self.searched]
        for rule in dict.fromkeys(self.search.rules(terms, guide, self._inflation(terms))):
            choices = sorted(rule, key=lambda choice: choice.column)
            conditions = [condition(self.search.columns[c.column], c.bins) for c in choices]
            found.append(Segment(conditions, np.logical_and.reduce([c.rows for c in conditions])))
        return found

    def confirmed(
        self,
        segments: Sequence[Segment],
        terms: Floats,
        significance: float,
        badness: Callable[[Segment], float | None],
    ) -> list[Segment]:
        """Keep the segments that stand out, and not just by their overlap with earlier ones.

        They come worst first. Of two that are mostly the same rows only one is kept, and none
        that lies within a worse one.

        Args:
            badness: Ranks a segment, or rejects it with None.
        """
        rows = self.confirming
        terms, weights = _standardised(terms)[rows], self.weights[rows]
        clusters = None if self.clusters is None else self.clusters[rows]
        together = np.zeros(len(rows), np.int64)
        strata, means, ranks = together, dict[Segment, float](), dict[Segment, float]()
        for segment in segments:
            inside = segment.rows[rows]
            tests = (together, strata) if means else (together,)
            if (
                all(
                    stands_out(terms, inside, each, weights, clusters, significance)
                    for each in tests
                )
                and (rank := badness(segment)) is not None
            ):
                ranks[segment] = rank
                means[segment] = np.average(terms[inside], weights=weights[inside])
                strata = 2 * strata + inside
        kept: list[Segment] = []
        for segment in sorted(means, key=lambda segment: -means[segment]):
            if all(_overlap(segment.rows, other.rows) < _SAME_OVERLAP for other in kept):
                kept.append(segment)
        kept.sort(key=lambda segment: -ranks[segment])
        return [
            segment
            for place, segment in enumerate(kept)
            if all(worse.rows[segment.rows].mean() < _WITHIN for worse in kept[:place])
        ]

    def _inflation(self, terms: Floats) -> float:
        if self.clusters is None:
            return 1.0
        centred = (terms - terms.mean()) * self.weights[self.searched]
        totals = np.bincount(self.clusters[self.searched], centred)
        return max(float(np.sum(totals**2) / (np.sum(centred**2) or 1)), 1)


def _standardised(terms: Floats) -> Floats:
    """The scale is 1, so that squares neither overflow nor vanish."""
    terms = clipped(terms)
    return np.asarray((terms - terms.min()) / (np.ptp(terms) or 1))


def _overlap(a: Mask, b: Mask) -> float:
    return float(np.count_nonzero(a & b) / np.count_nonzero(a | b))
