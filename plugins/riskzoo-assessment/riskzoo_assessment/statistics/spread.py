"""The error of a mean of terms, one a row, and the interval that follows from it."""

import math
from dataclasses import dataclass

import numpy as np

from riskzoo_assessment.statistics.intervals import Interval, critical_value
from riskzoo_assessment.statistics.measures import Codes, Floats
from riskzoo_assessment.statistics.tails import Tail

SKEW_RATE = 0.7
"""How fast the long side of an interval grows with a small skew."""


@dataclass(frozen=True)
class Spread:
    """The standard error of a mean.

    Attributes:
        skew: Of the mean, between -1 and 1.
        freedom: The degrees of freedom of the error.
        inflation: How many times larger the error is than if the rows were independent and of
            equal weight.
    """

    error: float
    skew: float
    freedom: float
    inflation: float = 1.0

    @classmethod
    def of(
        cls,
        terms: Floats,
        clusters: Codes | None = None,
        allows_for_skew: bool = True,
        weights: Floats | None = None,
    ) -> "Spread":
        """Measure the mean of ``terms``, by the jackknife that leaves out a row or a cluster.

        Args:
            allows_for_skew: The interval will come from :meth:`around`.
            weights: With a mean of 1.
        """
        n = len(terms)
        if weights is None:
            terms = terms - terms.mean()
            rows, weights = cls._of_deletions(terms, n - 1), np.ones(n)
        else:
            terms = terms - np.average(terms, weights=weights) if np.ptp(terms) else 0 * terms
            rows, terms = cls._of_weighted(terms, weights), terms * weights
        if clusters is None:
            return rows
        sizes, squares, totals = (
            np.bincount(clusters, x).astype(float) for x in (weights, weights**2, terms)
        )
        if len(sizes) < 2 or not rows.error > 0:
            return cls(0.0 if rows.error == 0 else math.nan, 0.0, len(sizes) - 1)
        error = cls._of_deletions(totals / (n - sizes), 1).error
        # Each total's variance, if any two rows of a cluster have the same correlation.
        excess = np.sum((totals / rows.error) ** 2) / (n * (n - 1)) - 1
        pairs = sizes * sizes - squares
        correlation = np.clip(squares.sum() * excess / max(pairs.sum(), 1), 0, 1)
        variances = squares + correlation * pairs
        # The largest clusters alone would give a skew that is all chance.
        skew = cls._of_deletions(totals / np.sqrt(variances), 1).skew
        skew *= np.mean(variances**1.5) / np.mean(variances) ** 1.5
        freedom = _cluster_freedom(sizes, variances)
        if allows_for_skew:
            # The allowance does part of the job, so go halfway to the figure for independent rows.
            freedom = math.sqrt(freedom * _cluster_freedom(sizes, squares))
        inflation = rows.inflation * error / rows.error
        return cls(error, float(np.clip(skew, -1, 1)), freedom, inflation)

    @classmethod
    def _of_weighted(cls, terms: Floats, weights: Floats) -> "Spread":
        """Measure the weighted mean, which is 0, of independent terms.

        A sample in which the heavy rows happen to be ordinary ones understates the skew. So the
        skew grows as the weights get less even, and goes at least halfway to that of weights which
        are unrelated to the terms. Simulation set both: see docs/reference/intervals.md.
        """
        n, squares = len(terms), weights * weights
        rows = cls._of_deletions(weights * terms / (n - weights), 1)
        if not rows.error > 0:
            return rows
        deviation = math.sqrt(np.mean(weights * terms * terms))
        standard = terms / deviation
        unrelated = np.mean(weights * standard * standard * standard)
        unrelated *= np.sum(squares * weights) / np.sum(squares) ** 1.5
        skews = rows.skew * (1.5 - 0.5 / squares.mean()), (rows.skew + unrelated) / 2
        skew = float(np.clip(max(skews) if unrelated > 0 else min(skews), -1, 1))
        inflation = rows.error * math.sqrt(n - 1) / deviation
        return cls(rows.error, skew, _cluster_freedom(weights, squares), inflation)

    @classmethod
    def _of_deletions(cls, changes: Floats, divisor: float) -> "Spread":
        """Leaving out a unit moves the mean by its entry of ``changes`` over ``divisor``."""
        units, largest = len(changes), max(changes.max(), -changes.min())
        if not largest > 0 or units < 2:
            return cls(0.0 if largest == 0 else math.nan, 0.0, units - 1)
        changes = changes / largest
        squares = changes * changes
        total = float(squares.sum())
        error = float(largest) * math.sqrt(total * (units - 1) / units) / divisor
        # Not by @, which wakes BLAS threads that then compete with torch's.
        return cls(error, float(np.einsum("i,i", squares, changes)) / total**1.5, units - 1)

    def around(
        self,
        value: float,
        significance: float,
        *,
        linear: bool,
        tail: Tail,
        limit: float | None = None,
    ) -> Interval:
        """Give Student's interval, moved towards the long tail.

        A sample that lacks the rare large losses has both a low value and a small error. The terms
        linear in the skew are Johnson's (1978) correction for that. The others matter only where a
        few rows dominate, and simulation set them: see docs/reference/intervals.md.

        Args:
            linear: Influence grows no faster than the loss. Where it does, as for a variance, an
                unseen row can matter far more than any that was seen.
            tail: Of the terms.
            limit: Where the losses end on their short side. None for a difference whose skew may
                have either sign by chance, so that neither side may shrink.
        """
        t, skew = critical_value(significance, self.freedom), abs(self.skew)
        growth, most = (4, 3) if linear else (14, 10)
        long = t * self.error * min(math.exp(SKEW_RATE * skew + growth * skew**3), most)
        short = t * self.error * (1 + 2 * skew**2 if limit is None else 1 - 0.6 * skew * (1 - skew))
        inflation, side = max(self.inflation, 1), -1 if self.skew < 0 else 1
        added = [x * inflation * t / 1.96 for x in tail.allowances(self.error / inflation)]
        short, long = map(math.hypot, (short, long), added[::side])
        if limit is not None and (value - limit) * self.skew > 0 and math.isfinite(short):
            # The more the skew, the more the short step is taken on a logarithmic scale.
            room = abs(value - limit) / min(2 * skew, 1)
            short = -room * math.expm1(-short / room)
        down, up = (short, long)[::side]
        return value - down, value + up


def _cluster_freedom(sizes: Floats, variances: Floats) -> float:
    """Return Bell and McCaffrey's degrees of freedom, which fall as a few clusters dominate.

    They are ``trace(C)**2 / trace(C @ C)`` for the covariance ``C`` of the jackknife's changes,
    given the clusters' sizes and their totals' variances.
    Here ``C = diag(d) + outer(p, q) + outer(q, p)``.
    """
    shares = sizes / sizes.sum()
    d, p = variances / (1 - shares) ** 2, shares / (1 - shares)
    q = (variances.sum() * shares / 2 - variances) / (1 - shares)
    dd, dpq, pq, pp, qq = (float(np.sum(x)) for x in (d * d, d * p * q, p * q, p * p, q * q))
    return max(float(d.sum() + 2 * pq) ** 2 / (dd + 4 * dpq + 2 * pq**2 + 2 * pp * qq), 1)
