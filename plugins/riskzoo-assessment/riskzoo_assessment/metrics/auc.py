"""The area under the ROC curve."""

import math

import numpy as np

from riskzoo_assessment.statistics.measures import Floats
from riskzoo_core import Predictions


class AUC:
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

    def __init__(self, positive: str | None = None) -> None:
        self.positive = positive

    def __call__(self, rows: Predictions) -> float:
        areas = [_area(rows, label)[0] for label in _classes(rows)]
        return float(np.mean(areas)) if areas else math.nan

    def importance(self, rows: Predictions) -> Floats:
        labels = _classes(rows)
        shares = np.bincount(rows.targets, rows.weights)[labels] / rows.weights.sum()
        by_class = np.full(len(rows.classes), np.sum(1 / (1 - shares)))
        by_class[labels] += 1 / shares - 1 / (1 - shares)
        return np.asarray(by_class[rows.targets] / (2 * len(labels)))

    def influence(self, rows: Predictions) -> Floats:
        labels = _classes(rows)
        return np.asarray(sum(_area(rows, label)[1] for label in labels) / len(labels))


def _classes(rows: Predictions) -> list[int]:
    """List the classes to average over. Each needs rows of its own, and rows of another."""
    present: list[int] = np.flatnonzero(np.bincount(rows.targets)).tolist()
    return [label for label in present if len(present) > 1 and rows.positive in (None, label)]


def _area(rows: Predictions, label: int) -> tuple[float, Floats]:
    """Return one class's AUC, and each row's influence on it."""
    assert rows.probabilities is not None
    actual, scores = np.flatnonzero(rows.targets == label), rows.probabilities[:, label].copy()
    # Large logits all round to a probability of 1, and the other classes still tell them apart.
    if (sure := scores > 1 - 1e-9).any():
        rest = np.delete(rows.probabilities[sure], label, 1).sum(1)
        scores[sure] = 1 - np.log(rest.clip(1e-320, 1))
    ranks = np.unique(scores, return_inverse=True)[1]
    others = rows.weights.copy()
    others[actual] = 0
    negatives = np.bincount(ranks, others)
    positives = np.bincount(ranks[actual], rows.weights[actual], len(negatives))
    # At each rank, the share of the other side that a row is ordered rightly against.
    beaten = (negatives.cumsum() - negatives / 2) / negatives.sum()
    ahead = 1 - (positives.cumsum() - positives / 2) / positives.sum()
    area, total = float(np.sum(positives * beaten) / positives.sum()), rows.weights.sum()
    influence = ((ahead - area) * (total / negatives.sum()))[ranks]
    influence[actual] = (beaten[ranks[actual]] - area) * (total / positives.sum())
    return area, influence
