"""The exact solver."""

import math
from typing import Any, Literal

import numpy as np

from riskzoo_core import Problem, RiskzooError
from riskzoo_optimizers.convex.certificate import Certificate
from riskzoo_optimizers.convex.descent import Descent, NewtonDescent, QuasiNewtonDescent
from riskzoo_optimizers.convex.linear_problem import LinearProblem
from riskzoo_optimizers.convex.smoothing import Point, Smoothed
from riskzoo_optimizers.convex.solver import LinearSolver

_ALWAYS_NEWTON = 500
_MOST_HESSIAN_WORK = 2e10
_MOST_ROUNDS = 100
_MOST_PROOFS = 20
_FINEST_ACCURACY = 1e-15


class Newton(LinearSolver):
    """Solves a linear model under a convex spectral risk exactly, and proves how close it is.

    It serves any smooth convex loss, as in least squares and logistic regression. Each round
    smooths the risk around the last round's example weights and minimises that; this is the
    proximal point method on the weights. Duality then bounds the distance to the optimum.

    Args:
        tol: The duality gap at which to stop, as a share of the objective, from 1e-10. By default
            1e-8, or 1e-5 for L-BFGS.
        method: `newton`, or `lbfgs`, which needs no Hessian and takes at most `--epochs` steps.
            `auto` takes L-BFGS where there are too many features or classes for a Hessian.
    """

    traits = frozenset({"weighs_by_spectrum", "takes_exposure"})

    def __init__(
        self, tol: float | None = None, method: Literal["auto", "newton", "lbfgs"] = "auto"
    ) -> None:
        if tol is not None and not 1e-10 <= tol < 1:
            raise RiskzooError(f"newton: tol must be at least 1e-10 and below 1, not {tol}.")
        if method not in ("auto", "newton", "lbfgs"):
            raise RiskzooError(f"newton: method must be auto, newton or lbfgs, not {method!r}.")
        self.tol, self.method = tol, method

    @classmethod
    def rating_for(cls, problem: Problem) -> float:
        return 90

    def fit(self, linear: LinearProblem) -> dict[str, Any]:
        descent = self._descent(linear)
        certificate = Certificate(linear, self.tol or descent.usual_tol)
        _close_gap(linear, descent, certificate)
        advice = "A larger l2 makes the problem easier."
        if descent.method == "lbfgs":
            advice += f" L-BFGS took {descent.steps} steps, and more epochs allow more."
        report = certificate.conclude("newton", advice)
        return {"method": descent.method, "steps": descent.steps, **report}

    def _descent(self, linear: LinearProblem) -> Descent:
        size = math.prod(linear.shape)
        work = size**2 * (len(linear.masses) + size)
        affordable = size <= _ALWAYS_NEWTON or work <= _MOST_HESSIAN_WORK
        if self.method == "newton" or (self.method == "auto" and affordable):
            return NewtonDescent()
        return QuasiNewtonDescent(linear.source.epochs)


def _close_gap(linear: LinearProblem, descent: Descent, certificate: Certificate) -> None:
    """Minimise ever narrower smoothings. The first is infinitely wide, which gives the mean."""
    objective = Smoothed(linear, np.ones(len(linear.masses)), math.inf)
    coefficients, tol, proofs = certificate.best, certificate.aim, 0
    scores = losses = None
    accuracy = tol if linear.spectrum.is_mean else 1e-2
    if (descent.method, linear.loss.degree) == ("newton", 2):
        accuracy = math.inf  # One step solves least squares.
    for remaining in reversed(range(_MOST_ROUNDS)):
        if certificate.holds or descent.steps >= descent.budget or proofs == _MOST_PROOFS:
            return
        before = descent.steps
        point, settled = descent.minimize(Point(objective, coefficients, scores, losses), accuracy)
        coefficients, scores, losses = point.coefficients, point.scores, point.losses
        center, width = objective.center, objective.width
        certificate.offer(coefficients, linear.objective(coefficients, losses))
        # This part of the gap is due to the example weights, and costs no Hessian to know.
        slack = (certificate.upper - point.weighted) / certificate.scale
        if slack <= tol or descent.steps >= descent.budget or remaining == 0:
            # Solved least squares has no step left to take, which spares a second Hessian.
            solved = accuracy == math.inf
            step = np.zeros(linear.shape) if solved else descent.step_at_fixed_weights(point)
            certificate.prove(point, step)
            proofs += 1
        if width == math.inf:
            deviations = losses - linear.masses @ losses
            width = 0.2 * float(linear.masses @ np.abs(deviations)) + 1e-3 * certificate.scale
        elif not settled:
            width *= 3
        else:
            center = point.projection.densities
            if slack > tol:
                # A narrower smoothing gains more a round, but has sharper kinks.
                ease = descent.usual_steps / max(descent.steps - before, 1)
                width /= min(max(4 * ease, 1), 10)
        if settled:
            wanted = min(accuracy / 3, slack / 20) if slack > tol else min(accuracy, tol) / 30
            accuracy = max(wanted, _FINEST_ACCURACY)
        objective = Smoothed(linear, center, width)
        # At a million rows, two points at once would be a large share of the memory.
        del point
