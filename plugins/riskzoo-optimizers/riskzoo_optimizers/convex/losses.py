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
from riskzoo_optimizers.convex.arrays import Floats

Targets = NDArray[Any]
_MARGIN_FACTORS = np.sqrt(2) * np.array([[1.0], [-1.0]])


class WithExposure:
    """A loss whose targets have the log exposure as a second column, so that rows keep theirs."""

    def __init__(self, loss: Loss) -> None:
        self.loss = loss

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.loss(outputs + targets[:, 1:], targets[:, 0])

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        found = loss_derivatives(self.loss, outputs + targets[:, 1:], targets[:, 0])
        return found.first, found.second


class LossOfScores:
    """A loss of the outputs ``scores @ basis + offset``. Scores have a row for each example.

    Where adding a constant to all logits changes no loss, ``k`` classes have ``k - 1`` scores,
    which the orthonormal ``basis`` turns into logits of the same norm.
    """

    def __init__(self, loss: Loss, outputs: int) -> None:
        self.function = deepcopy(loss).cpu().double() if isinstance(loss, nn.Module) else loss
        self.traits = traits_of(loss)
        self.degree: float | None = getattr(loss, "degree", None)
        self._reduced = "shift_invariant" in self.traits and outputs > 1
        self.basis: Floats = -scipy.linalg.helmert(outputs) if self._reduced else np.eye(outputs)
        self.offset = 0.0
        two_classes = self.basis.shape == (1, 2)
        self.of_margin = getattr(self.function, "of_margin", None) if two_classes else None

    def values(self, scores: Floats, targets: Targets) -> Floats:
        function, outputs, _ = self.evaluation(scores, targets)
        losses = function(outputs, torch.from_numpy(targets))
        return np.asarray(losses.numpy(force=True), np.float64)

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
        if not self._reduced:
            return torch.from_numpy(change)
        # Each class lies together in memory, as reducing a short last axis is slow.
        product = np.multiply if len(self.basis) == 1 else np.matmul
        return torch.from_numpy(product(self.basis.T, change.T).T)

    def contract(self, gradient: Tensor) -> Floats:
        """Turn a gradient in the outputs into one in the scores."""
        return (self.basis @ gradient.numpy().T).T if self._reduced else gradient.numpy()


class ScoreDerivatives:
    """The derivatives of each row's loss in its scores."""

    def __init__(self, loss: LossOfScores, scores: Floats, targets: Targets) -> None:
        function, outputs, factors = loss.evaluation(scores, targets)
        self._loss, self._factors = loss, factors
        self._found = loss_derivatives(function, outputs, torch.from_numpy(targets))
        first = self._found.first
        self.slopes = loss.contract(first) if factors is None else factors * first.numpy()

    def times_hessian(self, change: Floats) -> Floats:
        if self._factors is not None:
            return np.asarray(2 * self._found.second.numpy() * change)
        return self._loss.contract(self._found.times_hessian(self._loss.expand(change)))
