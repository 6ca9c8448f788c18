"""Full-batch quasi-Newton descent for linear models, under risks that are not spectral."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from riskzoo_core import Problem, UnsuitableError, number, registry, traits_of
from riskzoo_optimizers.convex.arrays import Floats
from riskzoo_optimizers.convex.linear_problem import ConvexSolver, LinearProblem
from riskzoo_optimizers.requirements import require_fixed

_MOST_STEPS = 2000
_MEMORY = 30
_SHARPNESS = (1e1, 1e2, 1e3, 1e4, 1e5)

Objective = Callable[[Tensor], Tensor]


class LBFGS:
    """Fit a linear model under any convex risk by L-BFGS on all the rows.

    It starts from the fit to the mean loss, works in float64 on whitened features, and takes at
    most ``--epochs`` steps, or 2,000. Unlike ``newton`` it proves nothing about its result.

    Args:
        tol: It stops once a step gains less than this share of the objective.
    """

    def __init__(self, tol: float = 1e-10) -> None:
        self.tol = number("tol", tol, above=0, most=1)

    @classmethod
    def rating_for(cls, problem: Problem) -> float:
        return 80

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        require_fixed(problem.risk)
        if "convex" not in traits_of(problem.risk):
            raise UnsuitableError("It needs a convex risk.")
        return ConvexSolver.options_for(_rows_alone(problem))

    def solve(self, problem: Problem) -> dict[str, Any]:
        """Write the solution into ``problem.model`` and return diagnostics."""
        self.options_for(problem)
        return _Search(problem, self.tol).solve(_rows_alone(problem))


def _rows_alone(problem: Problem) -> Problem:
    """Return a problem on the same rows that :class:`LinearProblem` takes, for its whitening."""
    loss = "squared" if problem.loss == "absolute" else problem.loss
    return replace(problem, risk=registry.as_risk("mean"), loss=loss)


class _Search(ConvexSolver):
    def __init__(self, problem: Problem, tol: float) -> None:
        self.problem, self.tol = problem, tol
        self.steps, self.budget = 0, problem.epochs or _MOST_STEPS

    def fit(self, linear: LinearProblem) -> dict[str, Any]:
        masses, blank = torch.from_numpy(linear.masses), np.zeros(linear.shape)
        keywords: dict[str, Tensor] = {}
        if self.problem.weights is not None:
            keywords["weights"] = masses
        if "needs_groups" in traits_of(self.problem.risk) and self.problem.groups is not None:
            groups, weights = self.problem.groups.cpu(), self.problem.weights
            keywords["groups"] = groups if weights is None else groups[weights.cpu() > 0]

        def risk(losses: Tensor) -> Tensor:
            return self.problem.risk(losses, **keywords)

        # At a blank classifier all the losses tie, and a risk's gradient says little there.
        point = self._descend(linear, masses.dot, blank, tol=1e-3)
        if "largest_group_mean" in traits_of(self.problem.risk):
            size = self._evaluate(linear, risk, point)[0] * self.problem.unit
            for sharpness in _SHARPNESS if size else ():
                softened = _soft_worst(keywords["groups"], masses, sharpness / size)
                point = self._descend(linear, softened, point, max(self.tol, 1e-3 / sharpness))
        point = self._descend(linear, risk, point, self.tol)
        # Descent only creeps towards that tie where it is the optimum, as under label noise.
        point = min(point, blank, key=lambda each: self._evaluate(linear, risk, each)[0])
        linear.write(point)
        converged = self.steps < self.budget
        unfinished = (
            f"lbfgs was still gaining when it stopped after {self.steps} steps. More epochs allow "
            "more steps, and a larger l2 makes the problem easier."
        )
        return {
            "steps": self.steps,
            "objective": self._evaluate(linear, risk, point)[0],
            "converged": converged,
            "notes": [] if converged else [unfinished],
        }

    def _evaluate(self, linear: LinearProblem, risk: Objective, at: Floats) -> tuple[float, Floats]:
        """Return the problem's objective and its gradient."""
        problem, scores = self.problem, linear.matrix @ at
        if linear.may_separate:
            linear.losses(scores)
        with torch.enable_grad():
            leaf = torch.from_numpy(scores).requires_grad_()
            outputs = leaf @ torch.from_numpy(linear.loss.basis)
            losses = problem.loss_function(outputs, torch.from_numpy(linear.targets))
            unit = problem.unit * linear.unit ** (getattr(problem.loss_function, "degree", 0) / 2)
            value = risk(losses * unit) / problem.unit
            (slopes,) = torch.autograd.grad(value, leaf)
        gradient = linear.pull_back(slopes.numpy(), None) + linear.unit * linear.penalties * at
        return value.item() + linear.unit * linear.penalty(at), gradient

    def _descend(self, linear: LinearProblem, risk: Objective, start: Floats, tol: float) -> Floats:
        """Run L-BFGS, and again from where a kink stopped its line search, while that gains."""
        point, value = start, self._evaluate(linear, risk, start)[0]

        def relative(flat: Floats) -> tuple[float, Floats]:
            found, gradient = self._evaluate(linear, risk, flat.reshape(linear.shape))
            return found / size, gradient.ravel() / size

        while self.steps < self.budget and 0 < (size := abs(value)) < math.inf:
            options = {"maxcor": _MEMORY, "maxls": 50, "ftol": tol, "gtol": 0}
            options |= {"maxiter": self.budget - self.steps, "maxfun": 50 * self.budget}
            result = minimize(relative, point.ravel(), jac=True, method="L-BFGS-B", options=options)
            self.steps += max(result.nit, 1)
            gain = value / size - result.fun
            if gain > 0:
                point, value = result.x.reshape(linear.shape), result.fun * size
            if not gain > 10 * tol:
                break
        return point


def _soft_worst(groups: Tensor, masses: Tensor, tilt: float) -> Objective:
    """Return a soft maximum of the groups' mean losses, as L-BFGS stalls where two of them tie."""
    codes = groups.unique(return_inverse=True)[1]
    shares = masses / codes.bincount(masses)[codes]
    zeros = masses.new_zeros(int(codes.max()) + 1)
    return lambda losses: (tilt * zeros.index_add(0, codes, shares * losses)).logsumexp(0) / tilt
