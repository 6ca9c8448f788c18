"""Metrics that are about one class, the positive one, against all the others."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskzoo_assessment.statistics.measures import Floats
from riskzoo_core import Predictions

_Flags = NDArray[np.bool_]


class AboutOneClass:
    """Without a positive class, such a metric is the mean over the classes for which it is defined.

    A subclass gives the value, the influence and the importance for one class.
    """

    def __init__(self, positive: str | None = None) -> None:
        self.positive = positive

    def value_for(self, rows: Predictions, label: int) -> float:
        raise NotImplementedError

    def influence_for(self, rows: Predictions, label: int) -> Floats:
        raise NotImplementedError

    def importance_for(self, rows: Predictions, label: int) -> Floats:
        raise NotImplementedError

    def __call__(self, rows: Predictions) -> float:
        return float(self._mean(self.value_for, rows))

    def influence(self, rows: Predictions) -> Floats:
        return np.asarray(self._mean(self.influence_for, rows))

    def importance(self, rows: Predictions) -> Floats:
        return np.asarray(self._mean(self.importance_for, rows))

    def _mean(self, of_class: Callable[[Predictions, int], Any], rows: Predictions) -> Any:
        labels: Sequence[int] = range(len(rows.classes))
        total, count = 0.0, 0
        for label in labels if rows.positive is None else [rows.positive]:
            if not np.isnan(found := of_class(rows, label)).any():
                total, count = total + found, count + 1
        return total / count if count else math.nan


class _Share(AboutOneClass):
    """The share of some rows for which something holds."""

    traits = frozenset({"classification", "positive_class", "higher_is_better", "bounded"})

    def holds_among(self, actual: _Flags, predicted: _Flags) -> tuple[_Flags, _Flags]:
        raise NotImplementedError

    def value_for(self, rows: Predictions, label: int) -> float:
        holds, among = self.holds_among(rows.targets == label, rows.predictions == label)
        return float(rows.weights[holds & among].sum() / rows.weights[among].sum())

    def importance_for(self, rows: Predictions, label: int) -> Floats:
        among = self.holds_among(rows.targets == label, rows.predictions == label)[1]
        return np.asarray(among / np.average(among, weights=rows.weights))

    def influence_for(self, rows: Predictions, label: int) -> Floats:
        holds = self.holds_among(rows.targets == label, rows.predictions == label)[0]
        return self.importance_for(rows, label) * (holds - self.value_for(rows, label))


class Recall(_Share):
    """The share of positive rows that were predicted positive; also called sensitivity.

    Args:
        positive: The class. By default the second of two, or else the mean over all classes.
    """

    description = "recall"

    def holds_among(self, actual: _Flags, predicted: _Flags) -> tuple[_Flags, _Flags]:
        return predicted, actual


class Precision(_Share):
    """The share of rows predicted positive that are positive.

    Args:
        positive: The class. By default the second of two, or else the mean over all classes.
    """

    description = "precision"

    def holds_among(self, actual: _Flags, predicted: _Flags) -> tuple[_Flags, _Flags]:
        return actual, predicted


class FalsePositiveRate(_Share):
    """The share of negative rows that were predicted positive; 1 minus the specificity.

    Args:
        positive: The class. By default the second of two, or else the mean over all classes.
    """

    traits = _Share.traits - {"higher_is_better"}
    description = "false positive rate"

    def holds_among(self, actual: _Flags, predicted: _Flags) -> tuple[_Flags, _Flags]:
        return predicted, ~actual
