"""Bounds on the best objective: from above by a model, and from below by duality."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from riskzoo_optimizers.convex.arrays import Floats
from riskzoo_optimizers.convex.linear_problem import LinearProblem
from riskzoo_optimizers.convex.smoothing import Point

_PERFECT_FIT = 1e-6
_NO_GAIN = 1e-5
_FINEST_AIM = 1e-14
_VISIBLE = 1e-3
_STILL_MOVING = 0.3
_UNBOUNDED_NOTE = (
    "Some rows can be separated from the other classes without error, as when a rare category "
    "holds one class only. The risk then has no minimiser, so their weights are large and mean "
    "little. A small l2, such as 1e-4, tames them."
)


class Certificate:
    """The best coefficients so far, and a proof of how far they are from the optimum.

    Attributes:
        aim: The tolerance, narrowed where extreme targets inflate the objective.
    """

    def __init__(
        self,
        problem: LinearProblem,
        tol: float,
        advance: Callable[[float, float], None] | None = None,
    ) -> None:
        self.problem, self.tol, self._advance, self._still_moving = problem, tol, advance, False
        self.aim = max(tol * problem.ordinary_share, _FINEST_AIM)
        self.best = np.zeros(problem.shape)
        self.upper = self._at_zero = problem.objective(self.best)
        floor = 0.0 if "nonnegative" in problem.loss.traits else -math.inf
        self.lower = floor if self.best.size else self.upper

    @property
    def gap(self) -> float:
        return max(self.upper - self.lower, 0.0)

    @property
    def holds(self) -> bool:
        """Whether the gap is within the aim."""
        return self.gap <= self.aim * self.scale

    @property
    def scale(self) -> float:
        """What the tolerance is a share of: the objective, unless that is mere rounding error."""
        return max(abs(self.upper), _PERFECT_FIT * (abs(self._at_zero) or 1))

    def offer(self, coefficients: Floats, objective: float) -> None:
        """Keep these coefficients if they are the best so far."""
        if objective < self.upper:
            self.best, self.upper = coefficients, objective

    def show_progress(self, share: float) -> None:
        """Count the digits gained, given the share of the objective that is left to gain."""
        if self._advance and self.aim < share < 1:
            self._advance(-math.log(share), -math.log(self.aim))

    def prove(self, point: Point, step: Floats) -> None:
        """Raise the lower bound, given the Newton step of the loss at a point's example weights."""
        # The bound without a step serves where the loss is linear on all the active rows.
        charge = self.problem.charge(point.gradient, point.coefficients, 0 * step)
        self.lower, self._still_moving = max(self.lower, point.weighted - charge), False
        if step.any():
            change = point.active(self.problem.matrix @ step)
            self.lower = max(self.lower, _lower_bound(point, step, change))
            self._still_moving = bool(np.abs(change).max() > _STILL_MOVING)

    def conclude(self, solver: str, advice: str) -> dict[str, Any]:
        """Write the best coefficients into the model, and return diagnostics."""
        problem, notes, converged = self.problem, [], self.gap <= self.tol * self.scale
        if self._at_zero - self.lower <= min(self.aim, _NO_GAIN) * abs(self._at_zero):
            # Say plainly that the features are of no use, rather than leave noise in the weights.
            self.best, self.upper = np.zeros(problem.shape), self._at_zero
        elif problem.may_separate and converged and self._still_moving:
            notes.append(_UNBOUNDED_NOTE)
        if not converged:
            notes.append(
                f"{solver} proved only that the objective is within "
                f"{100 * self.gap / self.scale:.2g}% of its optimum, and not {100 * self.tol:g}%. "
                + advice
            )
        problem.write(self.best)
        if (lost := problem.objective_as_stored(self.best) - self.upper) > _VISIBLE * self.scale:
            notes.append(
                f"Rounding to {problem.model.weight.dtype} raised the objective by "
                f"{100 * lost / self.scale:.2g}%, as large weights cancel one another. Set a small "
                "l2, drop features that nearly repeat others, or use a float64 model."
            )
        return {
            "objective": self.upper * problem.unit,
            "gap": self.gap * problem.unit if self.gap < math.inf else None,
            "converged": converged,
            "notes": notes,
        }


def _lower_bound(point: Point, step: Floats, change: Floats) -> float:
    """Bound the optimum, given the Newton step at the point's weights and its change of scores.

    The risk is at least any allowed weighted mean of the losses, and each loss is at least any of
    its tangent planes. The planes at the end of a Newton step have slopes that nearly cancel, so
    their sum hardly depends on the coefficients. The slope that is left is charged for.
    """
    problem = point.problem
    scores, targets = point.active(point.scores), point.active(problem.targets)
    slopes, depths = problem.loss.tangent(scores, targets, change)
    left = problem.matrix.pull_back(point.weights[:, None] * slopes, point.projection.rows)
    left += problem.penalties * (point.coefficients + step)
    charge = problem.charge(left, point.coefficients, step)
    return float(point.weighted - point.weights @ depths - problem.penalty(step) - charge)
