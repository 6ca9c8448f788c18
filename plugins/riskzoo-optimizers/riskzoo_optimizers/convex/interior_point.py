"""The exact solver for losses that are made of two straight lines."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy
from torch import Tensor

from riskzoo_core import Problem, UnsuitableError, traits_of
from riskzoo_functionals import cvar_level, number
from riskzoo_gradients import progress_bar
from riskzoo_optimizers.convex.arrays import Floats
from riskzoo_optimizers.convex.certificate import Certificate
from riskzoo_optimizers.convex.linear_problem import LinearProblem
from riskzoo_optimizers.convex.solver import LinearSolver

_MOST_STEPS = 300
_MOST_WORK = 2e10
_ROUGH = 1e-3
_PERFECT_FIT = 1e-4
_NEARLY = 0.99
_ROUNDING = 1e-14


class InteriorPoint(LinearSolver):
    """Solves quantile regression exactly, under the mean or CVaR, and proves how close it is.

    It serves a linear model under `absolute`, `pinball` or any convex loss of degree 1. That is a
    linear program, or with a penalty a quadratic one. Mehrotra's predictor-corrector method solves
    it in a few dozen steps, each of which costs as much as weighted least squares.

    Args:
        tol: The duality gap at which to stop, as a share of the objective, from 1e-10.
    """

    traits = frozenset({"weighs_by_spectrum"})

    def __init__(self, tol: float = 1e-8) -> None:
        self.tol = number("interior_point: tol", tol, least=1e-10, below=1)

    @classmethod
    def rating_for(cls, problem: Problem) -> float:
        inputs = problem.inputs
        if getattr(problem.loss_function, "degree", None) != 1 or not isinstance(inputs, Tensor):
            return 0
        width = inputs.shape[-1]
        return 85 if width**2 * (len(problem) + width) <= _MOST_WORK else 0

    @classmethod
    def require_objective(cls, problem: Problem) -> None:
        loss = problem.loss_function
        if "convex" not in traits_of(loss) or getattr(loss, "degree", None) != 1:
            raise UnsuitableError("It needs a convex loss of degree 1, such as pinball.")
        if cvar_level(problem.risk) is None:
            raise UnsuitableError("It needs the risk mean or cvar.")

    def fit(self, linear: LinearProblem) -> dict[str, Any]:
        tol = max(self.tol, _ROUGH) if linear.source.rough else self.tol
        with progress_bar("Solving") as advance:
            certificate, path, steps = _Certificate(linear, tol, advance), _Path(linear), 0
            while not certificate.holds and steps < _MOST_STEPS and path.advance():
                steps += 1
                certificate.offer(path.coefficients, linear.objective(path.coefficients))
                certificate.lower = max(certificate.lower, path.lower_bound())
                certificate.show_progress(certificate.gap / certificate.scale)
        advice = "A larger l2 makes the problem easier."
        return {"steps": steps, **certificate.conclude("interior_point", advice)}


class _Certificate(Certificate):
    @property
    def scale(self) -> float:
        """Rounding errors are not squared here, so a perfect fit keeps more of them."""
        return max(super().scale, _PERFECT_FIT * self._at_zero)


class _Move(NamedTuple):
    """A change of the variables, or where so much of it leads."""

    coefficients: Floats
    slacks: Floats
    shares: Floats
    length: float


class _Path:
    """Minimises ``mean(max over lines of slopes * error + levels * threshold) + threshold``.

    That is Rockafellar and Uryasev's form of CVaR. The mean needs no threshold.

    Attributes:
        slacks: How far each line lies under its row's height, with a row for each line.
        errors: What is still wrong in the slacks.
        shares: The dual variables, which add up to 1 over a row's lines.
    """

    def __init__(self, linear: LinearProblem) -> None:
        self.linear, alpha = linear, cvar_level(linear.source.risk) or 1.0
        under, over = linear.loss.values(np.array([[-1.0], [1.0]]), np.zeros(2))
        slopes, shares = np.array([-under, over]), np.array([over, under]) / (over + under)
        self.levels = np.zeros((2, 1))
        if alpha < 1:
            slopes, shares = np.r_[slopes / alpha, 0], np.r_[shares * alpha, 1 - alpha]
            self.levels = np.array([[-1 / alpha], [-1 / alpha], [0]])
        # These shares make the dual feasible, and every step keeps it so.
        self.slopes, self.shares = slopes[:, None], shares[:, None].repeat(len(linear.masses), 1)
        self.has_threshold, self.coefficients = alpha < 1, np.zeros(linear.shape)
        # The method is quickest from even products of slack, share and mass, so it starts with
        # such slacks and corrects their errors on the way.
        sizes = np.ptp(slopes) * (1 + np.abs(linear.targets))
        self.slacks = sizes / (self.shares * linear.masses * len(sizes))
        lines = self.slopes * -linear.targets + self.slacks
        self.errors = lines - lines.min(0)

    def lower_bound(self) -> float:
        """Bound the optimum: each loss is at least any mixture of its lines."""
        linear, at = self.linear, self.coefficients
        mixed = linear.masses * (self.shares * self.slopes).sum(0)
        value = mixed @ ((linear.matrix @ at)[:, 0] - linear.targets) + linear.penalty(at)
        left = linear.matrix.pull_back(mixed[:, None]) + linear.penalties * at
        return float(value) - linear.charge(left, at, 0 * at)

    def advance(self) -> bool:
        """Take a step, or return False where rounding allows no more."""
        products, masses = self.slacks * self.shares, self.linear.masses
        if (newton := self._newton()) is None:
            return False
        # A trial step towards products of zero shows how far they can be brought down.
        trial, gap = newton(-products), products.sum(0) @ masses
        reached = np.multiply(*self._moved(trial)[1:3]).sum(0) @ masses
        aim = (reached / gap) ** 3 * gap / products.size
        move = newton(aim / masses - products - trial.slacks * trial.shares)
        self.coefficients, self.slacks, self.shares, length = self._moved(move)
        self.errors *= 1 - length
        return bool(np.isfinite(self.coefficients).all())

    def _moved(self, move: _Move) -> _Move:
        """Go nearly as far as keeps the slacks and the shares positive."""
        pairs = (move.slacks, self.slacks), (move.shares, self.shares)
        primal, dual = (_NEARLY / max(-(change / now).min(), _NEARLY) for change, now in pairs)
        if self.linear.penalties.any():
            primal = dual = min(primal, dual)
        return _Move(
            self.coefficients + primal * move.coefficients,
            self.slacks + primal * move.slacks,
            self.shares + dual * move.shares,
            primal,
        )

    def _newton(self) -> Callable[[Floats], _Move] | None:
        """Return the function from a wanted change of ``slacks * shares`` to Newton's step."""
        linear, matrix, masses = self.linear, self.linear.matrix, self.linear.masses
        ratios = self.shares / self.slacks
        totals = ratios.sum(0)
        slopes, levels = (_centered(each, ratios / totals) for each in (self.slopes, self.levels))
        curvatures = masses * (ratios * slopes**2).sum(0)
        hessian = matrix.grams(curvatures[:, None])[0] + np.diag(linear.penalties[:, 0])
        if self.has_threshold:
            edge = matrix.pull_back((masses * (ratios * slopes * levels).sum(0))[:, None])
            hessian = np.block([[hessian, edge], [edge.T, (ratios * levels**2).sum(0) @ masses]])
        hessian[np.diag_indices_from(hessian)] *= 1 + _ROUNDING
        try:
            factor = scipy.linalg.cho_factor(hessian)
        except ValueError:
            return None
        mixed = (self.shares * self.slopes).sum(0)

        def step(wanted: Floats) -> _Move:
            pulls = wanted / self.slacks + ratios * self.errors
            gradient = matrix.pull_back((masses * (mixed + (pulls * slopes).sum(0)))[:, None])
            gradient += linear.penalties * self.coefficients
            if self.has_threshold:
                along = (self.shares * self.levels + pulls * levels).sum(0) @ masses
                gradient = np.vstack([gradient, 1 + along])
            change = -scipy.linalg.cho_solve(factor, gradient, check_finite=False)
            slacks = pulls.sum(0) / totals - slopes * (matrix @ change[: matrix.width])[:, 0]
            if self.has_threshold:
                slacks -= levels * change[-1]
            return _Move(change[: matrix.width], slacks - self.errors, pulls - ratios * slacks, 1)

        return step


def _centered(values: Floats, weights: Floats) -> Floats:
    """Subtract each row's weighted mean over the lines, without cancelling where one dominates."""
    return (values - values.T) @ weights
