"""Logistic regression of three classes or more, by L-BFGS with a Hessian for each class."""

from collections.abc import Callable

import numpy as np

from riskzoo_integrations.sklearn.direct.normal_equations import factorise
from riskzoo_integrations.sklearn.direct.problem import Floats, MeanProblem, Solution

_MOST_STEPS = 40
_MOST_TRIALS = 8
_MOST_FACTORISATIONS = 8
_TOLERANCE, _SAMPLE_TOLERANCE = 3e-9, 1e-3
# Both are changes of a score. An outlier whose curvature has faded by exp(-4) since it was last
# measured still moves by more than 0.01 a step, so it cannot make the others look settled.
_SAME_HESSIAN, _SETTLED = 4.0, 0.01


def multinomial(problem: MeanProblem, classes: int, is_sample: bool = False) -> Solution | None:
    """Descend until a step promises less than the tolerance and hardly moves any score.

    A point has a row for each class, which holds its weights and then its intercept.
    """
    point = np.zeros((classes, problem.features.shape[1] + 1))
    if (sample := problem.sample()) and (start := multinomial(sample, classes, is_sample=True)):
        point = np.column_stack([start.weights, start.intercept])
    elif problem.has_intercept:
        logs = np.log(np.bincount(problem.targets, problem.masses, classes))
        point[:, -1] = logs - logs.mean()
    tol, settled = (_SAMPLE_TOLERANCE, np.inf) if is_sample else (_TOLERANCE, _SETTLED)
    scores = _scores(problem, point)
    gradient, curvatures = _gradient(problem, point, scores)
    objective, moved, factorisations = np.log(classes), np.inf, 0
    for steps in range(1, _MOST_STEPS + 1):
        if moved > _SAME_HESSIAN:
            factorisations, moved, history = factorisations + 1, 0.0, list[tuple[Floats, Floats]]()
            inverse = _block_inverse(problem, curvatures())
        if inverse is None or factorisations > _MOST_FACTORISATIONS:
            return None
        step = -_two_loops(gradient, history, inverse)
        promise, change = -float(np.vdot(gradient, step)), _scores(problem, step)
        farthest = max(change.max(), -change.min())
        if promise <= tol * objective and farthest < settled:
            weights, intercepts = (point + step)[:, :-1], (point + step)[:, -1]
            penalty = problem.l2 / 2 * float(np.vdot(weights, weights))
            if promise <= tol * (objective := problem.mean_loss(scores + change) + penalty):
                return Solution(weights, intercepts, objective, promise, steps)
        for _ in range(_MOST_TRIALS):
            found, curvatures = _gradient(problem, point + step, reached := scores + change)
            if (slope := np.vdot(found, step)) < promise / 2:
                break
            share = max(promise / (promise + slope), 0.2)
            step, change = share * step, share * change
            promise, farthest = share * promise, share * farthest
        else:
            return None
        history.append((step, found - gradient))
        point, scores, gradient, moved = point + step, reached, found, moved + farthest
    return None


def _scores(problem: MeanProblem, point: Floats) -> Floats:
    scores: Floats = point[:, :-1] @ problem.features.T
    return np.add(scores, point[:, -1:], out=scores)


def _gradient(
    problem: MeanProblem, point: Floats, scores: Floats
) -> tuple[Floats, Callable[[], Floats]]:
    """Also return the function that gives each score's weighted curvature."""
    slopes, curvatures = problem.derivatives(scores)
    of_weights = slopes @ problem.features + problem.l2 * point[:, :-1]
    return np.column_stack([of_weights, slopes.sum(1) * problem.has_intercept]), curvatures


def _block_inverse(problem: MeanProblem, curvatures: Floats) -> Callable[[Floats], Floats] | None:
    """Invert the Hessian as if each class were fitted by itself."""
    classes = len(curvatures)
    totals = curvatures.sum(1) if problem.has_intercept else np.full(classes, np.inf)
    means = curvatures @ problem.features / totals[:, None]
    solvers = []
    for row_weights, centers in zip(curvatures, means, strict=True):
        if (solver := factorise(problem.features, row_weights, centers, problem.l2)) is None:
            return None
        solvers.append(solver)

    def inverse(gradient: Floats) -> Floats:
        centered = gradient[:, :-1] - gradient[:, -1:] * means
        weights = np.array([solve(row) for solve, row in zip(solvers, centered, strict=True)])
        step = np.column_stack([weights, gradient[:, -1] / totals - (weights * means).sum(1)])
        # Raising all the logits alike changes no loss, and the blocks lack that share of curvature.
        return np.asarray((step - step.mean(0)) * (1 - 1 / classes))

    return inverse


def _two_loops(
    gradient: Floats, history: list[tuple[Floats, Floats]], inverse: Callable[[Floats], Floats]
) -> Floats:
    """Apply the inverse, corrected by how each earlier step changed the gradient."""
    shares = []
    for step, turn in reversed(history):
        shares.append(np.vdot(step, gradient) / np.vdot(step, turn))
        gradient = gradient - shares[-1] * turn
    result = inverse(gradient)
    for step, turn in history:
        result += step * (shares.pop() - np.vdot(turn, result) / np.vdot(step, turn))
    return result
