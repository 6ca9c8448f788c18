"""The exact solver."""

import math
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np
from torch import nn

from riskzoo_core import Problem, RiskzooError
from riskzoo_optimizers.convex.arrays import Floats
from riskzoo_optimizers.convex.certificate import Certificate
from riskzoo_optimizers.convex.descent import IterativeDescent, NewtonDescent, QuasiNewtonDescent
from riskzoo_optimizers.convex.linear_problem import LinearProblem
from riskzoo_optimizers.convex.smoothing import Point, Smoothed
from riskzoo_optimizers.convex.solver import LinearSolver
from riskzoo_tables import SparseRows, as_dense

_ALWAYS_NEWTON = 500
_MOST_HESSIAN_WORK = 2e10
_QUICKER_BY_CG, _QUICK_HESSIAN_WORK = 250, 2e7
_TOLERANCES = {"newton": 1e-8, "cg": 1e-5, "lbfgs": 1e-5}
_VISIBLE, _ROUGH = 1e-4, 1e-3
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
            1e-8, or 1e-4 for a very large model; 1e-5 if you choose `cg` or `lbfgs` yourself.
        method: `newton`; or `cg` or `lbfgs`, which form no whole Hessian and take at most
            `--epochs` steps. `auto` takes `cg` for sparse features and for many coefficients.
    """

    traits = frozenset({"weighs_by_spectrum", "takes_exposure", "takes_sparse"})

    def __init__(
        self, tol: float | None = None, method: Literal["auto", "newton", "cg", "lbfgs"] = "auto"
    ) -> None:
        if tol is not None and not 1e-10 <= tol < 1:
            raise RiskzooError(f"newton: tol must be at least 1e-10 and below 1, not {tol}.")
        if method not in ("auto", "newton", "cg", "lbfgs"):
            raise RiskzooError(f"newton: method must be auto, newton, cg or lbfgs, not {method!r}.")
        self.tol, self.method = tol, method

    @classmethod
    def rating_for(cls, problem: Problem) -> float:
        return 90

    def linear_problem(self, problem: Problem, separable: bool) -> LinearProblem:
        method = self._method(problem)
        if method == "newton":
            problem = replace(problem, inputs=as_dense(problem.inputs, "newton:method=newton"))
        return LinearProblem(problem, separable, method=method)

    def fit(self, linear: LinearProblem) -> dict[str, Any]:
        source, method = linear.source, self._method(linear.source)
        descent, tol = NewtonDescent(), _TOLERANCES[method]
        if self.method == "auto":
            tol = _TOLERANCES["newton"] if _is_small(source) else _VISIBLE
        if method != "newton":
            kind = IterativeDescent if method == "cg" else QuasiNewtonDescent
            descent = kind(linear, None if tol == _TOLERANCES["newton"] else source.epochs)
        certificate = Certificate(linear, self.tol or (_ROUGH if source.rough else tol))
        _close_gap(linear, descent, certificate)
        advice = "A larger l2 makes the problem easier."
        if method != "newton" and descent.steps >= descent.budget:
            advice += f" It took {descent.steps} steps, and more epochs allow more."
        report = certificate.conclude("newton", advice)
        return {"method": method, "steps": descent.steps, **report}

    def _method(self, problem: Problem) -> str:
        if self.method != "auto":
            return self.method
        # Without a penalty the whole Hessian is the safer way, as the optimum may lie far off.
        size, several = _coefficients(problem), cast(nn.Linear, problem.model).out_features > 3
        large = size > _QUICKER_BY_CG or (several and size**2 * len(problem) > _QUICK_HESSIAN_WORK)
        quicker = isinstance(problem.inputs, SparseRows) or (problem.l2 > 0 and large)
        return "newton" if _is_small(problem) and not quicker else "cg"


def _coefficients(problem: Problem) -> int:
    model = cast(nn.Linear, problem.model)
    return (model.in_features + 1) * max(model.out_features - 1, 1)


def _is_small(problem: Problem) -> bool:
    """Whether the whole Hessian is affordable."""
    size = _coefficients(problem)
    return size <= _ALWAYS_NEWTON or size**2 * (len(problem) + size) <= _MOST_HESSIAN_WORK


def _close_gap(linear: LinearProblem, descent: NewtonDescent, certificate: Certificate) -> None:
    """Minimise ever narrower smoothings. The first is infinitely wide, which gives the mean."""
    objective = Smoothed(linear, np.ones(len(linear.masses)), math.inf)
    coefficients, tol, proofs = certificate.best, certificate.aim, 0
    scores = losses = None
    accuracy = tol if linear.spectrum.is_mean else 1e-2
    if linear.loss.degree == 2 and not isinstance(descent, IterativeDescent):
        accuracy = math.inf  # One step solves least squares.
    if (start := linear.start()) is not None:
        certificate.offer(start, linear.objective(start))
    if certificate.best is start:
        coefficients = start
        if not linear.spectrum.is_mean:
            objective, accuracy = _near(start, linear, certificate.scale), 1e-3
    for remaining in reversed(range(_MOST_ROUNDS)):
        if certificate.holds or descent.steps >= descent.budget or proofs == _MOST_PROOFS:
            return
        before = descent.effort
        point, settled = descent.minimize(Point(objective, coefficients, scores, losses), accuracy)
        coefficients, scores, losses = point.coefficients, point.scores, point.losses
        center, width = objective.center, objective.width
        certificate.offer(coefficients, linear.objective(coefficients, losses))
        # This part of the gap is due to the example weights, and costs no Hessian to know.
        slack = (certificate.upper - point.weighted) / certificate.scale
        if slack <= tol or descent.steps >= descent.budget or remaining == 0:
            # Solved least squares has no step left to take, which spares a second Hessian.
            solved = accuracy == math.inf
            step = np.zeros(linear.shape)
            if not solved:
                step = descent.step_at_fixed_weights(point, tol * certificate.scale / 2)
            certificate.prove(point, step)
            proofs += 1
        if width == math.inf:
            width = _first_width(losses, linear, certificate.scale)
        elif not settled:
            width *= 3
        else:
            center = point.projection.densities
            if slack > tol:
                # A narrower smoothing gains more a round, but has sharper kinks.
                ease = descent.usual_steps / max(descent.effort - before, 1)
                width /= min(max(4 * ease, 1), 10)
        if settled:
            wanted = min(accuracy / 3, slack / 50) if slack > tol else min(accuracy, tol) / 30
            accuracy = max(wanted, _FINEST_ACCURACY)
        objective = Smoothed(linear, center, width)
        # At a million rows, two points at once would be a large share of the memory.
        del point


def _first_width(losses: Floats, linear: LinearProblem, scale: float) -> float:
    return 0.2 * float(linear.masses @ np.abs(losses - linear.masses @ losses)) + 1e-3 * scale


def _near(start: Floats, linear: LinearProblem, scale: float) -> Smoothed:
    """Smooth the risk around the example weights that a good start has."""
    losses = linear.losses(linear.matrix @ start)
    width = _first_width(losses, linear, scale)
    return Smoothed(linear, linear.spectrum.project(losses / width + 1).densities, width)
