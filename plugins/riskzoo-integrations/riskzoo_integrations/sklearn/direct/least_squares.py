"""Least squares by the normal equations."""

from functools import partial

import numpy as np
from scipy import sparse

from riskzoo_integrations.sklearn.direct.normal_equations import factorise, solve_sparse
from riskzoo_integrations.sklearn.direct.problem import MeanProblem, Solution

_TOLERANCE = 1e-8


def least_squares(problem: MeanProblem) -> Solution | None:
    """Solve dense features exactly, and sparse ones to the tolerance."""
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
