"""Prospect: minibatch steps whose noise dies out at the optimum."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from riskzoo_core import Problem
from riskzoo_functionals import loss_derivatives, number
from riskzoo_optimizers.convex.arrays import Floats, Indices
from riskzoo_optimizers.convex.certificate import Certificate
from riskzoo_optimizers.convex.descent import QuasiNewtonDescent
from riskzoo_optimizers.convex.linear_problem import LinearProblem
from riskzoo_optimizers.convex.smoothing import Point, Smoothed
from riskzoo_optimizers.convex.solver import LinearSolver
from riskzoo_tables import as_dense

_EPOCHS = 50
_MOST_STEPS_AN_EPOCH = 64
_CLOSE_ENOUGH = 0.01
_PROOF_STEPS = 50
_FIRST_RATE_FOR_CLASSES = 2.0
_FIRST_RATE_FOR_NUMBERS = 0.1


class Prospect(LinearSolver):
    """Variance-reduced minibatch steps for a linear model under a convex spectral risk.

    The method of Mehta et al. (2024) remembers every row's latest loss and gradient, so it ranks a
    batch among all rows and has no small-batch bias. Each step ranks all of them, so batches grow
    as needed to keep an epoch within 64 steps. It runs 50 epochs unless `--epochs` says otherwise,
    sets its own learning rate, and ends with a duality gap.

    Args:
        smoothing: The chi-square penalty on the example weights, as a share of the objective. It
            is centred on the last epoch's weights, so it steadies the steps and leaves no bias.
    """

    traits = frozenset({"weighs_by_spectrum", "takes_exposure"})

    def __init__(self, smoothing: float = 0.01) -> None:
        self.smoothing = number("prospect: smoothing", smoothing, above=0)

    def linear_problem(self, problem: Problem, separable: bool) -> LinearProblem:
        dense = replace(problem, inputs=as_dense(problem.inputs, "prospect"))
        return LinearProblem(dense, separable)

    def fit(self, linear: LinearProblem) -> dict[str, Any]:
        n, epochs = len(linear.masses), linear.source.epochs or _EPOCHS
        batch_size = max(linear.source.batch_size, math.ceil(n / _MOST_STEPS_AN_EPOCH))
        certificate = Certificate(linear, _CLOSE_ENOUGH)
        history: list[float] = []
        if not certificate.holds:
            history, densities = self._descend(linear, certificate, epochs, batch_size)
            descent = QuasiNewtonDescent(linear, _PROOF_STEPS)
            start = Point(Smoothed(linear, densities, math.inf), certificate.best)
            point, _ = descent.minimize(start, _CLOSE_ENOUGH**3)
            certificate.prove(
                point, descent.step_at_fixed_weights(point, _CLOSE_ENOUGH**2 * certificate.scale)
            )
        report = certificate.conclude("prospect", "Try more epochs, or newton.")
        return {"epochs": len(history), "batch_size": batch_size, "history": history, **report}

    def _descend(
        self, linear: LinearProblem, certificate: Certificate, epochs: int, batch_size: int
    ) -> tuple[list[float], Floats]:
        """Return the best objective after each epoch, and the last epoch's average densities."""
        random, n = np.random.default_rng(linear.source.seed), len(linear.masses)
        # Drawing rows by their squared norm keeps a rare category from dictating the rate.
        norms = np.einsum("ij,ij->i", linear.matrix.dense, linear.matrix.dense)
        typical = float(linear.masses @ norms) or 1.0
        chances = linear.masses * (norms + typical)
        chances /= chances.sum()
        bend = _curvature(linear) * (1 + linear.spectrum.largest * typical / batch_size)
        classifies = linear.source.classifies
        rate = (_FIRST_RATE_FOR_CLASSES if classifies else _FIRST_RATE_FOR_NUMBERS) / bend
        steps = math.ceil(n / batch_size)
        memory, history, center = _Memory(linear, certificate.best), [], np.ones(n)
        previous = certificate.upper
        for _ in range(epochs):
            width, average = self.smoothing * certificate.scale, np.zeros(n)
            # Evenly spaced draws visit each row as often as it is due, like a shuffle.
            marks = (np.arange(n) + random.random()) / n
            drawn = random.permutation(np.searchsorted(chances.cumsum()[:-1], marks))
            for batch in np.array_split(drawn, steps):
                densities = linear.spectrum.project(memory.losses / width + center).densities
                counts = np.bincount(batch)
                (rows,) = counts.nonzero()
                memory.step(rows, densities, counts[rows] / (len(batch) * chances[rows]), rate)
                average += densities / steps
            value = linear.objective(memory.coefficients)
            certificate.offer(memory.coefficients, value)
            # No one rate suits all data, as the sharpness of the risk's kinks is unknown.
            rate *= 1.2 if value < previous else 0.5
            if value <= certificate.upper + certificate.scale:
                previous, center = value, average
            else:
                previous, memory = certificate.upper, _Memory(linear, certificate.best)
            history.append(certificate.upper * linear.unit)
        return history, center


def _curvature(linear: LinearProblem) -> float:
    """Return the mean trace of the loss's Hessian at the start."""
    outputs = linear.loss.outputs(np.zeros((len(linear.masses), linear.shape[1])))
    found = loss_derivatives(linear.loss.function, outputs, torch.from_numpy(linear.targets))
    return float(linear.masses @ found.second.sum(1).numpy()) or 1.0


class _Memory:
    """The coefficients, and what each row's loss and weighted slope were when it was last seen."""

    def __init__(self, linear: LinearProblem, coefficients: Floats) -> None:
        self.linear, self.coefficients = linear, coefficients
        scores = linear.matrix @ coefficients
        self.losses = linear.losses(scores)
        self.slopes = linear.masses[:, None] * linear.loss.slopes(scores, linear.targets)
        self.gradient = linear.matrix.pull_back(self.slopes)

    def step(self, rows: Indices, densities: Floats, stands_for: Floats, rate: float) -> None:
        linear = self.linear
        features, targets = linear.matrix.dense[rows], linear.targets[rows]
        scores = features @ self.coefficients
        weights = linear.masses[rows] * densities[rows]
        slopes = weights[:, None] * linear.loss.slopes(scores, targets)
        news = slopes - self.slopes[rows]
        direction = self.gradient + features.T @ (stands_for[:, None] * news)
        self.coefficients = (self.coefficients - rate * direction) / (1 + rate * linear.penalties)
        self.gradient += features.T @ news
        self.slopes[rows], self.losses[rows] = slopes, linear.loss.values(scores, targets)
