"""The losses of a linear model, with their derivatives in its scores.

Scores have a row for each example. Adding a constant to all logits changes no loss, so ``k``
classes have ``k - 1`` scores, which an orthonormal ``basis`` turns into logits of the same norm.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import helmert
from scipy.special import expit, rel_entr, softmax

from riskzoo_optimizers.convex.arrays import Floats

Targets = NDArray[Any]
Curvature = Callable[[Floats], Floats]
_ROOT_2 = math.sqrt(2)


class Loss(Protocol):
    """A convex loss.

    Attributes:
        basis: ``scores @ basis`` is the model's output.
        smoothness: The largest second derivative.
    """

    basis: Floats
    smoothness: float

    def values(self, scores: Floats, targets: Targets) -> Floats: ...

    def slopes(self, scores: Floats, targets: Targets) -> Floats: ...

    def curvature(self, scores: Floats) -> Curvature:
        """Return the function that multiplies a change of scores by each row's Hessian."""

    def tangent(self, scores: Floats, targets: Targets, change: Floats) -> tuple[Floats, Floats]:
        """Return a plane under each loss that touches it near ``scores + change``.

        It is given by its slopes, and by how far it lies under the loss at ``scores``.
        """


class Squared:
    """Squared error, not halved."""

    basis = np.ones((1, 1))
    smoothness = 2.0

    def values(self, scores: Floats, targets: Targets) -> Floats:
        errors: Floats = scores[:, 0] - targets
        return np.square(errors, out=errors)

    def slopes(self, scores: Floats, targets: Targets) -> Floats:
        slopes: Floats = 2 * (scores - targets[:, None])
        return slopes

    def curvature(self, scores: Floats) -> Curvature:
        return lambda change: 2 * change

    def tangent(self, scores: Floats, targets: Targets, change: Floats) -> tuple[Floats, Floats]:
        return self.slopes(scores + change, targets), np.square(change[:, 0])


class Softmax:
    """Cross-entropy. The targets are class numbers."""

    smoothness = 0.5

    def __init__(self, classes: int) -> None:
        self.basis: Floats = -helmert(classes)

    def values(self, scores: Floats, targets: Targets) -> Floats:
        logits, rows = self._logits(scores), np.arange(len(scores))
        logits -= logits[targets, rows]
        top = logits.max(0)
        # Leaving the true class to log1p keeps the digits of a tiny loss.
        logits[targets, rows] = -np.inf
        losses: Floats = top + np.log1p(np.exp(logits - top).sum(0) + np.expm1(-top))
        return losses

    def slopes(self, scores: Floats, targets: Targets) -> Floats:
        return self._slopes(softmax(self._logits(scores), axis=0), targets)

    def curvature(self, scores: Floats) -> Curvature:
        chances = softmax(self._logits(scores), axis=0)
        return lambda change: self._shift(chances, change).T @ self.basis.T

    def tangent(self, scores: Floats, targets: Targets, change: Floats) -> tuple[Floats, Floats]:
        chances = softmax(self._logits(scores), axis=0)
        moved = np.maximum(chances + self._shift(chances, change), 0)
        moved /= moved.sum(0)
        depths = rel_entr(moved, chances).sum(0)
        return self._slopes(moved, targets), depths

    def _logits(self, scores: Floats) -> Floats:
        """Return a row for each class, as NumPy reduces a short last axis slowly."""
        return self.basis.T @ scores.T

    def _shift(self, chances: Floats, change: Floats) -> Floats:
        shift = chances * self._logits(change)
        shift -= chances * shift.sum(0)
        return shift

    def _slopes(self, chances: Floats, targets: Targets) -> Floats:
        chances[targets, np.arange(len(targets))] -= 1
        return chances.T @ self.basis.T


class Logistic(Softmax):
    """Cross-entropy of two classes, which needs just one exponential a row."""

    def __init__(self) -> None:
        super().__init__(2)

    def values(self, scores: Floats, targets: Targets) -> Floats:
        deficits = scores[:, 0] * self._signs(targets)
        losses: Floats = np.log1p(np.exp(-np.abs(deficits)))
        losses += np.maximum(deficits, 0, out=deficits)
        return losses

    def slopes(self, scores: Floats, targets: Targets) -> Floats:
        signs = self._signs(targets)[:, None]
        slopes: Floats = signs * expit(signs * scores)
        return slopes

    def curvature(self, scores: Floats) -> Curvature:
        odds = np.exp(-_ROOT_2 * np.abs(scores))
        second = 2 * odds / np.square(1 + odds)
        return lambda change: second * change

    @staticmethod
    def _signs(targets: Targets) -> Floats:
        return np.array([_ROOT_2, -_ROOT_2]).take(targets)
