"""A scorer that judges any estimator by a risk of its losses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import is_classifier
from sklearn.utils.metadata_routing import MetadataRequest
from torch import Tensor

from riskzoo_core import RiskFunctional, RiskzooError, registry, traits_of
from riskzoo_functionals import choose_loss
from riskzoo_integrations.sklearn.rows import read_groups, read_weights
from riskzoo_training import weighted_risk

RowLoss = Callable[[Any, Any], Any]
_LEAST_CHANCE = np.finfo(np.float64).eps


def risk_scorer(risk: RiskFunctional | str, loss: str | RowLoss | None = None) -> "RiskScorer":
    """Return a ``scoring`` callable that gives minus the risk, as scikit-learn maximises scores.

    Args:
        loss: ``squared`` or ``absolute`` for a regressor, ``cross_entropy`` or ``zero_one`` for a
            classifier, by default the first of each. Or a function of the targets and the
            predictions that returns a loss for each row.

    >>> from sklearn.dummy import DummyRegressor
    >>> X, y = [[0]] * 4, [1, 2, 3, 4]
    >>> zero = DummyRegressor(strategy="constant", constant=0).fit(X, y)
    >>> risk_scorer("cvar:alpha=0.5")(zero, X, y)
    -12.5
    """
    if not (loss is None or callable(loss) or loss == "zero_one"):
        registry.as_loss(loss)
    return RiskScorer(registry.as_risk(risk), loss)


@dataclass(frozen=True)
class RiskScorer:
    """Made by :func:`risk_scorer`."""

    risk: RiskFunctional
    loss: str | RowLoss | None

    def __call__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, row_groups: Any = None
    ) -> float:
        losses = torch.tensor(self._losses(estimator, X, y), dtype=torch.float64)
        groups = read_groups(row_groups, len(losses), self.risk)
        weights = read_weights(sample_weight, len(losses))
        return -weighted_risk(registry.new_risk(self.risk), losses, groups, weights)

    def get_metadata_routing(self) -> Any:
        """Ask for the weights, and for the groups where the risk needs them."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        if "needs_groups" in traits_of(self.risk):
            request.score.add_request(param="row_groups", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """A weighted search with several metrics calls this on each of its scorers."""
        return True

    def _losses(self, estimator: Any, X: Any, y: Any) -> NDArray[Any]:
        truth = np.asarray(y)
        if callable(self.loss):
            losses = np.array(self.loss(y, estimator.predict(X)), dtype=np.float64)
            if losses.shape[:1] != truth.shape[:1]:
                raise RiskzooError(f"loss must return a value a row, not the shape {losses.shape}.")
        elif self.loss == "zero_one":
            losses = truth != np.asarray(estimator.predict(X)).reshape(truth.shape)
        elif is_classifier(estimator):
            logits, codes = _logits_and_codes(estimator, X, truth)
            losses = registry.as_loss(choose_loss(self.loss, True))(logits, codes).numpy()
        else:
            pair = (np.array(each, dtype=np.float64) for each in (estimator.predict(X), truth))
            loss = registry.as_loss(choose_loss(self.loss, False))
            losses = loss(*map(torch.from_numpy, pair)).numpy()
        # Several outputs share a row's loss.
        averaged: NDArray[Any] = losses.reshape(len(truth), -1).mean(1)
        return averaged


def _logits_and_codes(estimator: Any, X: Any, truth: NDArray[Any]) -> tuple[Tensor, Tensor]:
    """Use probabilities, or else take decision values for logits.

    As in scikit-learn's ``log_loss``, a chance of zero, as of a class not seen in training, is
    raised to the machine epsilon.
    """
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
    logits = np.log(np.maximum(chances, _LEAST_CHANCE))
    return torch.from_numpy(logits), torch.from_numpy(matches.argmax(1))
