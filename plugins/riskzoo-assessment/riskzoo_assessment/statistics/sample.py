"""One model's losses on some rows, with what every measure needs to know about them."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from riskzoo_assessment.statistics.intervals import WHOLE_LINE, Interval
from riskzoo_assessment.statistics.measures import Codes, Floats, effective_size
from riskzoo_assessment.statistics.spread import Spread
from riskzoo_assessment.statistics.tails import Tail


@dataclass(eq=False)
class Sample:
    """One value a row: a loss, a difference of two losses, or a row's part in a metric.

    Attributes:
        clusters: Numbered from 0 without gaps, or None where rows are independent.
        support: The two values that occur in the whole split, if there are just two.
        limits: The range in which a value can lie.
        light_tailed: The tail is known to be no heavier than exponential.
        weights: Above 0. They are scaled to a mean of 1, and are None if all are equal.
    """

    values: Floats
    clusters: Codes | None = None
    support: Interval | None = None
    limits: Interval = WHOLE_LINE
    light_tailed: bool = False
    weights: Floats | None = None
    _differences: dict["Sample", "Sample"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        given = self.weights
        self.weights = None if given is None or (given == given[:1]).all() else given / given.mean()

    @cached_property
    def ordered(self) -> Floats:
        return np.sort(self.values)

    @cached_property
    def ordered_weights(self) -> Floats | None:
        if self.weights is None:
            return None
        # Tied rows share their weight, so that their order does not matter.
        starts = np.flatnonzero(np.append(True, self.ordered[1:] != self.ordered[:-1]))
        sizes = np.diff(starts, append=len(self.values))
        weights = self.weights[self.values.argsort()]
        return np.asarray((np.add.reduceat(weights, starts) / sizes).repeat(sizes))

    @cached_property
    def size(self) -> float:
        """The number of rows, or of equally weighted rows that they are worth."""
        return len(self.values) if self.weights is None else effective_size(self.weights)

    @cached_property
    def tail(self) -> Tail:
        return Tail() if self.light_tailed else self.tail_of(self.values)

    def tail_of(self, terms: Floats) -> Tail:
        """Fit the tail of one term a row. Extreme rows that are lacking weigh as those seen do."""
        sample = self if terms is self.values else Sample(terms, weights=self.weights)
        tail, weights = Tail.of(sample.ordered), sample.ordered_weights
        if weights is None:
            return tail
        count = math.isqrt(len(terms))
        weight = float((weights[-count:] if tail.upper else weights[:count]).mean())
        return replace(tail, margin=tail.margin * weight)

    def mean(self, terms: Floats) -> float:
        return float(np.average(terms, weights=self.weights))

    def spread(self, terms: Floats, allows_for_skew: bool = True) -> Spread:
        """Measure the error of the mean of one term a row."""
        return Spread.of(terms, self.clusters, allows_for_skew, self.weights)

    def minus(self, other: "Sample") -> "Sample":
        """Return the row-by-row differences, which all measures share."""
        if other not in self._differences:
            changes, light = self.values - other.values, self.light_tailed and other.light_tailed
            self._differences[other] = Sample(
                changes, self.clusters, light_tailed=light, weights=self.weights
            )
        return self._differences[other]

    def independent_rows(self, above: float) -> tuple[float, float]:
        """Return the size of an independent sample that gives the share ``above`` as closely.

        The degrees of freedom of that size come with it.
        """
        n = len(self.values)
        if self.clusters is None and self.weights is None:
            return n, math.inf
        spread = self.spread((self.values > above).astype(float), allows_for_skew=False)
        if not spread.error > 0:
            # No row shows how alike a cluster's rows are, so they count as copies.
            units = np.arange(n) if self.clusters is None else self.clusters
            return effective_size(np.bincount(units, self.weights).astype(float)), spread.freedom
        return min(self.size, n / spread.inflation**2), spread.freedom


def two_values(values: Floats) -> Interval | None:
    """Return the two values that all the values take, as 0/1 losses do."""
    low, high = float(values.min()), float(values.max())
    return (low, high) if low < high and ((values == low) | (values == high)).all() else None


def possible_range(values: Floats, largest: float | None) -> Interval:
    """Values that all have one sign are taken to be of a kind that cannot have the other."""
    high = 0.0 if values.min() < 0 and values.max() <= 0 else math.inf
    return 0.0 if values.min() >= 0 else -math.inf, high if largest is None else min(largest, high)
