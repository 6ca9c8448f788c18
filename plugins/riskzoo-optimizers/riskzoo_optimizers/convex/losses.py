"""Any loss component as a function of a linear model's scores, on NumPy arrays."""

from copy import deepcopy
from typing import Any

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from riskzoo_core import Loss, traits_of
from riskzoo_functionals import loss_derivatives
from riskzoo_optimizers.convex.arrays import Floats, by_chunks

Targets = NDArray[Any]
_MANY_CLASSES = 16
_MARGIN_FACTORS = np.sqrt(2) * np.array([[1.0], [-1.0]])


class LossOfScores:
    """A loss of the outputs ``scores @ basis + offset``. Scores have a row for each example.

    Where adding a constant to all logits changes no loss, ``k`` classes have ``k - 1`` scores,
    which the orthonormal ``basis`` turns into logits of the same norm. Unless ``reduce``, more
    than two classes keep all ``k``, as the basis would cost more than the rest of a step.

    Attributes:
        has_free_shift: Whether adding a constant to all scores changes no loss.
    """

    def __init__(self, loss: Loss, outputs: int, reduce: bool = False) -> None:
        self.function = deepcopy(loss).cpu().double() if isinstance(loss, nn.Module) else loss
        self.traits = traits_of(loss)
        self.degree: float | None = getattr(loss, "degree", None)
        shifts = "shift_invariant" in self.traits and outputs > 1
        self._reduced = shifts and (outputs == 2 or reduce)
        self.has_free_shift = shifts and not self._reduced
        self.basis: Floats = -scipy.linalg.helmert(outputs) if self._reduced else np.eye(outputs)
        self.offset = 0.0
        # A module's own tensors were just made float64, and autograd may find others of that type.
        self.takes_float32 = hasattr(loss, "derivatives") and not isinstance(loss, nn.Module)
        two_classes = self.basis.shape == (1, 2)
        self.of_margin = getattr(self.function, "of_margin", None) if two_classes else None

    def values(self, scores: Floats, targets: Targets) -> Floats:
        def compute(part: slice) -> Floats:
            function, outputs, _ = self.evaluation(scores[part], targets[part])
            losses = function(outputs, torch.from_numpy(targets[part]))
            return np.asarray(losses.numpy(force=True), np.float64)

        return by_chunks(compute, *scores.shape)

    def slopes(self, scores: Floats, targets: Targets) -> Floats:
        return ScoreDerivatives(self, scores, targets).slopes

    def evaluation(self, scores: Floats, targets: Targets) -> tuple[Loss, Tensor, Floats | None]:
        """Return the quickest form of the loss and its argument, and any factor to a margin."""
        if self.of_margin is None:
            return self.function, self.outputs(scores), None
        factors = _MARGIN_FACTORS.take(targets, 0)
        return self.of_margin, torch.from_numpy(factors * scores), factors

    def tangent(self, scores: Floats, targets: Targets, change: Floats) -> tuple[Floats, Floats]:
        """Return a plane under each convex loss that touches it near ``scores + change``.

        It is given by its slopes, and by how far it lies under the loss at ``scores``.
        """
        if own := getattr(self.function, "tangent_plane", None):
            outputs = self.outputs(scores)
            first, depths = own(outputs, torch.from_numpy(targets), self.expand(change))
            return self.contract(first), depths.numpy()
        slopes = self.slopes(scores + change, targets)
        rise = self.values(scores + change, targets) - self.values(scores, targets)
        return slopes, np.einsum("ij,ij->i", slopes, change) - rise

    def outputs(self, scores: Floats) -> Tensor:
        return self.expand(scores + self.offset if self.offset else scores)

    def expand(self, change: Floats) -> Tensor:
        """Turn a change of scores into one of outputs."""
        # Each class lies together in memory, as reducing a short last axis is slow.
        if not self._reduced:
            few = 1 < change.shape[1] < _MANY_CLASSES
            return torch.from_numpy(np.asfortranarray(change) if few else change)
        product = np.multiply if len(self.basis) == 1 else np.matmul
        return torch.from_numpy(product(self.basis.T, change.T).T)

    def scores(self, outputs: Floats) -> Floats:
        """Turn outputs, or anything that is linear in them, into scores."""
        if self._reduced:
            return outputs @ self.basis.T
        return outputs - outputs.mean(1, keepdims=True) if self.has_free_shift else outputs

    def contract(self, gradient: Tensor) -> Floats:
        """Turn a gradient in the outputs into one in the scores."""
        return (self.basis @ gradient.numpy().T).T if self._reduced else gradient.numpy()


class ScoreDerivatives:
    """The derivatives of each row's loss in its scores."""

    def __init__(self, loss: LossOfScores, scores: Floats, targets: Targets) -> None:
        self._loss, self._found = loss, dict[int, Any]()

        def compute(part: slice) -> Floats:
            function, outputs, factors = loss.evaluation(scores[part], targets[part])
            found = loss_derivatives(function, outputs, torch.from_numpy(targets[part]))
            self._found[part.start] = found
            return loss.contract(found.first) if factors is None else factors * found.first.numpy()

        self.slopes = by_chunks(compute, *scores.shape)

    def times_hessian(self, change: Floats) -> Floats:
        def compute(part: slice) -> Floats:
            found = self._found[part.start]
            if self._loss.of_margin is not None:
                return np.asarray(2 * found.second.numpy() * change[part])
            return self._loss.contract(found.times_hessian(self._loss.expand(change[part])))

        return by_chunks(compute, *change.shape)

    def diagonal(self) -> Floats:
        """Return the diagonal of each row's Hessian, in a basis that is not reduced."""
        if self.slopes.shape[1] == 1:
            return self.times_hessian(np.ones_like(self.slopes))
        return by_chunks(lambda part: self._found[part.start].second.numpy(), *self.slopes.shape)
