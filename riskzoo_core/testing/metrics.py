"""The promises of a metric."""

import numpy as np

from riskzoo_core import registry
from riskzoo_core.protocols import Predictions
from riskzoo_core.testing.fixtures import Promise, require
from riskzoo_core.traits import traits_of


def promises(spec: str) -> list[Promise]:
    has_influence = hasattr(registry.resolve(spec, "metrics"), "influence")
    return [weights_repeat_rows, prefers_the_truth, *[influence_is_the_gradient] * has_influence]


def _value(spec: str, rows: Predictions) -> float:
    return float(registry.resolve(spec, "metrics")(rows))


def _rows(spec: str, noise: float = 0.8) -> Predictions:
    rng = np.random.default_rng(0)
    targets, weights = rng.integers(2, size=200), 1.0 * rng.integers(1, 4, 200)
    shares = (1 - noise) * targets + noise * rng.random(200) ** 2
    if "classification" not in traits_of(registry.resolve(spec, "metrics")):
        return Predictions(targets + 1.0, shares + 1, weights)
    matrix = np.c_[1 - shares, shares]
    return Predictions(targets, matrix.argmax(1), weights, matrix, ("no", "yes"), 1)


def weights_repeat_rows(spec: str) -> None:
    rows = _rows(spec)
    order = np.arange(200).repeat(rows.weights.astype(int))[::-1]
    copies = Predictions._make(x[order] if isinstance(x, np.ndarray) else x for x in rows)
    value = _value(spec, copies._replace(weights=np.full(len(order), 0.1)))
    require(np.isclose(value, _value(spec, rows)), "scaled weights and repeated rows disagree")


def prefers_the_truth(spec: str) -> None:
    metric = registry.resolve(spec, "metrics")
    values = [_value(spec, _rows(spec, noise)) for noise in (0, 1)]
    sign, ideal = 1 - 2 * ("higher_is_better" in traits_of(metric)), getattr(metric, "ideal", None)
    right, guessed = (sign * x if ideal is None else abs(x - ideal) for x in values)
    require(right < guessed, "guesses do no worse than the truth; see the trait higher_is_better")


def influence_is_the_gradient(spec: str) -> None:
    rows = _rows(spec)
    steps = 1e-6 * rows.weights.sum() * np.eye(200)[:20]
    moved = np.array([_value(spec, rows._replace(weights=rows.weights + x)) for x in steps])
    stated = registry.resolve(spec, "metrics").influence(rows)[:20]
    close = np.allclose(stated, (moved - _value(spec, rows)) / 1e-6, 1e-3, 1e-4)
    require(close, "influence is not the total weight times the gradient in the weights")
