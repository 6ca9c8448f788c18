"""A training problem as arrays, for a linear model."""

from functools import cached_property
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from riskzoo_core import Problem, RiskzooError, Rows, SpectralRisk
from riskzoo_functionals import WithExposure
from riskzoo_optimizers.convex.arrays import Floats, chunks
from riskzoo_optimizers.convex.design import build_design
from riskzoo_optimizers.convex.extremes import Bulk, some_rows, typical_size
from riskzoo_optimizers.convex.losses import LossOfScores, Targets
from riskzoo_optimizers.convex.matrix import Matrix
from riskzoo_optimizers.convex.spectrum import Spectrum
from riskzoo_tables import SparseRows, dense_columns

SEPARATION_L2 = 1e-4
_CLEAR_MARGIN = 1e-9
_ORDINARY_DISTANCE = 6.0
_OUTLIER_LOSS = 1000
_WORST_START = 20
_QUICK_TO_WHITEN = 100
_LEAST_PENALTY, _LEAST_ROUGH_PENALTY = 1e-13, 1e-6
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
        method: How it will be solved. Only ``newton`` gains from the fewest scores. ``cg`` has a
            preconditioner of its own, so with a penalty it needs many features only scaled.

    Attributes:
        masses: Each row's share of the sample.
        distances: With ``robust``, how far each row lies from the bulk.
        robust_masses: The masses, which with ``robust`` are lowered for remote rows.
        unit: Turns a value of this objective into one of the source problem's.
    """

    def __init__(
        self, source: Problem, separable: bool = False, robust: bool = False, method: str = "lbfgs"
    ) -> None:
        self.source, self.model = source, cast(nn.Linear, source.model)
        self._inputs, targets, self.masses = _rows_with_weight(source)
        self.loss = LossOfScores(source.loss_function, self.model.out_features, method == "newton")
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
        few = dense_columns(self._inputs).shape[1] <= _QUICK_TO_WHITEN * len(self.loss.basis) ** 0.5
        whiten = few or not (method == "cg" and l2 > _LEAST_PENALTY)
        self.design = build_design(
            self._inputs, self.robust_masses, bias, l2, l2_on_standardized=separable, whiten=whiten
        )
        self.matrix, self.penalties = self.design.matrix, self.design.penalties[:, None]
        self.shape = (self.matrix.width, len(self.loss.basis))
        self.may_separate = "no_minimum" in self.loss.traits and l2 == 0
        self._first_losses = self.loss.values(np.zeros((len(targets), self.shape[1])), self.targets)
        if not np.isfinite(self._first_losses).all():
            raise RiskzooError("The losses of a constant prediction are NaN or infinite.")
        self._first_worst = self._first_losses.max()

    def _temper(self) -> None:
        columns = dense_columns(self._inputs), torch.from_numpy(self.targets[:, None])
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
        if "log_link" in self.loss.traits and constants[0] > 0:
            exposure = np.exp(self.targets[:, 1]) @ self.robust_masses if targets.ndim > 1 else 1
            # Training has already centred the outputs, which makes 0 a good guess too.
            constants = [0.0, np.log(constants[0] / exposure)]
        elif not self.loss.degree:
            constants += [*_LINKED_OUTPUTS]
        values = [
            masses @ self.loss.values(np.full((len(masses), 1), c), targets) for c in constants
        ]
        return float(constants[np.nan_to_num(values, nan=np.inf).argmin()])

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum(cast(SpectralRisk, self.source.risk), self.masses)

    @cached_property
    def rough_matrix(self) -> Matrix:
        """The matrix for Hessians, in float32 if that pays and the penalty outweighs rounding."""
        penalties = self.design.penalties[: len(self.design.inverse)]
        pays = len(penalties) > _QUICK_TO_WHITEN or (len(penalties) and self.shape[1] > 1)
        if not pays or penalties.min() < _LEAST_ROUGH_PENALTY:
            return self.matrix
        return Matrix(self.matrix.dense.astype(np.float32), self.matrix.sparse)

    @cached_property
    def ordinary_share(self) -> float:
        """The share of the objective that is not due to extreme targets.

        Under a robust loss those add a huge constant, by which no tolerance should be measured.
        """
        if self.loss.degree == 2:
            return 1.0
        sizes = np.abs(self._first_losses)
        ordinary = np.minimum(sizes, _OUTLIER_LOSS * typical_size(sizes[some_rows(len(sizes))]))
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

    def charge(self, slope: Floats, coefficients: Floats, step: Floats) -> float:
        """Bound what a model could still gain from a slope that is left after a step.

        A penalty limits that. Without one, the optimum is taken to be no further away than the
        coefficients are long, which is safe for whitened features.
        """

        def by_distance(chosen: slice | NDArray[np.bool_]) -> float:
            lengths = (np.linalg.norm(each[chosen]) for each in (coefficients, step))
            return float(np.linalg.norm(slope[chosen]) * (sum(lengths) + 1))

        held = self.design.penalties > _LEAST_PENALTY
        charge = float((np.square(slope[held]) / self.penalties[held]).sum()) / 2
        charge += by_distance(~held)
        return min(charge, by_distance(slice(None))) if self.design.is_white else charge

    @torch.no_grad()
    def start(self) -> Floats | None:
        """Return the model's own coefficients, if the problem offers them and they are safe."""
        if not self.source.warm_start:
            return None
        weights, bias = self.model.weight.double().cpu().numpy().T, self.model.bias
        intercepts = np.zeros(1) if bias is None else bias.double().cpu().numpy() - self._center
        start = self.loss.scores(self.design.coefficients(weights, intercepts)) / self._scale
        # Far up the straight part of a loss there is no curvature to guide a Newton step.
        worst = self.loss.values(self.matrix @ start, self.targets).max()
        return start if worst <= _WORST_START * abs(self._first_worst) else None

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
        outputs, dense = (
            np.empty((len(self.masses), self.model.out_features)),
            dense_columns(self._inputs),
        )
        weights, others = self.model.weight.tensor_split([dense.shape[1]], 1)
        for rows in chunks(*dense.shape):
            part = functional.linear(dense[rows].to(weights), weights, self.model.bias)
            outputs[rows] = part.cpu().double().numpy()
        if isinstance(self._inputs, SparseRows):
            outputs += self._inputs.sparse @ others.cpu().double().numpy().T
        scores = self.loss.scores((outputs - self._center) / self._scale)
        return self.objective(coefficients, self.loss.values(scores, self.targets))


def as_targets(problem: Problem, targets: Tensor) -> Tensor:
    """Return class numbers as int64, and other targets as float64."""
    several = cast(nn.Linear, problem.model).out_features > 1
    classes = problem.classifies or (several and not targets.is_floating_point())
    return targets.detach().cpu().to(torch.int64 if classes else torch.float64)


def _rows_with_weight(problem: Problem) -> tuple[Rows, Tensor, Floats]:
    inputs, targets = problem.inputs, problem.targets.detach().cpu().reshape(-1)
    weights = np.ones(len(targets))
    if problem.weights is not None:
        weights = problem.weights.detach().cpu().double().numpy()
    if weights.shape != targets.shape:
        raise RiskzooError(f"There are {len(targets)} rows, and weights of shape {weights.shape}.")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise RiskzooError("Sample weights must be finite, not negative and not all zero.")
    weights = weights / weights.max()
    if not weights.all():
        kept = torch.from_numpy(np.flatnonzero(weights))
        inputs = inputs.subset(kept) if isinstance(inputs, SparseRows) else inputs[kept]
        targets, weights = targets[kept], weights[weights > 0]
    return inputs, targets, weights / weights.sum()
