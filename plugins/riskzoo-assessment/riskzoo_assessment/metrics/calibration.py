"""Whether predicted probabilities and totals can be taken at face value."""

import math

import numpy as np

from riskzoo_assessment.statistics.measures import Codes, Floats
from riskzoo_core import Predictions, RiskzooError


class Brier:
    """The mean squared error of the probabilities.

    With two classes it lies between 0 and 1. With more it is summed over them, and can reach 2.
    """

    traits = frozenset({"classification", "needs_probabilities", "bounded"})
    description = "Brier score"

    def __call__(self, rows: Predictions) -> float:
        return float(np.average(_squared_errors(rows), weights=rows.weights))

    def influence(self, rows: Predictions) -> Floats:
        return _squared_errors(rows) - self(rows)

    def maximum(self, rows: Predictions) -> float:
        return 1.0 if len(rows.classes) == 2 else 2.0


class CalibrationError:
    """How far the predicted probabilities are, on average, from the shares that came true.

    This is the expected calibration error. With more than two classes and no positive one, it is
    that of the most probable class of each row.

    Args:
        bins: The number of equally wide ranges of probability that rows are pooled in.
    """

    traits = Brier.traits
    description = "calibration error"

    def __init__(self, bins: int = 10) -> None:
        if not 1 <= bins <= 1000:
            raise ValueError(f"bins must be between 1 and 1000, not {bins}")
        self.bins = bins

    def __call__(self, rows: Predictions) -> float:
        bins, errors = self._errors(rows)
        return float(np.abs(np.bincount(bins, rows.weights * errors)).sum() / rows.weights.sum())

    def influence(self, rows: Predictions) -> Floats:
        bins, errors = self._errors(rows)
        signs = np.where(np.bincount(bins, rows.weights * errors) < 0, -1, 1)
        return np.asarray(signs[bins] * errors - self(rows))

    def noise_floor(self, rows: Predictions) -> float:
        """Return the value that chance alone gives perfectly calibrated probabilities."""
        bins, errors = self._errors(rows)
        deviations = np.sqrt(np.bincount(bins, (rows.weights * errors) ** 2))
        return math.sqrt(2 / math.pi) * float(deviations.sum() / rows.weights.sum())

    def _errors(self, rows: Predictions) -> tuple[Codes, Floats]:
        predicted, actual = forecasts(rows)
        edges = np.linspace(0, 1, self.bins + 1)[1:-1]
        return np.searchsorted(edges, predicted), actual - predicted


class Bias:
    """The predicted total over the actual total; 1 is best.

    For classes, it is the sum of the positive class's probabilities, or else the number of rows
    predicted positive, over the number that are positive.

    Args:
        positive: The class. By default the second of two.
    """

    traits = frozenset({"positive_class", "ratio"})
    description = "ratio of the predicted to the actual total"
    ideal = 1.0

    def __init__(self, positive: str | None = None) -> None:
        self.positive = positive

    def __call__(self, rows: Predictions) -> float:
        predicted, actual = _amounts(rows)
        return float(np.sum(rows.weights * predicted) / np.sum(rows.weights * actual))

    def influence(self, rows: Predictions) -> Floats:
        predicted, actual = _amounts(rows)
        mean = float(np.average(actual, weights=rows.weights))
        return (predicted - self(rows) * actual) / mean


def forecasts(rows: Predictions) -> tuple[Floats, Floats]:
    """Return the probability of the positive class, or else of the likeliest, and 1 if true."""
    assert rows.probabilities is not None
    labels = rows.probabilities.argmax(1) if rows.positive is None else rows.positive
    predicted = rows.probabilities[np.arange(len(rows.targets)), labels]
    return predicted, np.asarray(rows.targets == labels, np.float64)


def _squared_errors(rows: Predictions) -> Floats:
    assert rows.probabilities is not None
    errors = rows.probabilities.copy()
    errors[np.arange(len(errors)), rows.targets] -= 1
    return np.asarray(np.einsum("ij,ij->i", errors, errors) / (2 if len(rows.classes) == 2 else 1))


def _amounts(rows: Predictions) -> tuple[Floats, Floats]:
    if not rows.classes:
        return rows.predictions, rows.targets
    if rows.positive is None:
        raise RiskzooError(
            f"bias needs one of the {len(rows.classes)} classes, as in "
            f"bias:positive={rows.classes[0]}."
        )
    if rows.probabilities is not None:
        return forecasts(rows)
    return 1.0 * (rows.predictions == rows.positive), 1.0 * (rows.targets == rows.positive)
