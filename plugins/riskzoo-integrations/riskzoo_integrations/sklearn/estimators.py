"""Linear regression and classification under any risk."""

import warnings
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from riskzoo_core import Data, Loss, RiskFunctional, RiskzooError, Rows, Split, registry
from riskzoo_functionals import as_predictions, choose_loss, is_mean, number, require_log_link
from riskzoo_integrations.sklearn.direct.choice import solve_directly
from riskzoo_integrations.sklearn.rows import (
    or_own,
    read_classes,
    read_exposure,
    read_groups,
    read_weights,
)
from riskzoo_tables import SparseLinear, dense_columns, from_scipy
from riskzoo_training import Settings, fit

Floats = NDArray[np.float64]
Regressor = TypeVar("Regressor", bound="RiskRegressor")
Classifier = TypeVar("Classifier", bound="RiskClassifier")

_FEATURES = {"dtype": [np.float64, np.float32], "accept_sparse": "csr"}


class _BlankLinear(SparseLinear):
    """A model that starts at zero, and so draws none of the user's random numbers."""

    is_linear = True

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            torch.nn.init.zeros_(parameter)


class _LinearEstimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        risk: RiskFunctional | str = "mean",
        *,
        loss: Loss | str | None = None,
        l2: float = 0.0,
        fit_intercept: bool = True,
        optimizer: str = "auto",
        epochs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.risk = risk
        self.loss = loss
        self.l2 = l2
        self.fit_intercept = fit_intercept
        self.optimizer = optimizer
        self.epochs = epochs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit(
        self,
        X: Any,
        y: NDArray[Any],
        outputs: int,
        sample_weight: Any,
        row_groups: Any,
        exposure: Any = None,
    ) -> tuple[Floats, Floats]:
        """Return the weights and intercepts: a row for each of many classes, and else one."""
        self._check_parameters()
        given = or_own("riskzoo-functionals", "mean", self.risk)
        risk, count = registry.as_risk(given), len(y)
        groups = read_groups(row_groups, count, risk)
        weights, exposure = read_weights(sample_weight, count), read_exposure(exposure, count)
        if self.optimizer == "auto" and is_mean(risk):
            loss = registry.as_loss(choose_loss(self.loss, classification=outputs > 1))
            terms = loss, float(self.l2), self.fit_intercept
            if found := solve_directly(X, y, outputs, *terms, weights, exposure):
                self.diagnostics_ = found.report() | {"l2": self.l2}
                return np.atleast_2d(found.weights), np.atleast_1d(found.intercept)
        inputs, order = _as_rows(X)
        rows = Split(inputs, torch.from_numpy(y), groups, weights=weights, exposure=exposure)
        coefficients, intercepts = self._train(rows, given, X.shape[1], outputs)
        if outputs == 2:
            coefficients, intercepts = np.diff(coefficients, axis=0), np.diff(intercepts)
        return coefficients[:, np.argsort(order)], intercepts

    def _train(
        self, rows: Split, risk: RiskFunctional | str, width: int, outputs: int
    ) -> tuple[Floats, Floats]:
        """Fit as ``riskzoo train`` does, and return weights and an intercept for each output."""
        settings = Settings(
            loss=self.loss,
            # Two logits have the weights -coef / 2 and coef / 2, and so half its squared norm.
            l2=float(self.l2) * (2 if outputs == 2 else 1),
            l2_in_given_units=True,
            epochs=self.epochs and int(self.epochs),
            seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
            device="cpu",
        )
        data = Data({"train": rows}, tuple(map(str, range(outputs))) if outputs > 1 else None)
        skipped = width - dense_columns(rows.inputs).shape[1]
        options = {"bias": self.fit_intercept, "device": "cpu", "dtype": torch.float64}
        model = _BlankLinear(width, outputs, skipped, **options)
        # A constant is an ordinary result of the mean, as under a large penalty.
        plain = is_mean(registry.as_risk(risk))
        optimizer = or_own("riskzoo-optimizers", "auto", self.optimizer)
        run = fit(data, risk, optimizer, model, settings, trusted=plain)
        notes = run.notes[:-1] if run.training.get("collapsed") and plain else run.notes
        self.diagnostics_ = run.training | {"l2": self.l2, "notes": notes}
        for note in notes:
            warnings.warn(note, ConvergenceWarning, stacklevel=4)
        weights, intercepts = run.predictor.scaling.coefficients(model)
        return weights.numpy(), intercepts.numpy()

    def _check_parameters(self) -> None:
        number("l2", self.l2, least=0)
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise RiskzooError(f"fit_intercept must be True or False, not {self.fit_intercept!r}.")
        if self.epochs is not None and not (isinstance(self.epochs, Integral) and self.epochs > 0):
            raise RiskzooError(f"epochs must be a whole number above 0, not {self.epochs!r}.")

    def _scores(self, X: Any) -> Floats:
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, reset=False, **_FEATURES)
        scores: Floats = X @ self.coef_.T + self.intercept_
        return scores


