"""Newton's method for one score a row: two classes, counts or amounts."""

import numpy as np

from riskzoo_integrations.sklearn.direct.normal_equations import factorise
from riskzoo_integrations.sklearn.direct.problem import MeanProblem, Solution

_MOST_STEPS = 15
_MOST_TRIALS = 8
# These three are changes of a row's score, which is a log of odds or of a rate.
_SETTLED, _SAMPLE_SETTLED, _SAME_HESSIAN = 1e-4, 0.3, 0.1


def newton(problem: MeanProblem, intercept: float, settled: float = _SETTLED) -> Solution | None:
    """Take Newton steps until one moves no score by more than ``settled``.

    A small gain would not be enough: where classes separate, the gains fade as the scores grow.
    """
    features, l2 = problem.features, problem.l2
    weights, solve, moved = np.zeros(features.shape[1]), None, 0.0
    if (sample := problem.sample()) and (start := newton(sample, intercept, _SAMPLE_SETTLED)):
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
