"""A training problem as arrays, for a linear model under a convex spectral risk."""

import math
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from riskzoo_core import Problem, RiskzooError, SpectralRisk, UnsuitableError
from riskzoo_optimizers.convex.arrays import Floats, Indices, chunks
from riskzoo_optimizers.convex.design import build_design
from riskzoo_optimizers.convex.losses import Logistic, Loss, Softmax, Squared, Targets
from riskzoo_optimizers.convex.spectrum import Spectrum, require_convex_spectral
from riskzoo_optimizers.requirements import require_fixed

SEPARATION_L2 = 1e-4
SEPARATION_NOTE = (
    "The classes can be separated without error, so the risk has no minimiser: it falls for ever "
    f"as the weights grow. A penalty of l2 = {SEPARATION_L2:g} on standardised features was added "
    "to keep them finite. Set l2 to choose your own."
)
_SURELY_RIGHT = math.log(2) - 1e-9


class SeparableError(Exception):
    """A model without a penalty classifies every row rightly, so no model is the best."""


class ConvexSolver:
    """What the solvers of a :class:`LinearProblem` accept."""

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        """Raise :class:`~riskzoo_core.errors.UnsuitableError` unless the problem is convex."""
        require_fixed(problem.risk)
        require_convex_spectral(problem.risk)
        if not (problem.is_linear and cast(Tensor, problem.inputs).is_floating_point()):
            raise UnsuitableError("It needs the linear model on a matrix of features.")
        if problem.loss not in ("squared", "cross_entropy"):
            raise UnsuitableError("It needs the squared or the cross_entropy loss.")
        if not all(parameter.requires_grad for parameter in problem.model.parameters()):
            raise UnsuitableError("It fits every parameter, and some are frozen.")
        return {}

    def solve(self, problem: Problem) -> dict[str, Any]:
        """Write the solution into ``problem.model`` and return diagnostics."""
        self.options_for(problem)
        try:
            return self.fit(LinearProblem(problem))
        except SeparableError:
            # Outside this block, where the traceback no longer holds the first copy of the rows.
            pass
        report = self.fit(LinearProblem(problem, separable=True))
        return report | {"added_l2": SEPARATION_L2, "notes": [SEPARATION_NOTE, *report["notes"]]}

    def fit(self, linear: "LinearProblem") -> dict[str, Any]:
        raise NotImplementedError


class LinearProblem:
    """Minimise ``spectrum.value(losses(matrix @ coefficients)) + penalty(coefficients)``.

    Rows of no weight are gone, the features are whitened and a numeric target is standardised.

    Attributes:
        masses: Each row's share of the sample.
        unit: Turns a value of this objective into one of the source problem's.
    """

    def __init__(self, source: Problem, separable: bool = False) -> None:
        self.source, self.model = source, cast(nn.Linear, source.model)
        inputs, targets, self.masses = _rows_with_weight(source)
        self._inputs = inputs
        bias, outputs = self.model.bias is not None, self.model.out_features
        l2 = SEPARATION_L2 if separable else source.l2
        self.design = build_design(inputs, self.masses, bias, l2, l2_on_standardized=separable)
        self.matrix, self.penalties = self.design.matrix, self.design.penalties[:, None]
        self.spectrum = Spectrum(cast(SpectralRisk, source.risk), self.masses)
        classifies = source.loss == "cross_entropy"
        self.may_separate = classifies and l2 == 0
        self._center, self._scale = 0.0, 1.0
        self.loss: Loss
        self.targets: Targets
        if classifies:
            self.loss = Logistic() if outputs == 2 else Softmax(outputs)
            self.targets = targets.long().numpy()
        else:
            self.loss, values = Squared(), targets.double().numpy()
            if not np.isfinite(values).all():
                raise RiskzooError("The training targets hold NaN or infinite values.")
            self._center = bias * float(values[0] + self.masses @ (values - values[0]))
            self._scale = math.sqrt(self.masses @ np.square(values - self._center)) or 1.0
            self.targets = (values - self._center) / self._scale
        self.unit = self._scale**2
        self.shape = (self.matrix.shape[1], len(self.loss.basis))

    def losses(self, scores: Floats) -> Floats:
        losses = self.loss.values(scores, self.targets)
        if self.may_separate and losses.max() < _SURELY_RIGHT:
            raise SeparableError
        return losses

    def penalty(self, coefficients: Floats) -> float:
        return float(np.vdot(self.penalties * coefficients, coefficients)) / 2

    def objective(self, coefficients: Floats, losses: Floats | None = None) -> float:
        if losses is None:
            losses = self.losses(self.matrix @ coefficients)
        return self.spectrum.value(losses) + self.penalty(coefficients)

    def features(self, rows: Indices | None, copies: int = 1) -> Iterator[tuple[slice, Floats]]:
        """Yield the features of some rows, or of all, in chunks, each with its place among them."""
        for part in chunks(len(self.matrix if rows is None else rows), self.shape[0] * copies):
            yield part, self.matrix[part] if rows is None else self.matrix.take(rows[part], 0)

    def pull_back(self, slopes: Floats, rows: Indices | None) -> Floats:
        """Turn a gradient in the scores of some rows into one in the coefficients."""
        if rows is None:
            return self.matrix.T @ slopes
        if 3 * len(rows) > len(self.matrix):
            spread = np.zeros((len(self.matrix), self.shape[1]))
            spread[rows] = slopes
            return self.matrix.T @ spread
        return sum((x.T @ slopes[part] for part, x in self.features(rows)), np.zeros(self.shape))

    @torch.no_grad()
    def write(self, coefficients: Floats) -> None:
        """Put a solution into the model, in the model's own type and on its device."""
        weights, intercepts = self.design.restore(coefficients @ self.loss.basis * self._scale)
        pairs = ((self.model.weight, weights.T), (self.model.bias, intercepts + self._center))
        for parameter, values in pairs:
            if parameter is not None:
                parameter.copy_(torch.from_numpy(values).to(parameter.dtype))

    @torch.no_grad()
    def objective_as_stored(self, coefficients: Floats) -> float:
        """Return the objective that the model reaches with the written coefficients."""
        scores = np.empty((len(self.masses), self.shape[1]))
        for rows in chunks(*self._inputs.shape):
            outputs = self.model(self._inputs[rows].to(self.model.weight)).cpu().double().numpy()
            scores[rows] = (outputs - self._center) / self._scale @ self.loss.basis.T
        return self.objective(coefficients, self.loss.values(scores, self.targets))


def _rows_with_weight(problem: Problem) -> tuple[Tensor, Tensor, Floats]:
    inputs, targets = cast(Tensor, problem.inputs), problem.targets.detach().cpu().reshape(-1)
    weights = np.ones(len(targets))
    if problem.weights is not None:
        weights = problem.weights.detach().cpu().double().numpy()
    if weights.shape != targets.shape:
        raise RiskzooError(f"There are {len(targets)} rows, and weights of shape {weights.shape}.")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise RiskzooError("Sample weights must be finite, not negative and not all zero.")
    weights = weights / weights.max()
    if not weights.all():
        kept = torch.from_numpy(weights > 0)
        inputs, targets, weights = inputs.cpu()[kept], targets[kept], weights[weights > 0]
    return inputs, targets, weights / weights.sum()
