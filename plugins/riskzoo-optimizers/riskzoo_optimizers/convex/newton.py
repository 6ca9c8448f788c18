"""The exact solver."""

from dataclasses import replace
from typing import Any, Literal, cast

from torch import nn

from riskzoo_core import Problem, RiskzooError
from riskzoo_gradients import progress_bar
from riskzoo_optimizers.convex.certificate import Certificate
from riskzoo_optimizers.convex.descent import (
    IterativeDescent,
    NewtonDescent,
    QuasiNewtonDescent,
    SwitchingDescent,
)
from riskzoo_optimizers.convex.linear_problem import LinearProblem
from riskzoo_optimizers.convex.rounds import close_gap
from riskzoo_optimizers.convex.solver import LinearSolver
from riskzoo_tables import SparseRows, as_dense

_ALWAYS_NEWTON = 500
_MOST_HESSIAN_WORK = 2e10
_QUICK_WORK = 2e7
_MANY_COEFFICIENTS, _MANY_FOR_CLASSES = 250, 60
_TOLERANCES = {"newton": 1e-8, "cg": 1e-5, "lbfgs": 1e-5}
_VISIBLE, _ROUGH, _ROUGH_FOR_A_TAIL = 1e-4, 1e-3, 1e-2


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
        descent, tol = self._descent(linear, method), _TOLERANCES[method]
        if self.method == "auto":
            tol = _TOLERANCES["newton"] if _is_small(source) else _VISIBLE
        if source.rough:
            tol = _ROUGH if linear.spectrum.is_mean else _ROUGH_FOR_A_TAIL
        with progress_bar("Solving") as advance:
            certificate = Certificate(linear, self.tol or tol, advance)
            close_gap(linear, descent, certificate)
        advice = "A larger l2 makes the problem easier."
        if method != "newton" and descent.steps >= descent.budget:
            advice += f" It took {descent.steps} steps, and more epochs allow more."
        report = certificate.conclude("newton", advice)
        return {"method": method, "steps": descent.steps, **report}

    def _descent(self, linear: LinearProblem, method: str) -> NewtonDescent:
        source = linear.source
        if method == "newton":
            return NewtonDescent()
        if self.method != "auto" or not _is_small(source):
            kind = IterativeDescent if method == "cg" else QuasiNewtonDescent
            return kind(linear, source.epochs)
        if linear.shape[1] > 1 and linear.matrix.sparse is None:
            return SwitchingDescent(linear)
        return IterativeDescent(linear, None)

    def _method(self, problem: Problem) -> str:
        if self.method != "auto":
            return self.method
        needed = isinstance(problem.inputs, SparseRows) or not _is_small(problem)
        return "cg" if needed or _is_quicker_by_cg(problem) else "newton"


def _coefficients(problem: Problem) -> int:
    model = cast(nn.Linear, problem.model)
    return (model.in_features + 1) * max(model.out_features - 1, 1)


def _is_quicker_by_cg(problem: Problem) -> bool:
    size = _coefficients(problem)
    if cast(nn.Linear, problem.model).out_features > 2 and size**2 * len(problem) > _QUICK_WORK:
        # The whole Hessian has a block for each pair of classes, and ``cg`` needs one a class.
        return size > _MANY_FOR_CLASSES
    # Without a penalty the whole Hessian is the safer way, as the optimum may lie far off.
    return problem.l2 > 0 and size > _MANY_COEFFICIENTS


def _is_small(problem: Problem) -> bool:
    """Whether the whole Hessian is affordable."""
    size = _coefficients(problem)
    return size <= _ALWAYS_NEWTON or size**2 * (len(problem) + size) <= _MOST_HESSIAN_WORK
