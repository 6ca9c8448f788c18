"""How often labels are wrong, estimated from held-out logits.

A row's true class is taken to follow ``softmax(scale * logits)``, and its label to follow from the
true class by a matrix of flips. Maximum likelihood fits both. Classes that merely overlap lower the
scale, whereas flips also spoil the rows that are clear, which is how the two are told apart.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import softmax

Floats = NDArray[np.float64]
Labels = NDArray[np.int64]

_FEWEST_ROWS_TO_FIT, _CELLS_TO_FIT = 20_000, 200_000
_LOG_SCALES = (-2.0, 3.0)
_ROUNDS = 60
_FIRST_RATE = 0.3
_TINY = 1e-300
# A richer model must gain 1 in log-likelihood for each parameter, as Akaike asks, and this besides.
_LEAST_GAIN = 2.0


@dataclass(frozen=True)
class Noise:
    """A fitted model of the labels.

    Attributes:
        flips: The chance of each label, in a row for each true class.
        cost: The negative log-likelihood, plus the price of the parameters.
    """

    scale: float
    flips: Floats
    cost: float

    def true_classes(self, logits: Floats, labels: Labels) -> Floats:
        """Return the chance of each true class, given a row's logits and its label."""
        joint = _joint(softmax(self.scale * logits, axis=1), self.flips, labels)
        return np.asarray(joint / joint.sum(1, keepdims=True))


def fit_noise(logits: Floats, labels: Labels) -> Noise:
    """Choose among no flips, one rate of flips, and a rate for each pair of classes."""
    classes = logits.shape[1]
    most = max(_FEWEST_ROWS_TO_FIT, _CELLS_TO_FIT // classes)
    sample = np.random.default_rng(0).permutation(len(labels))[:most]
    sizes = dict.fromkeys([0, 1, classes * (classes - 1)])
    fits = [_fit(logits[sample], labels[sample], size) for size in sizes if size < len(sample)]
    return min(fits, key=lambda noise: noise.cost)


def _fit(logits: Floats, labels: Labels, parameters: int) -> Noise:
    price = parameters + _LEAST_GAIN * min(parameters, 2)

    def at(log_scale: float) -> Noise:
        shares = softmax(math.exp(log_scale) * logits, axis=1)
        flips = _flips(shares, labels, parameters)
        cost = -np.log(_joint(shares, flips, labels).sum(1)).sum()
        return Noise(math.exp(log_scale), flips, cost + price)

    search = {"bounds": _LOG_SCALES, "method": "bounded", "options": {"xatol": 0.02}}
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
