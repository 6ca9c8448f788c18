"""The risk made differentiable, by charging its weights for moving away from a centre."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from riskzoo_optimizers.convex.arrays import Floats, chunks
from riskzoo_optimizers.convex.linear_problem import LinearProblem
from riskzoo_optimizers.convex.spectrum import Projection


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

    def __init__(self, objective: Smoothed, coefficients: Floats, scores: Floats | None = None):
        problem = objective.problem
        self.objective, self.problem, self.coefficients = objective, problem, coefficients
        self.scores = problem.matrix @ coefficients if scores is None else scores
        self.losses = problem.losses(self.scores)
        charge = 0.0
        if objective.width == math.inf or problem.spectrum.is_mean:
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
    def slopes(self) -> Floats:
        """The derivative of each active row's loss in its scores."""
        return self.problem.loss.slopes(self.active(self.scores), self.active(self.problem.targets))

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
        scores, active_flows = self.active(self.scores), self.active(flows)
        blocks = np.zeros((outputs, width, outputs * width))
        for part, x in problem.features(projection.rows, outputs):
            curve, slopes = problem.loss.curvature(scores[part]), self.slopes[part]
            for i, unit in enumerate(np.eye(outputs)):
                second = self.weights[part, None] * curve(np.broadcast_to(unit, slopes.shape))
                second += (active_flows[part] * slopes[:, i])[:, None] * slopes
                if outputs == 1:
                    # A matrix times its own transpose costs half as much.
                    root = x * np.sqrt(second)
                    blocks[0] += root.T @ root
                else:
                    scaled = second[:, i:, None] * x[:, None]
                    blocks[i, :, i * width :] += x.T @ scaled.reshape(len(x), -1)
        hessian = np.triu(blocks.reshape(outputs * width, outputs * width))
        hessian += np.triu(hessian, 1).T
        hessian[np.diag_indices_from(hessian)] += np.tile(problem.penalties[:, 0], outputs)
        if not fixed_weights and len(projection.pooled):
            hessian -= self._products_of_pool_means(flows)
        return hessian

    def _products_of_pool_means(self, flows: Floats) -> Floats:
        problem, rows, bounds = self.problem, self.projection.pooled, self.projection.bounds
        flows = flows.take(rows)
        totals = np.add.reduceat(flows, bounds[:-1])
        shares = flows / np.sqrt(np.where(totals > 0, totals, 1)).repeat(np.diff(bounds))
        slopes = problem.loss.slopes(self.scores.take(rows, 0), problem.targets.take(rows))
        size = self.coefficients.size
        products = np.zeros((size, size))
        for pools in chunks(len(totals), size):
            edges = bounds[pools.start : pools.stop + 1]
            part, shape = slice(edges[0], edges[-1]), (len(edges) - 1, len(problem.matrix))
            sums = [
                csr_array((shares[part] * column, rows[part], edges - edges[0]), shape)
                @ problem.matrix
                for column in slopes[part].T
            ]
            joined = np.hstack(sums)
            products += joined.T @ joined
        return products
