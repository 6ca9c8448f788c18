"""Full-batch quasi-Newton descent for linear models, under any loss."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskzoo_core import Problem, SpectralRisk, UnsuitableError, example_weights, takes, traits_of
from riskzoo_functionals import is_mean, number
from riskzoo_optimizers.convex.arrays import Floats
from riskzoo_optimizers.convex.descent import capped
from riskzoo_optimizers.convex.kinks import follow_kinks
from riskzoo_optimizers.convex.linear_problem import LinearProblem
from riskzoo_optimizers.convex.solver import LinearSolver
from riskzoo_optimizers.convex.threads import run_lbfgs

_MOST_STEPS = 2000
_MEMORY = 30
_ROUGH = 1e-3
_LOCAL_ENOUGH = 1e-7
_MOST_KINK_WORK = 1e8
_SHARPNESS = (1e1, 1e2, 1e3, 1e4, 1e5)

Objective = Callable[[Tensor], Tensor]


class LBFGS(LinearSolver):
    """Fit a linear model under any loss, and a convex or a robust risk, by L-BFGS on all the rows.

    It works in float64 on whitened features, and takes at most ``--epochs`` steps, or 2,000. Under
    a convex risk it starts from the fit to the mean loss. A risk that plays down hard examples has
    many local minima, so a regression keeps the best from three starts that outliers do not move,
    and a classifier starts from the mean. Unlike ``newton`` it proves nothing about its result.

    Args:
        tol: It stops once a step gains less than this share of the objective. A classifier under
            a risk that plays down hard examples stops at 1e-7 at the latest.
    """

    traits = frozenset({"takes_exposure", "takes_sparse"})

    def __init__(self, tol: float = 1e-10) -> None:
        self.tol = number("tol", tol, above=0, most=1)

    @classmethod
    def rating_for(cls, problem: Problem) -> float:
        return 80

    @classmethod
    def require_objective(cls, problem: Problem) -> None:
        traits = traits_of(problem.risk)
        # A classifier could separate the rows that a robust risk keeps, and grow without end.
        bounded = problem.l2 > 0 or _predicts_numbers(problem)
        if not ("convex" in traits or ("risk_seeking" in traits and bounded)):
            raise UnsuitableError(
                "It needs a convex risk, or one that plays down hard examples. For classes, the "
                "second also needs an l2 above 0."
            )

    def linear_problem(self, problem: Problem, separable: bool) -> LinearProblem:
        robust = "convex" not in traits_of(problem.risk) and _predicts_numbers(problem)
        return LinearProblem(problem, separable, robust)

    def fit(self, linear: LinearProblem) -> dict[str, Any]:
        search = _Search(linear)
        point = search.minimize(max(self.tol, _ROUGH**2) if linear.source.rough else self.tol)
        linear.write(point)
        converged = search.steps < search.budget
        unfinished = (
            f"lbfgs was still gaining when it stopped after {search.steps} steps. More epochs "
            "allow more steps, and a larger l2 makes the problem easier."
        )
        return {
            "steps": search.steps,
            "objective": search.value(point) * linear.unit,
            "converged": converged,
            "notes": [] if converged else [unfinished],
        }


class _Search:
    """Descents that share one budget of steps. Objectives take losses in the user's units."""

    def __init__(self, linear: LinearProblem) -> None:
        self.linear, self.problem = linear, linear.source
        self.steps, self.budget = 0, self.problem.epochs or _MOST_STEPS
        self.unit, self.masses = self.problem.unit * linear.unit, torch.from_numpy(linear.masses)
        self.traits, self.blank = traits_of(self.problem.risk), np.zeros(linear.shape)
        self.keywords: dict[str, Tensor] = {}
        groups, weights = self.problem.groups, self.problem.weights
        if weights is not None:
            if not takes(self.problem.risk, "weights"):
                raise UnsuitableError("lbfgs needs a risk that takes the sample weights.")
            self.keywords["weights"] = self.masses
        if "needs_groups" in self.traits and groups is not None:
            self.keywords["groups"] = groups.cpu()[... if weights is None else weights.cpu() > 0]

    def risk(self, losses: Tensor) -> Tensor:
        return self.problem.risk(losses, **self.keywords)

    def value(self, point: Floats) -> float:
        return self._evaluate(self.risk, point)[0]

    def minimize(self, tol: float) -> Floats:
        if "convex" in self.traits:
            tol *= self.linear.ordinary_share
            point = self._convex_start(tol)
        elif not _predicts_numbers(self.problem):
            point, tol = self._annealed_start(), max(tol, _LOCAL_ENOUGH)
        else:
            found = (self._descend(self.risk, start, _ROUGH**2) for start in self._robust_starts())
            point = min(found, key=self.value)
        point = self._descend(self.risk, point, tol)
        if self._has_kinks() and not self.problem.rough:
            gain, steps = tol * abs(self.value(point)), self.budget - self.steps
            flat = follow_kinks(partial(self._evaluate, self.risk), point.ravel(), gain, steps)
            point = flat.reshape(point.shape)
        # Descent only creeps towards a blank model where that is the optimum, as under label noise.
        return min(point, self.blank, key=self.value)

    def _has_kinks(self) -> bool:
        """Whether kinks may have stopped L-BFGS early. Among many rows they average out."""
        risk, size = self.problem.risk, self.blank.size
        ranks = isinstance(risk, SpectralRisk) and not is_mean(risk)
        small = 0 < size**2 * (len(self.masses) + size) <= _MOST_KINK_WORK
        kinked = ranks or "smooth" not in self.linear.loss.traits
        return small and kinked and "convex" in self.traits

    def _convex_start(self, tol: float) -> Floats:
        # At a blank classifier all the losses tie, and a risk's gradient says little there.
        point = self.linear.start()
        if point is None or not self.value(point) < self.value(self.blank):
            point = self._descend(self.masses.dot, self.blank, _ROUGH)
        if "largest_group_mean" in self.traits and (size := abs(self.value(point)) * self.unit):
            for sharpness in _SHARPNESS:
                softened = _soft_worst(self.keywords["groups"], self.masses, sharpness / size)
                point = self._descend(softened, point, max(tol, _ROUGH / sharpness))
        return point

    def _annealed_start(self) -> Floats:
        """Move from the mean loss towards the risk, so that no class is given up unlearnt."""
        point = self._descend(self.masses.dot, self.blank, _ROUGH)
        return self._descend(lambda x: (self.masses.dot(x) + self.risk(x)) / 2, point, _ROUGH)

    def _robust_starts(self) -> Iterator[Floats]:
        """Yield a fit that plays down remote rows, and two fits to the best half of the rows.

        Those two go on from the first, and from a fit to the most central half.
        """
        linear = self.linear
        tempered = torch.from_numpy(linear.robust_masses)
        central = _lower_half(torch.from_numpy(linear.distances), tempered)

        def best_half(losses: Tensor) -> Tensor:
            return _weighted(_lower_half(losses.detach(), self.masses))(losses)

        first = self._descend(_weighted(tempered), self.blank, _ROUGH**2)
        yield first
        for start in (first, self._descend(_weighted(central), self.blank, _ROUGH)):
            yield self._descend(best_half, start, _ROUGH)

    def _evaluate(self, objective: Objective, at: Floats) -> tuple[float, Floats]:
        """Return the penalised objective and its gradient, as a vector."""
        linear, at = self.linear, at.reshape(self.linear.shape)
        scores = linear.matrix @ at
        losses = torch.from_numpy(linear.losses(scores) * self.unit)
        value, found = example_weights(objective, losses)
        weights = found.numpy()[:, None]
        # The loss of a row that does not count may have overflowed.
        slopes = np.where(weights, weights * linear.loss.slopes(scores, linear.targets), 0)
        gradient = linear.matrix.pull_back(slopes) + linear.penalties * at
        return value.item() / self.unit + linear.penalty(at), gradient.ravel()

    def _descend(self, objective: Objective, start: Floats, tol: float) -> Floats:
        """Run L-BFGS, and again from where a kink stopped its line search, while that gains."""
        point, value = start, self._evaluate(objective, start)[0]

        def relative(flat: Floats) -> tuple[float, Floats]:
            found, gradient = self._evaluate(objective, length * flat)
            return capped(found / size, gradient * (length / size), 1)

        while self.steps < self.budget and start.size and math.isfinite(size := abs(value) or 1):
            # The first step has length 1, and not every loss lets the target be standardised.
            length = float(np.linalg.norm(point)) or 1.0
            options = {"maxcor": _MEMORY, "maxls": 50, "ftol": tol, "gtol": 0}
            options |= {"maxiter": self.budget - self.steps, "maxfun": 50 * self.budget}
            result = run_lbfgs(relative, point.ravel() / length, options)
            self.steps += max(result.nit, 1)
            gain = value / size - result.fun
            if gain > 0:
                point, value = length * result.x.reshape(start.shape), result.fun * size
            if not gain > 10 * tol:
                break
        return point


def _predicts_numbers(problem: Problem) -> bool:
    return problem.targets.is_floating_point() and not problem.classifies


def _lower_half(values: Tensor, masses: Tensor) -> Tensor:
    """Return the masses of the rows up to the median value, scaled to a sum of 1."""
    median = np.quantile(values.numpy(), 0.5, weights=masses.numpy(), method="inverted_cdf")
    kept = masses * (values <= float(median))
    return kept / kept.sum()


def _weighted(masses: Tensor) -> Objective:
    return lambda losses: masses.dot(losses.where(masses > 0, 0))


def _soft_worst(groups: Tensor, masses: Tensor, tilt: float) -> Objective:
    """Return a soft maximum of the groups' mean losses, as L-BFGS stalls where two of them tie."""
    # Where groups overlap, a row has several codes.
    codes, times = groups.t().flatten().unique(return_inverse=True)[1], groups[0].numel()
    shares = masses.tile(times) / codes.bincount(masses.tile(times))[codes]
    zeros = masses.new_zeros(int(codes.max()) + 1)
    return lambda losses: (
        (tilt * zeros.index_add(0, codes, shares * losses.tile(times))).logsumexp(0) / tilt
    )
