"""Weighted ridge regression on features that are neither copied nor centred.

Each function returns None where rounding would spoil its result.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, cg

from riskzoo_integrations.sklearn.direct.problem import Floats

_LEAST_CONDITION = 1e-8
_LEAST_VARIANCE = 1e-18
_MOST_PRODUCTS = 100
_CELLS_A_CHUNK = 1 << 15


def factorise(
    features: Floats, row_weights: Floats, means: Floats, ridge: float
) -> Callable[[Floats], Floats] | None:
    """Return the inverse of the weighted Gram matrix about ``means``, plus the ridge."""
    width, total = len(means), row_weights.sum()
    if row_weights.min() == row_weights.max():
        gram = features.T @ features * row_weights[0]
    else:
        gram, roots = np.zeros((width, width)), np.sqrt(row_weights)
        height = max(_CELLS_A_CHUNK // width, 4 * width)
        for start in range(0, len(features), height):
            rows = slice(start, start + height)
            scaled = np.einsum("ij,i->ij", features[rows], roots[rows])
            gram += scaled.T @ scaled
    if not _columns_vary(gram.diagonal() / total, means):
        return None
    # Rounding is relative to the columns' sizes before centring, so those set the scales.
    scales = np.sqrt(gram.diagonal() + ridge)
    gram -= np.outer(total * means, means)
    gram.flat[:: width + 1] += ridge
    factor, failed = lapack.dpotrf((gram / scales / scales[:, None]).T, overwrite_a=True)
    if failed or not lapack.dpocon(factor, 1)[0] > _LEAST_CONDITION:
        return None
    return lambda right: lapack.dpotrs(factor, right / scales)[0] / scales


def solve_sparse(
    features: Any, masses: Floats, means: Floats, ridge: float, right: Floats, gap: float
) -> Floats | None:
    """Solve the same system by conjugate gradients, to an objective within ``gap`` of the least."""
    transposed = features.T
    squares = transposed.copy()
    squares.data **= 2
    if not (ridge and _columns_vary(squares := squares @ masses, means)):
        return None
    diagonal, shape = squares - np.square(means) + ridge, (len(right), len(right))

    def product(x: Floats) -> Floats:
        return np.asarray(transposed @ (masses * (features @ x - means @ x)) + ridge * x)

    weights, unfinished = cg(
        LinearOperator(shape, product, dtype=float),
        right,
        M=LinearOperator(shape, lambda x: x / diagonal, dtype=float),
        rtol=0,
        # The ridge limits what is left to gain to ``|residual|^2 / ridge``.
        atol=np.sqrt(ridge * gap),
        maxiter=_MOST_PRODUCTS,
    )
    return None if unfinished else np.asarray(weights)


def _columns_vary(squares: Floats, means: Floats) -> bool:
    """Whether every column is empty or varies by clearly more than rounding."""
    varies = squares - np.square(means) > _LEAST_CONDITION * squares + _LEAST_VARIANCE
    return bool((varies | (squares == 0)).all())
