"""The array types of the solvers, and how they bound their temporaries."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_CELLS_A_CHUNK = 1 << 16
_FEWEST_ROWS = 512


def chunks(rows: int, width: int) -> Iterator[slice]:
    """Cut rows into slices that fit in the cache, yet are tall enough for a fast product."""
    size = max(_CELLS_A_CHUNK // max(width, 1), _FEWEST_ROWS)
    return (slice(start, start + size) for start in range(0, rows, size))
