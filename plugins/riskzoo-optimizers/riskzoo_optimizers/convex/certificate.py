"""Bounds on the best objective: from above by a model, and from below by duality."""

import numpy as np

from riskzoo_optimizers.convex.arrays import Floats
from riskzoo_optimizers.convex.descent import Descent
from riskzoo_optimizers.convex.linear_problem import LinearProblem
from riskzoo_optimizers.convex.smoothing import Point

_PERFECT_FIT = 1e-6
_STILL_MOVING = 0.3


class Certificate:
    """The best coefficients so far, and a proof of how far they are from the optimum.

    Attributes:
        unbounded: Whether some scores would go on growing if the tolerance were smaller.
    """

    def __init__(self, problem: LinearProblem, tol: float) -> None:
        self.problem, self.tol, self.unbounded = problem, tol, False
        self.best = np.zeros(problem.shape)
        self.upper = self._at_zero = problem.objective(self.best)
        self.lower = 0.0 if self.best.size else self.upper

    @property
    def gap(self) -> float:
        return max(self.upper - self.lower, 0.0)

    @property
    def holds(self) -> bool:
        """Whether the gap is within the tolerance."""
        return self.gap <= self.tol * self._scale

    @property
    def _scale(self) -> float:
        # The objective of a perfect fit is rounding error, of which no share can be proved.
        return max(self.upper, _PERFECT_FIT * self._at_zero)

    def improve(self, point: Point, descent: Descent) -> float:
        """Tighten the bounds. Return the relative gap that the example weights account for."""
        problem = self.problem
        value = problem.spectrum.value(point.losses) + problem.penalty(point.coefficients)
        if value < self.upper:
            self.best, self.upper = point.coefficients, value
        slack = (self.upper - point.weighted) / self._scale
        if slack <= self.tol or descent.steps >= descent.budget:
            step = descent.step_at_fixed_weights(point)
            change = point.active(problem.matrix @ step)
            self.lower = max(self.lower, _lower_bound(point, step, change))
            moving = bool(np.abs(change).max() > _STILL_MOVING)
            self.unbounded = problem.may_separate and self.holds and moving
        if self._at_zero - self.lower <= self.tol * self._at_zero:
            # Say plainly that the features are of no use, rather than leave noise in the weights.
            self.best, self.upper, self.unbounded = np.zeros(problem.shape), self._at_zero, False
        return slack


def _lower_bound(point: Point, step: Floats, change: Floats) -> float:
    """Bound the optimum, given the Newton step at the point's weights and its change of scores.

    The risk is at least any allowed weighted mean of the losses, and each loss is at least any of
    its tangent planes. The planes that a Newton step predicts have slopes that cancel, so their
    sum is the same for all coefficients. Whatever slope the linear solve leaves is charged for
    over a distance as long as the coefficients.
    """
    problem = point.problem
    scores, targets = point.active(point.scores), point.active(problem.targets)
    slopes, depths = problem.loss.tangent(scores, targets, change)
    left = problem.pull_back(point.weights[:, None] * slopes, point.projection.rows)
    left += problem.penalties * (point.coefficients + step)
    distance = np.linalg.norm(point.coefficients) + np.linalg.norm(step) + 1
    charge = np.linalg.norm(left) * distance
    return float(point.weighted - point.weights @ depths - problem.penalty(step) - charge)
