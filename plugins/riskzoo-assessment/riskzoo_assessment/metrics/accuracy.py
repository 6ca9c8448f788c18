"""Shares of the rows whose class was predicted rightly."""

import numpy as np

from riskzoo_assessment.metrics.one_class import Recall
from riskzoo_assessment.statistics.measures import Floats
from riskzoo_core import Predictions


class Accuracy:
    """The share of rows whose class was predicted rightly."""

    traits = frozenset({"classification", "ignores_classes", "higher_is_better", "bounded"})
    description = "accuracy"

    def __call__(self, rows: Predictions) -> float:
        return float(np.average(rows.targets == rows.predictions, weights=rows.weights))

    def influence(self, rows: Predictions) -> Floats:
        return np.asarray((rows.targets == rows.predictions) - self(rows))


class WorstGroupAccuracy(Accuracy):
    """The accuracy of the group in which it is lowest.

    Args:
        separate: Take each group column by itself, and not their intersections.
    """

    traits = Accuracy.traits | {"worst_group"}
    description = "worst-group accuracy"

    def __init__(self, separate: bool = False) -> None:
        self.separate = separate


class BalancedAccuracy(Recall):
    """The accuracy if every class were equally common: the mean of the classes' recalls.

    A class that no row belongs to is left out.
    """

    traits = frozenset({"classification", "higher_is_better", "bounded"})
    description = "balanced accuracy"

    def __init__(self) -> None:
        super().__init__()

    def _by_class(self, rows: Predictions) -> tuple[Floats, Floats]:
        return super()._by_class(rows._replace(positive=None))
