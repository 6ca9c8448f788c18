"""Boosted trees under any risk, alone or as a correction of any estimator."""

import warnings
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import _safe_indexing, check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from riskzoo_core import Data, Loss, RiskFunctional, RiskzooError, Split, format_spec, registry
from riskzoo_functionals import is_mean, require_log_link
from riskzoo_integrations.sklearn.rows import (
    or_own,
    read_classes,
    read_exposure,
    read_groups,
    read_weights,
)
from riskzoo_training import Settings, find_copies, fit, make_folds

Floats = NDArray[np.float64]
Boosted = TypeVar("Boosted", bound="_BoostedEstimator")


class _BoostedEstimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        risk: RiskFunctional | str = "mean",
        *,
        estimator: Any = None,
        loss: Loss | str | None = None,
        leaves: int = 31,
        rate: float | None = None,
        rounds: int = 2000,
        random_state: Any = 0,
    ) -> None:
        self.risk = risk
        self.estimator = estimator
        self.loss = loss
        self.leaves = leaves
        self.rate = rate
        self.rounds = rounds
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.estimator is None
        return tags

    def fit(
        self: Boosted,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        row_groups: Any = None,
        clusters: Any = None,
        times: Any = None,
        exposure: Any = None,
    ) -> Boosted:
        """Fit the model.

        Args:
            row_groups: A label for each row, for a risk such as ``worst_group``.
            clusters: Equal for rows that must share a fold, such as those of one person.
            times: With them, each fold is predicted from earlier rows alone.
            exposure: Multiplies each row's predicted mean, under a loss such as ``poisson``.
        """
        features, targets = self._features(X, reset=True), self._targets(y)
        check_consistent_length(features, targets, clusters, times)
        if times is not None and pd.isna(column_or_1d(times)).any():
            raise RiskzooError("times has a missing value, so that row cannot be put in order.")
        if len(targets) < 2:
            raise RiskzooError("Cross-fitting needs 2 rows or more, and there is only 1 sample.")
        risk = or_own("riskzoo-functionals", "mean", self.risk)
        rows = Split(
            features,
            torch.from_numpy(targets),
            read_groups(row_groups, len(targets), registry.as_risk(risk)),
            clusters=None if clusters is None else column_or_1d(clusters),
            times=None if times is None else np.unique(column_or_1d(times), return_inverse=True)[1],
            weights=read_weights(sample_weight, len(targets)),
            exposure=read_exposure(exposure, len(targets)),
        )
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        if self.estimator is not None:
            rows = self._with_base(X, rows, seed)
        given = {"leaves": self.leaves, "rate": self.rate, "rounds": self.rounds}
        spec = format_spec("boosted", {key: x for key, x in given.items() if x is not None})
        classes = tuple(map(str, range(len(self.classes_)))) if is_classifier(self) else None
        run = fit(
            Data({"train": rows}, classes, SimpleNamespace(categorical_inputs=tuple(self._levels))),
            risk,
            registry.provided_by("riskzoo-models", "boost"),
            registry.provided_by("riskzoo-models", spec),
            Settings(loss=self.loss, seed=seed, device="cpu"),
        )
        self.predictor_, self.diagnostics_ = run.predictor, run.training | {"notes": run.notes}
        for note in [] if is_mean(registry.as_risk(risk)) else run.notes:
            warnings.warn(note, ConvergenceWarning, stacklevel=2)
        return self

    def _features(self, X: Any, reset: bool) -> torch.Tensor:
        """Number the levels of a DataFrame's text and categories. An unseen one counts as blank."""
        is_frame = hasattr(X, "iloc") and X.ndim == 2
        if reset:
            self._levels = {}
            for place, kind in enumerate(X.dtypes if is_frame else ()):
                if kind.kind not in "biuf":
                    self._levels[place] = X.iloc[:, place].astype("category").cat.categories
        if self._levels:
            if not is_frame:
                raise RiskzooError("It was fitted on a DataFrame with categories, so pass one.")
            validate_data(self, X, reset=reset, skip_check_array=True)
            X = X.copy()
            for place, levels in self._levels.items():
                codes = levels.get_indexer(X.iloc[:, place])
                X.isetitem(place, np.where(codes < 0, np.nan, codes))
        X = validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan")
        return torch.from_numpy(np.array(X))

    def _targets(self, y: Any) -> NDArray[Any]:
        if y is None:
            raise RiskzooError("fit requires y to be passed, but the target y is None.")
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        if not is_classifier(self):
            return np.array(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))
        self.classes_, codes = read_classes(y)
        return codes

    def _with_base(self, X: Any, rows: Split, seed: int) -> Split:
        """Fit the estimator on folds, and return the rows that it predicted without seeing."""
        X, targets = X if hasattr(X, "iloc") else rows.inputs.numpy(), rows.targets.numpy()  # type: ignore[attr-defined]
        classes = targets if is_classifier(self) else None
        if rows.clusters is None:
            rows = replace(rows, clusters=find_copies(rows.inputs, rows.targets))
        folds = make_folds(
            len(rows), seed, clusters=rows.clusters, times=rows.times, classes=classes
        )
        y, weights = targets if classes is None else self.classes_[targets], rows.weights
        if rows.exposure is not None:
            # Rates weighted by their exposure are how any regressor is fitted to counts.
            y = (rows.targets / rows.exposure).where(rows.exposure > 0, 0).numpy()
            weights = rows.exposure if weights is None else weights * rows.exposure

        def fitted(kept: NDArray[np.int64]) -> Any:
            keywords = {} if weights is None else {"sample_weight": weights.numpy()[kept]}
            return clone(self.estimator).fit(_safe_indexing(X, kept), y[kept], **keywords)

        base = [self._base(fitted(fold.train), _safe_indexing(X, fold.held)) for fold in folds]
        self.estimator_ = fitted(np.arange(len(rows)))
        held = rows.take(np.concatenate([fold.held for fold in folds]))
        joined = torch.cat(base)
        return replace(held, base=joined if held.exposure is None else joined * held.exposure)

    def _base(self, estimator: Any, X: Any) -> torch.Tensor:
        if not is_classifier(self):
            return torch.from_numpy(np.array(column_or_1d(estimator.predict(X)), np.float64))
        if not hasattr(estimator, "predict_proba"):
            raise RiskzooError("The estimator needs predict_proba. Use CalibratedClassifierCV.")
        # A fold may lack a rare class.
        chances = np.zeros((len(X), len(self.classes_)))
        chances[:, np.searchsorted(self.classes_, estimator.classes_)] = estimator.predict_proba(X)
        return torch.from_numpy(chances)

    def _outputs(self, X: Any) -> Floats:
        check_is_fitted(self, "predictor_")
        features, base = self._features(X, reset=False), None
        if self.estimator is not None:
            base = self._base(self.estimator_, X if hasattr(X, "iloc") else features.numpy())
        return self.predictor_.outputs(features, base).numpy()


