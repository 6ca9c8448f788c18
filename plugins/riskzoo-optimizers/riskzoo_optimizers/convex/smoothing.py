"""The risk made differentiable, by charging its weights for moving away from a centre."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from riskzoo_optimizers.convex.arrays import Floats, Indices, chunks
from riskzoo_optimizers.convex.linear_problem import LinearProblem
from riskzoo_optimizers.convex.losses import ScoreDerivatives
from riskzoo_optimizers.convex.spectrum import Projection

_MOST_DENSE_CELLS = 20_000


@dataclass(frozen=True)
class Smoothed:
    """The largest ``E[r * loss] - (width / 2) * E[(r - center)^2]`` over the allowed densities r.

    The penalty on the coefficients is added to it.
    """

    problem: LinearProblem
    center: Floats
    width: float


class Point:
    """A smoothed objective at some coefficients. Each derivative is computed when first used.

    Attributes:
        weights: The example weights of the active rows, which are those that have any.
        weighted: The weighted mean loss plus the penalty.
        value: The smoothed objective.
    """

    def __init__(
        self,
        objective: Smoothed,
        coefficients: Floats,
        scores: Floats | None = None,
        losses: Floats | None = None,
    ) -> None:
        problem = objective.problem
        self.objective, self.problem, self.coefficients = objective, problem, coefficients
        self.scores = problem.matrix @ coefficients if scores is None else scores
        self.losses = problem.losses(self.scores) if losses is None else losses
        charge = 0.0
        overflowed = not math.isfinite(self.losses.sum())
        if objective.width == math.inf or problem.spectrum.is_mean or overflowed:
            self.projection = Projection.fixed(objective.center)
        else:
            target = self.losses / objective.width + objective.center
            self.projection = problem.spectrum.project(target)
            moves = np.subtract(self.projection.densities, objective.center, out=target)
            charge = objective.width / 2 * float(problem.masses @ np.square(moves, out=moves))
        self.weights = self.active(problem.masses) * self.active(self.projection.densities)
        self.weighted = float(self.weights @ self.active(self.losses))
        self.weighted += problem.penalty(coefficients)
        self.value = self.weighted - charge

    def active(self, values: NDArray[Any]) -> NDArray[Any]:
        rows = self.projection.rows
        return values if rows is None else values.take(rows, 0)

    @cached_property
    def derivatives(self) -> ScoreDerivatives:
        """The derivatives of each active row's loss in its scores."""
        targets = self.active(self.problem.targets)
        return ScoreDerivatives(self.problem.loss, self.active(self.scores), targets)

    @property
    def slopes(self) -> Floats:
        return self.derivatives.slopes

    @cached_property
    def gradient(self) -> Floats:
        pulled = self.problem.pull_back(self.weights[:, None] * self.slopes, self.projection.rows)
        return pulled + self.problem.penalties * self.coefficients

    def derivative(self, step: Floats, change: Floats) -> float:
        """Return the derivative along a step, given how it changes the scores."""
        through_losses = np.vdot(self.weights[:, None] * self.slopes, self.active(change))
        return float(through_losses + np.vdot(self.problem.penalties * self.coefficients, step))

    def hessian(self, fixed_weights: bool = False) -> Floats:
        """Return the Hessian in the coefficients, taken score by score.

        Within a pool, weight flows to the rows whose loss rises most. That adds the covariance of
        their gradients, over the width, to the Hessian at fixed weights.
        """
        problem, projection = self.problem, self.projection
        width, outputs = problem.shape
        flows = np.zeros(len(problem.masses))
        if not fixed_weights:
            pooled = projection.pooled[projection.densities.take(projection.pooled) > 0]
            flows[pooled] = problem.masses.take(pooled) / self.objective.width
        active_flows, slopes = self.active(flows), self.slopes
        blocks = np.zeros((outputs, width, outputs * width))
        for i, unit in enumerate(np.eye(outputs)):
            second = self.derivatives.times_hessian(np.ones_like(slopes) * unit)[:, i:]
            second = self.weights[:, None] * second
            second += (active_flows * slopes[:, i])[:, None] * slopes[:, i:]
            for part, x in problem.features(projection.rows, outputs - i):
                if outputs == 1:
                    # A matrix times its own transpose costs half as much.
                    root = x * np.sqrt(np.maximum(second[part], 0))
                    blocks[0] += root.T @ root
                else:
                    scaled = second[part, :, None] * x[:, None]
                    blocks[i, :, i * width :] += x.T @ scaled.reshape(len(x), -1)
        hessian = blocks.reshape(outputs * width, outputs * width)
        if outputs > 1:
            hessian = np.triu(hessian) + np.triu(hessian, 1).T
        hessian.flat[:: len(hessian) + 1] += np.tile(problem.penalties[:, 0], outputs)
        if not fixed_weights and len(projection.pooled):
            hessian -= self._products_of_pool_means(flows)
        return hessian

    def _products_of_pool_means(self, flows: Floats) -> Floats:
        problem, rows, bounds = self.problem, self.projection.pooled, self.projection.bounds
        flows = flows.take(rows)
        totals = np.add.reduceat(flows, bounds[:-1])
        shares = flows / np.sqrt(np.where(totals > 0, totals, 1)).repeat(np.diff(bounds))
        # A pooled row that is not active has no flow, so any slope serves for it.
        active = self.projection.rows
        slopes = self.slopes.take(
            rows if active is None else active.searchsorted(rows), 0, mode="clip"
        )
        size = self.coefficients.size
        products = np.zeros((size, size))
        for pools in chunks(len(totals), size):
            edges = bounds[pools.start : pools.stop + 1]
            part = slice(edges[0], edges[-1])
            sums = [
                _pool_sums(problem.matrix, rows[part], shares[part] * column, edges - edges[0])
                for column in slopes[part].T
            ]
            joined = np.hstack(sums)
            products += joined.T @ joined
        return products


def _pool_sums(matrix: Floats, rows: Indices, factors: Floats, edges: Indices) -> Floats:
    """Sum ``factors * matrix[rows]`` between the edges. Few rows do not repay a sparse matrix."""
    if len(rows) * matrix.shape[1] <= _MOST_DENSE_CELLS:
        return np.add.reduceat(factors[:, None] * matrix.take(rows, 0), edges[:-1])
    shape = (len(edges) - 1, len(matrix))
    return np.asarray(scipy.sparse.csr_array((factors, rows, edges), shape) @ matrix)
