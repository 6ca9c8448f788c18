"""Ridge, logistic and log-link regression under the mean, straight on the user's array.

The general solver copies and whitens the features so that it can take any data. Well-conditioned
data needs neither step. The functions here return None for other data, and leave it to that solver.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from riskzoo_core import Loss, registry, traits_of
from riskzoo_functionals import choose_loss, log_exposure, loss_derivatives, unsuitable_rows
from riskzoo_integrations.sklearn.normal_equations import Floats, factorise, solve_sparse
from riskzoo_optimizers import one_torch_thread

_TOLERANCE = 1e-8
_FEW_COLUMNS, _MOST_COLUMNS_FOR_STEPS, _MOST_COLUMNS = 100, 250, 1000
_MOST_STEPS, _MOST_TRIALS = 15, 8
_SAMPLE_STRIDE, _SAMPLE_ROWS_A_COLUMN = 8, 50
# These three are changes of a row's score, which is a log of odds or of a rate.
_SETTLED, _SAMPLE_SETTLED, _SAME_HESSIAN = 1e-4, 0.3, 0.1


class Solution(NamedTuple):
    weights: Floats
    intercept: float
    objective: float
    gap: float
    steps: int

    def report(self) -> dict[str, Any]:
        """Return what ``newton`` would report."""
        found = {"steps": self.steps, "objective": self.objective, "gap": self.gap}
        return {"optimizer": "newton", "method": "direct", **found, "converged": True, "notes": []}


@dataclass(frozen=True)
class _Problem:
    """Minimise ``masses @ losses(features @ weights + intercept) + (l2 / 2) * |weights|^2``.

    Attributes:
        masses: Each row's share of the sample.
        signs, offsets: The loss is taken of ``signs * scores + offsets``.
    """

    features: Any
    targets: Floats
    masses: Floats
    loss: Loss
    l2: float
    has_intercept: bool
    signs: Floats | None = None
    offsets: Floats | None = None

    def sample(self) -> _Problem:
        """Return the problem on evenly spaced rows."""
        arrays = {name: x for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        fields: dict[str, Any] = {name: x[::_SAMPLE_STRIDE].copy() for name, x in arrays.items()}
        fields["masses"] /= fields["masses"].sum()
        return replace(self, **fields)

    def mean_loss(self, scores: Floats) -> float:
        return float(self.masses @ self.loss(*self._arguments(scores)).numpy())

    def derivatives(self, scores: Floats) -> tuple[Floats, Callable[[], Floats]]:
        """Return each row's weighted slope, and a function that gives its weighted curvature."""
        found = loss_derivatives(self.loss, *self._arguments(scores))
        slopes = self.masses * found.first.numpy()[:, 0]
        if self.signs is not None:
            slopes *= self.signs
        return slopes, lambda: self.masses * found.second.numpy()[:, 0]

    def _arguments(self, scores: Floats) -> tuple[Tensor, Tensor]:
        scores = scores if self.signs is None else self.signs * scores
        scores = scores if self.offsets is None else scores + self.offsets
        return torch.from_numpy(scores[:, None]), torch.from_numpy(self.targets)


@np.errstate(all="ignore")
@one_torch_thread()
def solve_directly(
    features: Any,
    targets: Floats,
    loss: Loss,
    l2: float,
    has_intercept: bool,
    weights: Tensor | None,
    exposure: Tensor | None,
) -> Solution | None:
    """Fit numbers, or two classes given as 0 and 1, if the loss and the data allow it."""
    (height, width), traits = features.shape, traits_of(loss)
    faults = unsuitable_rows(loss, torch.from_numpy(targets), exposure)
    if not {"convex", "smooth"} <= traits or any(faults):
        return None
    if sparse.issparse(features) and width <= _FEW_COLUMNS:
        features = features.toarray()
    masses = np.full(height, 1 / height) if weights is None else (weights / weights.sum()).numpy()
    features, dense = features.astype(np.float64, copy=False), not sparse.issparse(features)
    problem = _Problem(features, targets, masses, loss, l2, has_intercept)
    if _is_squared(loss):
        return None if dense and width > min(height, _MOST_COLUMNS) else _least_squares(problem)
    if not dense or width > min(height, _MOST_COLUMNS_FOR_STEPS):
        return None
    # The start is the best constant. Unlike a plain float, NumPy's may be divided by zero.
    mean = np.float64(masses @ targets)
    if of_margin := getattr(loss, "of_margin", None):
        problem, odds = replace(problem, loss=of_margin, signs=1 - 2 * targets), mean / (1 - mean)
        return _newton(problem, np.log(odds) if has_intercept else 0.0, _SETTLED)
    if "log_link" not in traits:
        return None
    if exposure is not None:
        problem = replace(problem, offsets=log_exposure(exposure).numpy())
        mean /= masses @ exposure.numpy()
    return _newton(problem, np.log(mean) if has_intercept else 0.0, _SETTLED)


