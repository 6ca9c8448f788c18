"""Centres and scales of columns that neither outliers nor rounding noise can set."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from riskzoo_core import RiskzooError

OUTLIER_SIGMAS = 20
"""A value is an outlier beyond about this many standard deviations of the others."""

_DEVIATIONS_A_SIGMA = 1.5
_SAMPLE_ROWS = 2048
_CELLS_A_CHUNK = 2**17
_DOUBLE_ROUNDING, _SINGLE_ROUNDING = 1e-12, 4e-7
_TINY = 1e-9


def chunks(matrix: Tensor) -> tuple[Tensor, ...]:
    """Cut a matrix into parts whose float64 copies fit in a processor's cache."""
    return torch.split(matrix, max(1, _CELLS_A_CHUNK // max(1, matrix.shape[1])))


def moments(
    matrix: Tensor, without_outliers: bool, weights: Tensor | None = None
) -> tuple[Tensor, Tensor, bool]:
    """Return each column's mean and standard deviation, and whether any value was left out."""
    matrix = matrix.detach().cpu()
    center, scale = _mean_and_deviation(matrix, weights)
    if not center.isfinite().all():
        raise RiskzooError("The training rows hold NaN or infinite values.")
    if not without_outliers:
        return center, scale, False
    # NumPy's vectorised sort is several times as fast as torch's median. It puts NaN last.
    sample = np.sort(
        matrix[:: math.ceil(len(matrix) / _SAMPLE_ROWS)].double().T.contiguous().numpy()
    )
    middle = sample[:, [(sample.shape[1] - 1) // 2]]
    # Values at the median do not count, as most of a column may be zeros.
    distances = np.abs(sample - middle)
    distances[ties := distances <= _DOUBLE_ROUNDING * np.abs(middle)] = math.nan
    typical = np.sort(distances)[np.arange(len(sample)), ((~ties).sum(1) - 1) // 2]
    median = torch.from_numpy(middle[:, 0])
    limit = OUTLIER_SIGMAS * _DEVIATIONS_A_SIGMA * torch.tensor(typical)
    has_outliers = torch.maximum(matrix.amax(0) - median, median - matrix.amin(0)) > limit
    for column in has_outliers.nonzero()[:, 0]:
        values = matrix[:, column].double()
        ordinary = (values - median[column]).abs() <= limit[column]
        if weights is None:
            found = values[ordinary].mean(), values[ordinary].std(correction=0)
        else:
            found = _mean_and_deviation(values[ordinary, None], weights[ordinary])
        center[column], scale[column] = found
    return center, scale, bool(has_outliers.any())


def _mean_and_deviation(matrix: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    parts = chunks(matrix)

    def average(values: Iterator[Tensor]) -> Tensor:
        if weights is None:
            return torch.stack([part.sum(0) for part in values]).sum(0) / len(matrix)
        shares = (weights / weights.sum()).split([len(part) for part in parts])
        return torch.stack([*map(torch.matmul, shares, values)]).sum(0)

    center = average(part.double() for part in parts)
    return center, average((part - center).square_() for part in parts).sqrt()


def indicator_columns(matrix: Tensor) -> Tensor:
    """Return the numbers of the columns that hold only 0 and 1."""
    (columns,) = torch.where(((matrix[:64] == 0) | (matrix[:64] == 1)).all(0))
    likely = matrix.index_select(1, columns)
    return columns[((likely == 0) | (likely == 1)).all(0)].cpu()


def constant_columns(matrix: Tensor) -> Tensor:
    """Flag the columns whose values are all the same, but for rounding."""
    head = matrix[:64].detach().cpu().double()
    size = head.abs().amax(0)
    flags = (head.amax(0) - head.amin(0) <= _SINGLE_ROUNDING * size) | (size < _TINY)
    for column in flags.nonzero()[:, 0]:
        flags[column] = _is_constant(matrix[:, column].detach().cpu().double())
    return flags


def _is_constant(values: Tensor) -> bool:
    size, spread = float(values.abs().max()), float(values.max() - values.min())
    # Whole numbers, such as times and serial numbers, are exact.
    if size > 1 / _TINY and spread >= 1 and values.equal(values.round()):
        return False
    if spread <= _DOUBLE_ROUNDING * size:
        return True
    if spread <= _SINGLE_ROUNDING * size:
        return len(values.unique()) <= 8 and not values.equal(values.round())
    # What is left of a difference that should be zero is tiny, and has only a few binary digits.
    digits = values.frexp().mantissa * 256 if size < _TINY else None
    return digits is not None and bool((digits - digits.round()).abs().max() < 1e-6)
