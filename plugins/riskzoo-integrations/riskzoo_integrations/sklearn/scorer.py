"""A scorer that judges any estimator by a risk of its losses, or by a metric."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import is_classifier
from sklearn.utils.metadata_routing import MetadataRequest

from riskzoo_assessment import Outcomes, as_measure
from riskzoo_core import RiskFunctional, RiskzooError, registry, traits_of
from riskzoo_functionals import choose_loss, loss_of_predictions, unsuitable_rows
from riskzoo_integrations.sklearn.rows import read_exposure, read_groups, read_weights
from riskzoo_training import weighted_risk

RowLoss = Callable[[Any, Any], Any]
_LEAST_CHANCE = np.finfo(np.float64).eps


def risk_scorer(risk: RiskFunctional | str, loss: str | RowLoss | None = None) -> "RiskScorer":
    """Return a ``scoring`` callable that gives minus the risk, as scikit-learn maximises scores.

    Args:
        risk: Or a metric, such as ``auc`` or ``recall:positive=yes``. That keeps its sign where
            higher is better, and ``bias`` gives minus its distance from 1.
        loss: A loss's spec, by default ``squared`` or ``cross_entropy``, or ``zero_one`` for a
            classifier. Or a function of the targets and the predictions that returns a loss for
            each row. The scorer's ``exposure`` multiplies what a regressor predicts.

    >>> from sklearn.dummy import DummyRegressor
    >>> X, y = [[0]] * 4, [1, 2, 3, 4]
    >>> zero = DummyRegressor(strategy="constant", constant=0).fit(X, y)
    >>> risk_scorer("cvar:alpha=0.5")(zero, X, y)
    -12.5
    """
    if not (loss is None or callable(loss) or loss == "zero_one"):
        registry.as_loss(loss)
    return RiskScorer(registry.as_risk(risk) if as_measure(risk).is_risk else risk, loss)


@dataclass(frozen=True)
class RiskScorer:
    """Made by :func:`risk_scorer`."""

    risk: RiskFunctional | str
    loss: str | RowLoss | None

    def __call__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        row_groups: Any = None,
        exposure: Any = None,
    ) -> float:
        if not (measure := as_measure(self.risk)).is_risk:
            rows = _outcomes(estimator, X, np.asarray(y), exposure)
            weights = read_weights(sample_weight, len(rows.losses))
            groups = read_groups(row_groups, len(rows.losses), self.risk)
            rows = replace(
                rows, groups=groups, weights=None if weights is None else weights.numpy()
            )
            return -score if np.isfinite(score := measure.score(rows)) else np.nan
        losses = torch.tensor(self._losses(estimator, X, y, exposure), dtype=torch.float64)
        groups = read_groups(row_groups, len(losses), self.risk)
        weights = read_weights(sample_weight, len(losses))
        return -weighted_risk(registry.as_risk(self.risk), losses, groups, weights)

    def get_metadata_routing(self) -> Any:
        """Ask for the weights, and for the groups and the exposure where they apply."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        if as_measure(self.risk).needs_groups:
            request.score.add_request(param="row_groups", alias=True)
        named = isinstance(self.loss, str) and self.loss != "zero_one"
        if named and "log_link" in traits_of(registry.as_loss(str(self.loss))):
            request.score.add_request(param="exposure", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """A weighted search with several metrics calls this on each of its scorers."""
        return True

    def _losses(self, estimator: Any, X: Any, y: Any, exposure: Any) -> NDArray[Any]:
        truth = np.asarray(y)
        if exposure is not None and (is_classifier(estimator) or not isinstance(self.loss, str)):
            raise RiskzooError("exposure needs a regressor and a loss such as loss='poisson'.")
        if callable(self.loss):
            losses = np.array(self.loss(y, estimator.predict(X)), dtype=np.float64)
            if losses.shape[:1] != truth.shape[:1]:
                raise RiskzooError(f"loss must return a value a row, not the shape {losses.shape}.")
        elif self.loss == "zero_one":
            losses = truth != np.asarray(estimator.predict(X)).reshape(truth.shape)
        elif is_classifier(estimator):
            chances, codes = map(torch.from_numpy, _chances_and_codes(estimator, X, truth))
            # As in scikit-learn's log_loss, a chance of zero is raised to the machine epsilon.
            logits = chances.clamp(min=_LEAST_CHANCE).log()
            losses = registry.as_loss(choose_loss(self.loss, True))(logits, codes).numpy()
        else:
            loss = choose_loss(self.loss, False)
            losses = _regression_losses(loss, estimator.predict(X), truth, exposure)
        # Several outputs share a row's loss.
        averaged: NDArray[Any] = losses.reshape(len(truth), -1).mean(1)
        return averaged


def _regression_losses(loss: str, predicted: Any, truth: Any, exposure: Any) -> NDArray[Any]:
    predictions, targets = (torch.tensor(np.ravel(x).astype(float)) for x in (predicted, truth))
    factors = read_exposure(exposure, len(targets))
    for _, wrong, reason in unsuitable_rows(loss, targets, factors):
        raise RiskzooError(f"Cannot score row {wrong.argmax()}: {reason}")
    losses = loss_of_predictions(
        loss, predictions if factors is None else predictions * factors, targets
    )
    if (unscored := predictions.isfinite() & losses.isnan()).any():
        value = float(predictions[unscored][0])
        raise RiskzooError(f"The {loss} loss cannot score the prediction {value:g}.")
    return losses.numpy()


def _outcomes(estimator: Any, X: Any, truth: NDArray[Any], exposure: Any) -> Outcomes:
    """Return what a metric needs. It reads no losses."""
    if truth.size != len(truth):
        raise RiskzooError("A metric needs one target a row.")
    predicted, unused = np.ravel(estimator.predict(X)), np.zeros(len(truth))
    if not is_classifier(estimator):
        factors = read_exposure(exposure, len(truth))
        totals = predicted if factors is None else predicted * factors.numpy()
        return Outcomes(unused, None, truth.ravel().astype(float), totals)
    chances, codes = _chances_and_codes(estimator, X, truth)
    known = np.asarray(estimator.classes_)
    chosen = (predicted[:, None] == known).argmax(1)
    names = np.array([*map(str, known), "(unseen in training)"][: chances.shape[1]])
    rows = Outcomes(unused, codes == chosen, names[codes], names[chosen], probabilities=chances)
    positive = str(known[1]) if len(known) == 2 else None
    return replace(rows, classes=tuple(names.tolist()), positive=positive)


def _chances_and_codes(
    estimator: Any, X: Any, truth: NDArray[Any]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Use probabilities, or else take decision values for logits. An unseen class has none."""
    if truth.size != len(truth):
        raise RiskzooError("This loss needs one label a row. Pass loss='zero_one'.")
    classes = np.asarray(estimator.classes_)
    if hasattr(estimator, "predict_proba"):
        chances = np.asarray(estimator.predict_proba(X), dtype=np.float64)
    elif hasattr(estimator, "decision_function"):
        logits = np.asarray(estimator.decision_function(X), dtype=np.float64)
        if logits.ndim == 1:
            logits = np.column_stack([np.zeros_like(logits), logits])
        chances = softmax(logits, axis=1)
    else:
        chances = np.asarray(estimator.predict(X)).reshape(-1, 1) == classes
    if chances.shape != (len(truth), len(classes)):
        raise RiskzooError("This loss needs a score for each class. Pass loss='zero_one'.")
    matches = truth.reshape(-1, 1) == classes
    if not matches.any(1).all():
        matches = np.column_stack([matches, ~matches.any(1)])
        chances = np.column_stack([chances, np.zeros(len(truth))])
    return np.array(chances, np.float64), matches.argmax(1)
