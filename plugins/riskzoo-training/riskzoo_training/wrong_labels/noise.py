"""How often labels are wrong, estimated from held-out logits.

A row's true class is taken to follow ``softmax(scale * logits)``, and its label to follow from the
true class by a matrix of flips. Maximum likelihood fits both. Classes that merely overlap lower the
scale, whereas flips also spoil the rows that are clear, which is how the two are told apart.
"""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

Floats = NDArray[np.float64]
Labels = NDArray[np.int64]

_FEWEST_ROWS_TO_FIT, _CELLS_TO_FIT = 5_000, 200_000
_LOG_SCALES = (-1.0, 0.0, 1.0, 2.0, 3.0)
_ROUNDS = 60
_FIRST_RATE = 0.3
_TINY = 1e-300
# With the price of one parameter, this is about a likelihood-ratio test at 5%.
_CLEAR_GAIN = 1.0


@dataclass(frozen=True)
class Noise:
    """A fitted model of the labels.

    Attributes:
        flips: The chance of each label, in a row for each true class.
        cost: The negative log-likelihood, plus 1 for each rate that was fitted.
        is_clear: Whether overlap alone, without any flips, fits clearly worse.
    """

    scale: float
    flips: Floats
    cost: float
    is_clear: bool = False

    def true_classes(self, logits: Floats, labels: Labels) -> Floats:
        """Return the chance of each true class, given a row's logits and its label."""
        joint = _joint(softmax(self.scale * logits, axis=1), self.flips, labels)
        return np.asarray(joint / joint.sum(1, keepdims=True))


def fit_noise(logits: Floats, labels: Labels) -> Noise:
    """Fit one rate of flips, or one for each pair of classes where Akaike's criterion allows."""
    classes = logits.shape[1]
    most = max(_FEWEST_ROWS_TO_FIT, _CELLS_TO_FIT // classes)
    sample = np.random.default_rng(0).permutation(len(labels))[:most]
    logits, labels, pairs = logits[sample], labels[sample], classes * (classes - 1)
    fits = [_fit(logits, labels, size) for size in (1, pairs) if size == 1 or size < len(labels)]
    best = min(fits, key=lambda noise: noise.cost)
    return replace(best, is_clear=best.cost + _CLEAR_GAIN < _fit(logits, labels, 0).cost)


def cross_entropies(logits: Floats, labels: Labels) -> Floats:
    return np.asarray(-log_softmax(logits, axis=1)[np.arange(len(labels)), labels])


def _fit(logits: Floats, labels: Labels, parameters: int) -> Noise:
    @cache
    def at(log_scale: float) -> Noise:
        shares = softmax(math.exp(log_scale) * logits, axis=1)
        flips = _flips(shares, labels, parameters)
        cost = -np.log(_joint(shares, flips, labels).sum(1)).sum()
        return Noise(math.exp(log_scale), flips, cost + parameters)

    # Overlap without flips, and flips without overlap, can each be a local optimum.
    start = min(_LOG_SCALES, key=lambda log_scale: at(log_scale).cost)
    search = {"bounds": (start - 1, start + 1), "method": "bounded", "options": {"xatol": 0.03}}
    return at(minimize_scalar(lambda log_scale: at(log_scale).cost, **search).x)


def _flips(shares: Floats, labels: Labels, parameters: int) -> Floats:
    """Fit the flips by expectation-maximisation."""
    classes = shares.shape[1]
    if not parameters:
        return np.eye(classes)
    flips, own = _even(_FIRST_RATE, classes), shares[np.arange(len(labels)), labels]
    by_label = [shares[labels == label] for label in range(classes)]
    for _ in range(_ROUNDS):
        if parameters == 1:
            flipped = flips[0, 1] * (1 - own)
            flips = _even((flipped / (flipped + flips[0, 0] * own + _TINY)).mean(), classes)
            continue
        pairs = zip(by_label, flips.T, strict=True)
        counts = np.column_stack([to * (1 / (rows @ to + _TINY) @ rows) for rows, to in pairs])
        # One made-up row a class keeps the rates of a rare class sensible.
        counts += _even(1 - counts.trace() / len(labels), classes)
        flips = counts / counts.sum(1, keepdims=True)
    return flips


def _even(rate: float, classes: int) -> Floats:
    return np.where(np.eye(classes, dtype=bool), 1 - rate, rate / (classes - 1))


def _joint(shares: Floats, flips: Floats, labels: Labels) -> Floats:
    return (shares + _TINY) * flips.T[labels]