class BoostedRiskRegressor(RegressorMixin, _BoostedEstimator):  # type: ignore[misc]
    """Gradient-boosted trees that minimise a risk of the errors on rows that they have not seen.

    It takes missing values, and a DataFrame's text and categories, as they are.

    Args:
        risk: A spec such as ``cvar:alpha=0.1``, or a risk.
        estimator: Any regressor to correct. Copies of it are fitted on folds, the trees learn from
            their held-out predictions, and ``estimator_`` is then fitted on all the rows.
        loss: Replaces the squared error: a spec, or a function of outputs and targets as tensors.
        leaves, rate, rounds: As for the model ``boosted``.

    >>> X = np.arange(200.0)[:, None]
    >>> BoostedRiskRegressor("cvar:alpha=0.5").fit(X, X[:, 0] > 99).predict([[180]]).round()
    array([1.])
    """

    def predict(self, X: Any, exposure: Any = None) -> Floats:
        """Predict in the units of ``y``, for each row's ``exposure`` or else for one unit."""
        outputs = torch.from_numpy(self._outputs(X))
        if (factors := read_exposure(exposure, len(outputs))) is not None:
            require_log_link(self.predictor_.loss)
        return self.predictor_.predictions(outputs, factors).numpy()


class BoostedRiskClassifier(ClassifierMixin, _BoostedEstimator):  # type: ignore[misc]
    """Gradient-boosted trees that minimise a risk of the cross-entropies on unseen rows.

    It has the parameters of :class:`BoostedRiskRegressor`. An ``estimator`` needs
    ``predict_proba``.
    """

    def predict_log_proba(self, X: Any) -> Floats:
        logs: Floats = special.log_softmax(self._outputs(X), axis=1)
        return logs

    def predict_proba(self, X: Any) -> Floats:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        chosen = self._outputs(X).argmax(1)
        labels: NDArray[Any] = self.classes_[chosen]
        return labels
