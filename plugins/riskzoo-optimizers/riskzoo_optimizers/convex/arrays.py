"""The array types of the solvers, how they bound their temporaries, and their factorisation."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import scipy
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_CELLS_A_CHUNK = 1 << 16
_FEWEST_ROWS = 128


def chunks(rows: int, width: int, least: int = 0) -> Iterator[slice]:
    """Cut rows into slices that fit in the cache, yet are tall enough for a fast product."""
    size = max(_CELLS_A_CHUNK // max(width, 1), _FEWEST_ROWS, least)
    return (slice(start, start + size) for start in range(0, rows, size))


def by_chunks(compute: Callable[[slice], Floats], rows: int, width: int) -> Floats:
    """Join what ``compute`` gives for each chunk, so that its temporaries stay in the cache."""
    first, *others = chunks(max(rows, 1), width)
    result = compute(first)
    if others:
        head, result = result, np.empty((rows, *result.shape[1:]), result.dtype)
        result[first] = head
        for part in others:
            result[part] = compute(part)
    return result


def cholesky(matrix: Floats, damping: float) -> Floats:
    """Factorise with as little damping as makes the matrix definite, or return the identity."""
    (potrf,) = scipy.linalg.get_lapack_funcs(["potrf"], [matrix])
    while 0 < damping < math.inf:
        damped = matrix.copy()
        damped.flat[:: len(matrix) + 1] += damping
        factor, failed = potrf(damped.T, overwrite_a=True, clean=False)
        if not failed:
            return np.asarray(factor)
        damping *= 100
    return np.eye(len(matrix), dtype=matrix.dtype)
