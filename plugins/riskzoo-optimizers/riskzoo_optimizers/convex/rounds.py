"""The proximal point method on the example weights: ever narrower smoothings of the risk."""

import math

import numpy as np

from riskzoo_optimizers.convex.arrays import Floats
from riskzoo_optimizers.convex.certificate import Certificate
from riskzoo_optimizers.convex.descent import IterativeDescent, NewtonDescent
from riskzoo_optimizers.convex.linear_problem import LinearProblem
from riskzoo_optimizers.convex.smoothing import Point, Smoothed

_MOST_ROUNDS = 100
_MOST_PROOFS = 20
_FINEST_ACCURACY = 1e-15


def close_gap(linear: LinearProblem, descent: NewtonDescent, certificate: Certificate) -> None:
    """Minimise ever narrower smoothings. The first is infinitely wide, which gives the mean."""
    objective = Smoothed(linear, np.ones(len(linear.masses)), math.inf)
    coefficients, tol, proofs = certificate.best, certificate.aim, 0
    scores = losses = None
    accuracy = 1e-2
    if linear.spectrum.is_mean:
        accuracy, descent.on_step = tol, certificate.show_progress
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
        certificate.show_progress(slack)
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
            wanted = min(accuracy / 3, slack / 20) if slack > tol else min(accuracy, tol) / 30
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
