"""The area under the ROC curve."""

import numpy as np

from riskzoo_assessment.metrics.one_class import AboutOneClass
from riskzoo_assessment.statistics.measures import Floats
from riskzoo_core import Predictions


class AUC(AboutOneClass):
    """The chance that a positive row gets a higher probability than a negative one.

    This is the area under the ROC curve. A tie counts as half. Its influence gives the standard
    error of DeLong, DeLong and Clarke-Pearson (1988).

    Args:
        positive: The class. By default the second of two, or else the mean over all classes.
    """

    traits = frozenset(
        {"classification", "positive_class", "needs_probabilities", "higher_is_better", "bounded"}
    )
    description = "AUC"

    def value_for(self, rows: Predictions, label: int) -> float:
        weights = rows.weights * (rows.targets == label)
        return float(np.sum(weights * _placements(rows, label)) / weights.sum())

    def importance_for(self, rows: Predictions, label: int) -> Floats:
        actual = rows.targets == label
        share = np.average(actual, weights=rows.weights)
        return np.asarray((actual / share + ~actual / (1 - share)) / 2)

    def influence_for(self, rows: Predictions, label: int) -> Floats:
        placements, importance = _placements(rows, label), self.importance_for(rows, label)
        value = np.average(placements, weights=rows.weights * importance)
        return np.asarray(2 * importance * (placements - value))


def _placements(rows: Predictions, label: int) -> Floats:
    """Return, for each row, the share of the other side that it is ranked rightly against."""
    assert rows.probabilities is not None
    actual, scores = rows.targets == label, rows.probabilities[:, label].copy()
    # Large logits all round to a probability of 1, and the other classes still tell them apart.
    sure = scores > 1 - 1e-9
    rest = np.delete(rows.probabilities[sure], label, 1).sum(1)
    scores[sure] = 1 - np.log(rest.clip(1e-320, 1))
    ranks = np.unique(scores, return_inverse=True)[1]

    def share_below(weights: Floats) -> Floats:
        tied = np.bincount(ranks, weights)
        total = tied.cumsum()
        return np.asarray((total - tied / 2) / total[-1])[ranks]

    negatives, positives = share_below(rows.weights * ~actual), share_below(rows.weights * actual)
    return np.where(actual, negatives, 1 - positives)