class RiskRegressor(RegressorMixin, _LinearEstimator):  # type: ignore[misc]
    """Linear regression that minimises ``risk(squared errors) + (l2 / 2) * |coef_|^2``.

    With the mean, this is ``Ridge(alpha=n * l2 / 2)``, where ``n`` is the total sample weight.

    Args:
        risk: A spec such as ``cvar:alpha=0.1``, or a risk. Its parameters are in the units of
            the squared error.
        loss: Replaces the squared error: a spec, or a function of outputs and targets as tensors.
            Under one with a link, such as ``poisson``, ``coef_`` is on the link's scale.
        l2: The penalty on ``coef_``, in the units of the features as they are given.
        optimizer: The spec of an optimizer. ``auto`` takes the exact solver where it applies.
        epochs: The budget of an optimizer that has one. None leaves it to the optimizer.
        random_state: Seeds the batches of a stochastic optimizer.

    Attributes:
        diagnostics_: The optimizer's report. Each of its ``notes`` is also a warning.

    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.0, 1.0, 2.0, 7.0]
    >>> worst_case = RiskRegressor("cvar:alpha=0.25").fit(X, y)
    >>> abs(worst_case.predict(X) - y).round(3)
    array([1.333, 0.   , 1.333, 1.333])
    """

    def fit(
        self: Regressor,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        row_groups: Any = None,
        exposure: Any = None,
    ) -> Regressor:
        """Fit the model.

        Args:
            row_groups: Labels each row, for a risk such as ``worst_group``.
            exposure: Multiplies each row's predicted mean, under a loss such as ``poisson``.
        """
        X, y = validate_data(self, X, y, y_numeric=True, **_FEATURES)
        weights, intercepts = self._fit(
            X, y.astype(np.float64), 1, sample_weight, row_groups, exposure
        )
        self._loss = choose_loss(self.loss, classification=False)
        self.coef_, self.intercept_ = weights[0], float(intercepts[0])
        return self

    def predict(self, X: Any, exposure: Any = None) -> Floats:
        """Predict in the units of ``y``, for each row's ``exposure`` or else for one unit."""
        scores = torch.from_numpy(self._scores(X))
        predictions = as_predictions(self._loss, scores)
        if (factors := read_exposure(exposure, len(scores))) is not None:
            require_log_link(self._loss)
            predictions = predictions * factors
        return predictions.numpy()


class RiskClassifier(ClassifierMixin, _LinearEstimator):  # type: ignore[misc]
    """Logistic regression that minimises ``risk(cross-entropies) + (l2 / 2) * |coef_|^2``.

    With the mean, this is ``LogisticRegression(C=1 / (n * l2))``, where ``n`` is the total sample
    weight. It has the parameters of :class:`RiskRegressor`. ``coef_`` has one row for two classes,
    and a row for each of more.

    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
    >>> RiskClassifier("cvar:alpha=0.5", l2=0.01).fit(X, y).predict([[0.5], [2.5]]).tolist()
    ['low', 'high']
    """

    def fit(
        self: Classifier, X: Any, y: Any, sample_weight: Any = None, row_groups: Any = None
    ) -> Classifier:
        """Fit the model. ``row_groups`` labels each row for a risk such as ``worst_group``."""
        X, y = validate_data(self, X, y, **_FEATURES)
        classes, codes = read_classes(y)
        weights, intercepts = self._fit(X, codes, len(classes), sample_weight, row_groups)
        self.classes_, self.coef_, self.intercept_ = classes, weights, intercepts
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return the log-odds of the second of two classes, or a logit for each of more."""
        scores = self._scores(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_log_proba(self, X: Any) -> Floats:
        logs: Floats = special.log_softmax(self._logits(X), axis=1)
        return logs

    def predict_proba(self, X: Any) -> Floats:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        chosen = self._logits(X).argmax(1)
        labels: NDArray[Any] = self.classes_[chosen]
        return labels

    def _logits(self, X: Any) -> Floats:
        scores = self._scores(X)
        return np.hstack([np.zeros_like(scores), scores]) if len(self.classes_) == 2 else scores


def _as_rows(X: Any) -> tuple[Rows, NDArray[np.intp]]:
    """Return the features, and the order in which they hold the columns."""
    if sparse.issparse(X):
        return from_scipy(sparse.csr_array(X))
    # An array that torch shares must be writable, though nothing writes to it.
    array = np.asarray(X)
    array = array if array.flags.writeable and min(array.strides) > 0 else array.copy()
    return torch.from_numpy(array), np.arange(array.shape[1])
