"""The risk made differentiable, by charging its weights for moving away from a centre."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskzoo_optimizers.convex.arrays import Floats
from riskzoo_optimizers.convex.linear_problem import LinearProblem
from riskzoo_optimizers.convex.losses import ScoreDerivatives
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
        weighted = self.weights[:, None] * self.slopes
        pulled = self.problem.matrix.pull_back(weighted, self.projection.rows)
        return pulled + self.problem.penalties * self.coefficients

    def derivative(self, step: Floats, change: Floats) -> float:
        """Return the derivative along a step, given how it changes the scores."""
        through_losses = self.weights @ np.einsum("ij,ij->i", self.slopes, self.active(change))
        return float(through_losses + np.vdot(self.problem.penalties * self.coefficients, step))
