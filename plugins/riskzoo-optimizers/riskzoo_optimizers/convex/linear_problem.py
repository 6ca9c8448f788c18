"""A training problem as arrays, for a linear model."""

from collections.abc import Iterator
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from riskzoo_core import Problem, RiskzooError, SpectralRisk
from riskzoo_optimizers.convex.arrays import Floats, Indices, chunks
from riskzoo_optimizers.convex.design import build_design
from riskzoo_optimizers.convex.extremes import Bulk, some_rows, typical_size
from riskzoo_optimizers.convex.losses import LossOfScores, Targets, WithExposure
from riskzoo_optimizers.convex.spectrum import Spectrum

SEPARATION_L2 = 1e-4
_CLEAR_MARGIN = 1e-9
_ORDINARY_DISTANCE = 6.0
_WILD_LOSS = 1000
_LINKED_OUTPUTS = np.arange(-40.0, 41.0, 2.0)


class SeparableError(Exception):
    """A model without a penalty classifies every row rightly, so no model is the best."""


class LinearProblem:
    """Minimise ``risk(losses(matrix @ coefficients)) + penalty(coefficients)``.

    Rows of no weight are gone and the features are whitened. Under a loss with a ``degree``, the
    target is standardised.

    Args:
        separable: Whether to add the penalty that separable classes need.
        robust: Whether to whiten as if remote rows lay nearer, for a risk that may ignore them.

    Attributes:
        masses: Each row's share of the sample.
        distances: With ``robust``, how far each row lies from the bulk.
        robust_masses: The masses, which with ``robust`` are lowered for remote rows.
        unit: Turns a value of this objective into one of the source problem's.
    """

    def __init__(self, source: Problem, separable: bool = False, robust: bool = False) -> None:
        self.source, self.model = source, cast(nn.Linear, source.model)
        self._inputs, targets, self.masses = _rows_with_weight(source)
        self.loss = LossOfScores(source.loss_function, self.model.out_features)
        self.targets: Targets = as_targets(source, targets).numpy()
        if not np.isfinite(self.targets).all():
            raise RiskzooError("The training targets hold NaN or infinite values.")
        self.robust_masses = self.masses
        if robust:
            self._temper()
        if source.log_exposure is not None:
            kept = ... if source.weights is None else source.weights.cpu() > 0
            self.targets = np.column_stack([self.targets, source.log_exposure.cpu()[kept]])
            self.loss.function = WithExposure(self.loss.function)
        bias, scale = self.model.bias is not None, 1.0
        center = self._best_constant() if bias and self.model.out_features == 1 else 0.0
        if self.loss.degree:
            scale = float(typical_size(self.targets[some_rows(len(targets))] - center))
            self.targets = (self.targets - center) / scale
        else:
            self.loss.offset = center
        self._center, self._scale, self.unit = center, scale, scale ** (self.loss.degree or 0)
        l2 = SEPARATION_L2 if separable else source.l2 * scale**2 / self.unit
        self.design = build_design(
            self._inputs, self.robust_masses, bias, l2, l2_on_standardized=separable
        )
        self.matrix, self.penalties = self.design.matrix, self.design.penalties[:, None]
        self.shape = (self.matrix.shape[1], len(self.loss.basis))
        self.may_separate = "no_minimum" in self.loss.traits and l2 == 0
        self._first_losses = self.loss.values(np.zeros((len(targets), self.shape[1])), self.targets)
        if not np.isfinite(self._first_losses).all():
            raise RiskzooError("The losses of a constant prediction are NaN or infinite.")
        self._first_worst = self._first_losses.max()

    def _temper(self) -> None:
        columns = self._inputs, torch.from_numpy(self.targets[:, None])
        self.distances = np.maximum(*(Bulk(matrix).distances(matrix) for matrix in columns))
        tempered = self.masses / np.square(np.maximum(self.distances, _ORDINARY_DISTANCE))
        self.robust_masses = tempered / tempered.sum()

    def _best_constant(self) -> float:
        """Pick among the mean, the median and, for a loss that may have a link, small numbers."""
        rows, plain = (
            some_rows(len(self.targets)),
            self.targets.reshape(len(self.targets), -1)[:, 0],
        )
        targets, masses = self.targets[rows], self.robust_masses[rows]
        constants = [plain[0] + self.robust_masses @ (plain - plain[0]), np.median(plain[rows])]
        if self.loss.degree == 2:
            return float(constants[0])
        constants += [] if self.loss.degree else [*_LINKED_OUTPUTS]
        values = [
            masses @ self.loss.values(np.full((len(masses), 1), c), targets) for c in constants
        ]
        return float(constants[np.nan_to_num(values, nan=np.inf).argmin()])

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum(cast(SpectralRisk, self.source.risk), self.masses)

    @cached_property
    def ordinary_share(self) -> float:
        """The share of the objective that is not due to wild targets.

        Under a robust loss those add a huge constant, by which no tolerance should be measured.
        """
        if self.loss.degree == 2:
            return 1.0
        sizes = np.abs(self._first_losses)
        ordinary = np.minimum(sizes, _WILD_LOSS * typical_size(sizes[some_rows(len(sizes))]))
        return float(self.masses @ ordinary / (self.masses @ sizes)) if sizes.any() else 1.0

    def losses(self, scores: Floats) -> Floats:
        losses = self.loss.values(scores, self.targets)
        if self.may_separate and losses.max() < self._first_worst:
            logits = self.loss.outputs(scores).numpy()
            own = np.take_along_axis(logits, self.targets[:, None], 1)
            if (logits > own - _CLEAR_MARGIN).sum() == len(logits):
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


def as_targets(problem: Problem, targets: Tensor) -> Tensor:
    """Return class numbers as int64, and other targets as float64."""
    several = cast(nn.Linear, problem.model).out_features > 1
    classes = problem.classifies or (several and not targets.is_floating_point())
    return targets.detach().cpu().to(torch.int64 if classes else torch.float64)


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
