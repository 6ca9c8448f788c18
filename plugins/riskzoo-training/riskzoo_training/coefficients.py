"""A linear model's coefficients, in the units of the user's columns."""

from collections.abc import Iterator
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import nn

from riskzoo_assessment import text_table, write_number
from riskzoo_core import RiskzooError, registry, traits_of
from riskzoo_tables import TableEncoder
from riskzoo_training.predictor import Predictor

_INTERCEPT = "(intercept)"
_MOST_IN_A_SUMMARY = 15


def coefficients(predictor: Predictor, encoder: TableEncoder | None) -> pd.DataFrame:
    """Return what :meth:`Run.coefficients` describes."""
    if not predictor.is_linear:
        raise RiskzooError("Only a linear model has coefficients. Train with --model linear.")
    weights, intercepts = predictor.scaling.coefficients(cast(nn.Linear, predictor.model))
    values = np.c_[intercepts.numpy() + (predictor.intercepts or 0), weights.numpy()]
    names = encoder.feature_names if encoder else [f"x{k + 1}" for k in range(weights.shape[1])]
    classes, found = predictor.classes, {"feature": np.array([_INTERCEPT, *names], object)}
    if classes and len(classes) == 2:
        classes, values = classes[1:], np.diff(values, axis=0)
    if classes:
        labels = np.array(classes, object).repeat(values.shape[1])
        found = {"class": labels, "feature": np.tile(found["feature"], len(classes))}
    frame = pd.DataFrame({**found, "coefficient": values.ravel() + 0.0})
    if _factor_applies_to(predictor):
        frame["factor"] = np.exp(frame["coefficient"].clip(upper=700))
    return frame


def describe(predictor: Predictor, encoder: TableEncoder | None, most: int | None) -> Iterator[str]:
    """Yield the lines of a table, with the ``most`` features that matter most, and its key."""
    frame, subject = coefficients(predictor, encoder), _factor_applies_to(predictor)
    shown, left_out = frame, 0 if most is None else max(len(frame) - 1 - most, 0)
    if left_out:
        shown = frame.iloc[
            [0, *1 + np.argsort(-_effects(predictor, encoder), kind="stable")[:most]]
        ]
    shown = shown.drop(columns="class") if len(predictor.classes or ()) == 2 else shown
    rows = [[c if isinstance(c, str) else write_number(c) for c in row] for row in shown.to_numpy()]
    yield from text_table([list(shown), *rows], range(shown.columns.get_loc("coefficient")))
    if left_out:
        yield f"and {left_out:,} more that matter less; riskzoo coefficients lists them all"
    if subject:
        yield f"One more unit of a feature multiplies {subject} by its factor."
    elif predictor.classes:
        yield "One more unit of a feature adds its coefficient to the score of the class."
    else:
        linked = hasattr(registry.as_loss(predictor.loss), "link")
        scale = ", on the scale of the loss's link" if linked else ""
        yield f"One more unit of a feature adds its coefficient to the prediction{scale}."
    if encoder and encoder.categories:
        yield "No level of a category is the baseline, so compare its levels with one another."


def summary(predictor: Predictor, encoder: TableEncoder) -> list[str]:
    """Return the lines that follow a run's results, if it has one coefficient for each column."""
    if len(predictor.classes or ()) > 2 or not predictor.is_linear:
        return []
    if getattr(encoder, "backbones", ()):
        # A backbone's features mean nothing to a reader.
        return []
    return ["", *describe(predictor, encoder, _MOST_IN_A_SUMMARY)]


def _factor_applies_to(predictor: Predictor) -> str | None:
    if predictor.classes:
        return f"the odds of {predictor.classes[1]!r}" if len(predictor.classes) == 2 else None
    return "the prediction" if "log_link" in traits_of(registry.as_loss(predictor.loss)) else None


def _effects(predictor: Predictor, encoder: TableEncoder | None) -> NDArray[np.float64]:
    """Return about how much each feature makes the outputs of the training rows vary."""
    weights = cast(nn.Linear, predictor.model).weight.detach().cpu().double().numpy()
    effects: NDArray[np.float64] = np.abs(weights[-1] - weights[0] * (len(weights) > 1))
    # Numbers are standardised, whereas a 0/1 input is only centred, or left as it is if sparse.
    scaling = predictor.scaling
    shares = np.array(scaling.feature_centers or [np.nan] * len(effects))
    if encoder and (levels := [share for each in encoder.categories for share in each.shares]):
        start = len(encoder.numbers) + sum(number.flag_missing for number in encoder.numbers)
        shares[start : start + len(levels)] = levels
    indicators = (np.array(scaling.feature_scales or 1) == 1) & (shares >= 0) & (shares <= 1)
    effects[indicators] *= np.sqrt(shares[indicators] * (1 - shares[indicators]))
    return effects
