"""Minimising a smoothed objective, by exact or rough Newton steps, or by L-BFGS."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from riskzoo_optimizers.convex.arrays import Floats, cholesky
from riskzoo_optimizers.convex.conjugate import ConjugateGradients
from riskzoo_optimizers.convex.hessian import Hessian
from riskzoo_optimizers.convex.linear_problem import LinearProblem
from riskzoo_optimizers.convex.smoothing import Point
from riskzoo_optimizers.convex.threads import run_lbfgs

_MOST_TRIALS = 30
_FLAT_ENOUGH = 0.3
_STRETCH = 3.0
_ROUGH_STEP, _FINE_STEP = 0.1, 1e-7
_PRODUCTS_A_STEP = 4
_COEFFICIENTS_A_PRODUCT = 6
_MOST_ROUGH_STEPS = 40
_MEMORY = 20
_LONG_ROUND = 8
_HIGHEST_RISE = 1e12


class _Trial(NamedTuple):
    length: float
    value: float
    slope: float


class NewtonDescent:
    """Newton steps with a line search.

    Attributes:
        steps: The steps taken so far, which never exceed the ``budget``.
        usual_steps: The steps that a smoothing of a well-chosen width takes.
        on_step: Is told what share of the objective each step promises to gain.
    """

    usual_steps = 5
    on_step: Callable[[float], None] | None = None

    def __init__(self) -> None:
        self.budget, self.steps = 2000, 0

    @property
    def effort(self) -> float:
        """The work done so far, in steps."""
        return self.steps

    def minimize(self, point: Point, accuracy: float) -> tuple[Point, bool]:
        """Descend until a step promises less than a share ``accuracy`` of the objective.

        Also return whether that happened before the round ran out of steps.
        """
        for _ in range(min(_LONG_ROUND * self.usual_steps, self.budget - self.steps)):
            step = self._step(point, accuracy)
            promise = -float(np.vdot(point.gradient, step))
            self.steps += 1
            if self.on_step and point.weighted:
                self.on_step(promise / abs(point.weighted))
            found = _search(point, step, promise) if promise > 0 else None
            if found is None or promise <= accuracy * abs(point.weighted):
                return found or point, True
            point = found
        return point, False

    def step_at_fixed_weights(self, point: Point, allowance: float) -> Floats:
        """Return the step that proves a bound. The slope that it leaves may cost ``allowance``."""
        return _exact_step(point, fixed_weights=True)

    def _step(self, point: Point, accuracy: float) -> Floats:
        return _exact_step(point, fixed_weights=False)


class IterativeDescent(NewtonDescent):
    """The same with steps that conjugate gradients find roughly."""

    usual_steps = 8

    def __init__(self, problem: LinearProblem, budget: int | None) -> None:
        self.budget, self.steps = budget or 5000, 0
        self.systems = ConjugateGradients(problem)

    @property
    def effort(self) -> float:
        return self.steps + self.systems.products / _PRODUCTS_A_STEP

    def step_at_fixed_weights(self, point: Point, allowance: float) -> Floats:
        return self._solve(point, True, _FINE_STEP, allowance)

    def _step(self, point: Point, accuracy: float) -> Floats:
        return self._solve(point, False, _ROUGH_STEP, accuracy * abs(point.weighted) / 2)

    def _solve(self, point: Point, fixed_weights: bool, share: float, allowance: float) -> Floats:
        return self.systems.solve(point, fixed_weights, share, allowance)


class SwitchingDescent(IterativeDescent):
    """The same while that is easy. The whole Hessian takes over on a hard problem.

    That is one which needs many steps, or a step that costs as much as the whole Hessian.
    """

    def __init__(self, problem: LinearProblem) -> None:
        super().__init__(problem, None)
        self.systems.most_products = math.prod(problem.shape) // _COEFFICIENTS_A_PRODUCT

    def _solve(self, point: Point, fixed_weights: bool, share: float, allowance: float) -> Floats:
        if self.steps < _MOST_ROUGH_STEPS and not self.systems.ran_out:
            step = super()._solve(point, fixed_weights, share, allowance)
            if not self.systems.ran_out:
                return step
        return _exact_step(point, fixed_weights)


class QuasiNewtonDescent(IterativeDescent):
    """The same by L-BFGS."""

    usual_steps = 40

    def minimize(self, point: Point, accuracy: float) -> tuple[Point, bool]:
        objective, shape = point.objective, point.coefficients.shape

        def evaluate(flat: Floats) -> tuple[float, Floats]:
            trial = Point(objective, flat.reshape(shape))
            return capped(trial.value, trial.gradient.ravel(), point.value)

        # On whitened features, a step promises about the squared norm of the gradient.
        steepest = math.sqrt(accuracy * abs(point.weighted) / point.coefficients.size)
        most = min(_LONG_ROUND * self.usual_steps, self.budget - self.steps)
        options = {"maxcor": _MEMORY, "maxiter": most, "ftol": 0, "gtol": steepest, "maxls": 40}
        result = run_lbfgs(evaluate, point.coefficients.ravel(), options)
        self.steps += result.nit
        return Point(objective, result.x.reshape(shape)), result.nit < most


def capped(value: float, gradient: Floats, start: float) -> tuple[float, Floats]:
    """Replace a value that nearly overflows, which would end SciPy's line search, by a plateau."""
    plateau = _HIGHEST_RISE * (abs(start) + 1)
    return (value, gradient) if -math.inf < value < plateau else (plateau, np.zeros_like(gradient))


