"""What the solvers of a linear model share: the problems that they accept, and their start."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from riskzoo_core import Problem, Rows, UnsuitableError, cause, traits_of
from riskzoo_optimizers.convex.extremes import Bulk
from riskzoo_optimizers.convex.linear_problem import (
    SEPARATION_L2,
    LinearProblem,
    SeparableError,
    as_targets,
)
from riskzoo_optimizers.convex.losses import LossOfScores
from riskzoo_optimizers.convex.spectrum import require_convex_spectral
from riskzoo_optimizers.convex.threads import one_torch_thread
from riskzoo_optimizers.requirements import require_fixed
from riskzoo_tables import SparseRows, dense_columns

_OUTLIER_DISTANCE = 1e5
_MOVED_DISTANCE = 1e3
_NO_LOSS = 1e-9
_SEPARATION_NOTE = (
    "The classes can be separated without error, so the risk has no minimiser: it falls for ever "
    f"as the weights grow. A penalty of l2 = {SEPARATION_L2:g} on standardised features was added "
    "to keep them finite. Set l2 to choose your own."
)


class LinearSolver:
    """A solver of a :class:`LinearProblem`. A subclass defines :meth:`fit`."""

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        """Raise :class:`~riskzoo_core.errors.UnsuitableError` unless the problem suits."""
        require_fixed(problem.risk)
        require_fixed(problem.loss_function, "loss")
        cls.require_objective(problem)
        if not (problem.is_linear and dense_columns(problem.inputs).is_floating_point()):
            raise UnsuitableError("It needs the linear model on a matrix of features.")
        if not all(parameter.requires_grad for parameter in problem.model.parameters()):
            raise UnsuitableError("It fits every parameter, and some are frozen.")
        _require_float64_loss(problem)
        return {}

    @classmethod
    def require_objective(cls, problem: Problem) -> None:
        """Refuse the risks and losses for which duality gives no proof."""
        require_convex_spectral(problem.risk)
        if not {"convex", "smooth"} <= traits_of(problem.loss_function):
            raise UnsuitableError(
                "It needs a smooth convex loss, such as squared or cross_entropy."
            )

    def solve(self, problem: Problem) -> dict[str, Any]:
        """Write the solution into ``problem.model`` and return diagnostics."""
        self.options_for(problem)
        # A trial step may overflow a loss, and is then shortened.
        with np.errstate(over="ignore", invalid="ignore"), one_torch_thread():
            may_saturate = "no_minimum" in traits_of(problem.loss_function)
            report = self._solve_with_outliers_nearer(problem) if may_saturate else None
            report = report or self._solve(problem)
        if problem.warm_start and not report["converged"]:
            return self.solve(replace(problem, warm_start=False))
        return report

    def _solve(self, problem: Problem) -> dict[str, Any]:
        with suppress(SeparableError):
            return self.fit(self.linear_problem(problem, separable=False))
        report = self.fit(self.linear_problem(problem, separable=True))
        return report | {"added_l2": SEPARATION_L2, "notes": [_SEPARATION_NOTE, *report["notes"]]}

    def _solve_with_outliers_nearer(self, problem: Problem) -> dict[str, Any] | None:
        """Move outliers nearer to the others, provided that they have no loss in either place.

        Whitening by an outlier would hide how the others vary. Return None if no row qualifies.
        """
        inputs = dense_columns(problem.inputs).detach()
        bulk, corners = Bulk(inputs), torch.stack([inputs.amin(0), inputs.amax(0)])
        if not bulk.distances(corners).max() > _OUTLIER_DISTANCE:
            return None
        distances = torch.from_numpy(bulk.distances(inputs)).to(inputs)
        medians = torch.from_numpy(bulk.medians).to(inputs)
        (rows,) = torch.where(distances > _OUTLIER_DISTANCE)
        while len(rows):
            nearer, shrinkage = inputs.clone(), _MOVED_DISTANCE / distances[rows, None]
            nearer[rows] = medians + (inputs[rows] - medians) * shrinkage
            given = problem.inputs
            moved = replace(given, dense=nearer) if isinstance(given, SparseRows) else nearer
            report = self._solve(replace(problem, inputs=moved))
            right = _have_no_loss(problem, given, rows) & _have_no_loss(problem, moved, rows)
            if right.all():
                return report
            rows = rows[right.to(rows.device)]
        return None

    def linear_problem(self, problem: Problem, separable: bool) -> LinearProblem:
        return LinearProblem(problem, separable)

    def fit(self, linear: LinearProblem) -> dict[str, Any]:
        raise NotImplementedError


@torch.no_grad()
def _have_no_loss(problem: Problem, inputs: Rows, rows: Tensor) -> Tensor:
    outputs = problem.model(inputs[rows].to(cast(nn.Linear, problem.model).weight))
    targets = problem.targets[rows].to(outputs.device, torch.int64)
    return problem.loss_function(outputs, targets) < _NO_LOSS


def _require_float64_loss(problem: Problem) -> None:
    loss = LossOfScores(problem.loss_function, cast(nn.Linear, problem.model).out_features)
    targets = as_targets(problem, problem.targets.reshape(-1)[:2]).numpy()
    try:
        losses = loss.values(np.zeros((len(targets), len(loss.basis))), targets)
    except RuntimeError as error:
        raise UnsuitableError(
            f"It needs a loss that works in float64 on the CPU ({cause(error)})."
        ) from error
    if losses.shape != targets.shape:
        raise UnsuitableError(f"It needs one loss a row, and got the shape {losses.shape}.")
