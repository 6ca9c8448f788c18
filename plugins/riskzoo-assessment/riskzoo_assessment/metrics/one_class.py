"""Shares that are about one class, the positive one, against all the others."""

import math

import numpy as np
from numpy.typing import NDArray

from riskzoo_assessment.statistics.measures import Codes, Floats
from riskzoo_core import Predictions


class _Share:
    """The share of some rows that are hits, taken for all classes in one pass over the rows.

    Without a positive class, it is the mean over the classes for which it is defined.
    """

    traits = frozenset({"classification", "positive_class", "higher_is_better", "bounded"})

    def __init__(self, positive: str | None = None) -> None:
        self.positive = positive

    def __call__(self, rows: Predictions) -> float:
        shares, factors = self._by_class(rows)
        return float(shares[factors > 0].mean()) if factors.any() else math.nan

    def importance(self, rows: Predictions) -> Floats:
        return self._for_rows(self._by_class(rows)[1], rows)

    def influence(self, rows: Predictions) -> Floats:
        shares, factors = self._by_class(rows)
        hits = self._hits(rows) * factors[rows.predictions]
        return np.asarray(hits - self._for_rows(factors * shares, rows))

    def _by_class(self, rows: Predictions) -> tuple[Floats, Floats]:
        """Return each class's share, and how many times a row counts through that class."""
        totals = self._totals(rows)
        counted = totals > 0
        if rows.positive is not None:
            counted &= np.arange(len(totals)) == rows.positive
        hits = np.bincount(rows.predictions, rows.weights * self._hits(rows), len(totals))
        totals = np.where(counted, totals, np.inf)
        return hits / totals, rows.weights.sum() / totals / max(np.count_nonzero(counted), 1)

    def _hits(self, rows: Predictions) -> NDArray[np.bool_]:
        """Mark the rows that are in the numerator of the class that was predicted for them."""
        return np.asarray(rows.targets == rows.predictions)

    def _labels(self, rows: Predictions) -> Codes:
        """Return the labels that decide which classes' denominators a row is in."""
        return rows.targets

    def _totals(self, rows: Predictions) -> Floats:
        """Return each class's denominator."""
        totals = np.bincount(self._labels(rows), rows.weights, len(rows.classes))
        return np.asarray(totals, np.float64)

    def _for_rows(self, by_class: Floats, rows: Predictions) -> Floats:
        """Add up, for each row, the entries of the classes whose denominators it is in."""
        return by_class[self._labels(rows)]


class Recall(_Share):
    """The share of positive rows that were predicted positive; also called sensitivity.

    Args:
        positive: The class. By default the second of two, or else the mean over all classes.
    """

    description = "recall"


class Precision(_Share):
    """The share of rows predicted positive that are positive.

    Args:
        positive: The class. By default the second of two, or else the mean over all classes.
    """

    description = "precision"

    def _labels(self, rows: Predictions) -> Codes:
        return rows.predictions


class FalsePositiveRate(_Share):
    """The share of negative rows that were predicted positive; 1 minus the specificity.

    Args:
        positive: The class. By default the second of two, or else the mean over all classes.
    """

    traits = _Share.traits - {"higher_is_better"}
    description = "false positive rate"

    def _hits(self, rows: Predictions) -> NDArray[np.bool_]:
        return ~super()._hits(rows)

    def _totals(self, rows: Predictions) -> Floats:
        own = super()._totals(rows)
        return np.asarray(own.sum() - own)

    def _for_rows(self, by_class: Floats, rows: Predictions) -> Floats:
        return np.asarray(by_class.sum() - by_class[rows.targets])