def _exact_step(point: Point, fixed_weights: bool) -> Floats:
    hessian, right = Hessian(point, fixed_weights).written_out(), -point.gradient
    # The Hessian is singular when no row of a category is in the tail, but the gradient is 0.
    damping = 1e-14 * np.trace(hessian) + 1e-12 * np.linalg.norm(right)
    solution: Floats = scipy.linalg.lapack.dpotrs(cholesky(hessian, damping), right.T.ravel())[0]
    step = solution.reshape(right.T.shape).T
    return step - step.mean(1, keepdims=True) if point.problem.loss.has_free_shift else step


def _search(start: Point, step: Floats, promise: float) -> Point | None:
    """Go nearly to the lowest point on a step, or return None if rounding hides all progress.

    Merely going down would stop short of the next kink, and the Hessian would never learn of it.
    """
    change = start.problem.matrix @ step

    def at(length: float) -> Point:
        coefficients = start.coefficients + length * step
        return Point(start.objective, coefficients, start.scores + length * change)

    low = high = _Trial(0.0, start.value, -promise)
    length, flat, ceiling = 1.0, _FLAT_ENOUGH * promise, start.value + 1e-14 * abs(start.weighted)
    for trial in range(_MOST_TRIALS):
        point = at(length)
        slope = point.derivative(step, change)
        if point.value <= ceiling and slope <= flat and (slope >= -flat or length == _STRETCH):
            return point
        if not abs(point.value) < _HIGHEST_RISE * (abs(start.value) + 1):
            # So far up an exponential, or past overflow, its tangent says nothing of the minimum.
            length = low.length + (length - low.length) / 10
            continue
        if slope >= 0:
            high = _Trial(length, point.value, slope)
        elif point.value <= ceiling:
            low = _Trial(length, point.value, slope)
        else:
            break
        del point
        if not high.length:
            # A full step falls short where the curvature fades, as it does on well-classified rows.
            length = _STRETCH
            continue
        span, bend = high.length - low.length, high.slope - low.slope
        # A parabola is lowest where its slope crosses zero, and a kink where its tangents meet.
        share = (high.slope - (high.value - low.value) / span if trial % 2 else -low.slope) / bend
        length = low.length + span * min(max(share, 0.02), 0.98)
        if not low.length < length < high.length:
            break
    return at(low.length) if low.value < start.value else None
