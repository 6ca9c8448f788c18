"""One model's scores on some rows, with what every metric needs to know about them."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from riskzoo_assessment.statistics.intervals import WHOLE_LINE, Interval
from riskzoo_assessment.statistics.metrics import Codes, Floats
from riskzoo_assessment.statistics.spread import Spread
from riskzoo_assessment.statistics.tails import Tail


@dataclass(eq=False)
class ScoreSet:
    """Scores, one a row.

    Attributes:
        clusters: Numbered from 0 without gaps, or None where rows are independent.
        support: The two scores that occur in the whole split, if there are just two.
        limits: The range in which a score can lie.
        light_tailed: The tail is known to be no heavier than exponential.
    """

    scores: Floats
    clusters: Codes | None = None
    support: Interval | None = None
    limits: Interval = WHOLE_LINE
    light_tailed: bool = False
    _differences: dict["ScoreSet", "ScoreSet"] = field(default_factory=dict)

    @cached_property
    def ordered(self) -> Floats:
        return np.sort(self.scores)

    @cached_property
    def tail(self) -> Tail:
        return Tail() if self.light_tailed else Tail.of(self.ordered)

    def minus(self, other: "ScoreSet") -> "ScoreSet":
        """Return the row-by-row differences, which all metrics share."""
        if other not in self._differences:
            changes, light = self.scores - other.scores, self.light_tailed and other.light_tailed
            self._differences[other] = ScoreSet(changes, self.clusters, light_tailed=light)
        return self._differences[other]

    def independent_rows(self, above: float) -> tuple[float, float]:
        """Return the size of an independent sample that gives the share ``above`` as closely.

        The degrees of freedom of that size come with it.
        """
        n = len(self.scores)
        if self.clusters is None:
            return n, math.inf
        spread = Spread.of(
            (self.scores > above).astype(float), self.clusters, allows_for_skew=False
        )
        if not spread.error > 0:
            # No row shows how alike a cluster's rows are, so they count as copies.
            return n * n / float(np.sum(np.bincount(self.clusters) ** 2)), spread.freedom
        return n / max(spread.inflation, 1) ** 2, spread.freedom


def two_values(scores: Floats, is_accuracy: bool) -> Interval | None:
    """Return the two values that all the scores take, as 0/1 losses do."""
    low, high = (-1.0, 0.0) if is_accuracy else (float(scores.min()), float(scores.max()))
    return (low, high) if low < high and ((scores == low) | (scores == high)).all() else None


def possible_range(scores: Floats, largest: float | None) -> Interval:
    """Scores that all have one sign are taken to be of a kind that cannot have the other."""
    high = 0.0 if scores.min() < 0 and scores.max() <= 0 else math.inf
    return 0.0 if scores.min() >= 0 else -math.inf, high if largest is None else min(largest, high)
