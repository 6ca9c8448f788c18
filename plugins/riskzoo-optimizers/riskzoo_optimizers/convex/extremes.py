"""Centres, spreads and distances that a few outliers do not move."""

import numpy as np
import torch
from torch import Tensor

from riskzoo_optimizers.convex.arrays import Floats, chunks

_ENOUGH_ROWS = 512


def some_rows(count: int) -> slice:
    """Return evenly spaced rows, enough for a median."""
    return slice(None, None, max(count // _ENOUGH_ROWS, 1))


def typical_size(values: Floats) -> Floats:
    """Return each column's median size among those not 0, as in a sparse column most are; or 1."""
    sizes, last = np.sort(np.abs(values), axis=0), len(values) - 1
    places = np.minimum((last + (sizes == 0).sum(0, keepdims=True)) // 2, last)
    medians = np.take_along_axis(sizes, places, 0)[0]
    return np.where(medians > 0, medians, 1.0)


class Bulk:
    """Where most rows of a matrix lie: each column's median, and its typical distance from it."""

    def __init__(self, matrix: Tensor) -> None:
        sample = _as_array(matrix[some_rows(len(matrix))])
        self.medians = np.sort(sample, axis=0)[len(sample) // 2]
        self.spreads = typical_size(sample - self.medians)

    def distances(self, matrix: Tensor) -> Floats:
        """Return each row's largest distance from a column's median, in spreads."""
        parts = (_as_array(matrix[rows]) - self.medians for rows in chunks(*matrix.shape))
        return np.concatenate([np.abs(part / self.spreads).max(1, initial=0) for part in parts])


def _as_array(matrix: Tensor) -> Floats:
    return matrix.detach().to("cpu", torch.float64).numpy()