def _is_squared(loss: Loss) -> bool:
    return type(loss) is type(registry.as_loss(choose_loss(None, classification=False)))


def _least_squares(problem: _Problem) -> Solution | None:
    features, masses, ridge = problem.features, problem.masses, problem.l2 / 2
    center = float(masses @ problem.targets) if problem.has_intercept else 0.0
    targets = problem.targets - center
    weighted = masses * targets
    right, at_constant = weighted @ features, float(weighted @ targets)
    means = masses @ features if problem.has_intercept else np.zeros(len(right))
    if sparse.issparse(features):
        # The tolerance is a share of the final objective, which the first solve can only guess.
        solve_to = partial(solve_sparse, features, masses, means, ridge, right)
        weights = solve_to(gap := _TOLERANCE * at_constant / 100)
        if weights is not None and 0 < (aim := _TOLERANCE * (at_constant - weights @ right)) < gap:
            weights = solve_to(gap := float(aim) / 2)
    else:
        solve = factorise(features, masses, means, ridge)
        weights, gap = None if solve is None else solve(right), 0.0
    if weights is None:
        return None
    objective = at_constant - float(weights @ right)
    # A fit that is all but perfect leaves no digits in that difference.
    if not (objective > _TOLERANCE * at_constant and gap <= _TOLERANCE * objective):
        return None
    return Solution(weights, center - float(means @ weights), objective, gap, 1)


def _newton(problem: _Problem, intercept: float, settled: float) -> Solution | None:
    """Take Newton steps until one moves no score by more than ``settled``.

    A small gain would not be enough: where classes separate, the gains fade as the scores grow.
    """
    features, l2 = problem.features, problem.l2
    weights, solve, moved = np.zeros(features.shape[1]), None, 0.0
    if len(features) > _SAMPLE_STRIDE * _SAMPLE_ROWS_A_COLUMN * (len(weights) + 1) and (
        start := _newton(problem.sample(), intercept, _SAMPLE_SETTLED)
    ):
        weights, intercept = start.weights, start.intercept
    scores = features @ weights + intercept
    slopes, curvatures = problem.derivatives(scores)
    for steps in range(1, _MOST_STEPS + 1):
        if solve is None or moved > _SAME_HESSIAN:
            # Centring on these means parts the intercept's step from that of the weights.
            row_weights, moved = curvatures(), 0.0
            total = row_weights.sum() if problem.has_intercept else np.inf
            means = row_weights @ features / total
            if (solve := factorise(features, row_weights, means, l2)) is None:
                return None
        pull = slopes.sum()
        gradient = slopes @ features + l2 * weights - pull * means
        step = -solve(gradient)
        shift, promise = -pull / total - means @ step, float(pull**2 / total - gradient @ step)
        change = features @ step + shift
        if (farthest := max(change.max(), -change.min())) < settled:
            last = weights + step
            objective = problem.mean_loss(scores + change) + l2 / 2 * float(last @ last)
            if promise <= settled**2 * objective:
                return Solution(last, float(intercept + shift), objective, promise, steps)
        length = 1.0
        for _ in range(_MOST_TRIALS):
            slopes, curvatures = problem.derivatives(reached := scores + length * change)
            slope = slopes @ change + l2 * (weights + length * step) @ step
            if abs(slope) <= promise / 10:
                break
            better = length - slope / (curvatures() @ np.square(change) + l2 * step @ step)
            length = min(better, 3 * length) if better > length / 4 else length / 4
        else:
            return None
        weights, intercept, scores = weights + length * step, intercept + length * shift, reached
        moved += length * farthest
    return None
