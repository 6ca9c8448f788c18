"""The solvers' matrix of features."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from riskzoo_optimizers.convex.arrays import Floats, Indices, chunks

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_COLUMNS_A_WEIGHT, _FEW_COLUMNS, _LEAST_ROWS = 4, 100, 512


@dataclass(frozen=True)
class Matrix:
    """Dense columns, followed by any sparse ones. Scores have the type of the dense cells."""

    dense: Floats
    sparse: csr_array | None = None

    @property
    def width(self) -> int:
        return int(self.dense.shape[1] + (0 if self.sparse is None else self.sparse.shape[1]))

    def __len__(self) -> int:
        return len(self.dense)

    def __matmul__(self, coefficients: Floats) -> Floats:
        split = self.dense.shape[1]
        scores = self.dense @ self._typed(coefficients[:split])
        if self.sparse is not None:
            scores += self.sparse @ coefficients[split:]
        return scores

    def pull_back(self, slopes: Floats, rows: Indices | None = None) -> Floats:
        """Turn a gradient in the scores of some rows, or of all, into one in the coefficients."""
        if rows is None:
            pulled = np.asarray((self._typed(slopes).T @ self.dense).T, np.float64)
            return pulled if self.sparse is None else np.vstack([pulled, self._transposed @ slopes])
        if self.sparse is not None or (3 * len(rows) > len(self) and slopes.shape[1] == 1):
            spread = np.zeros((len(self), slopes.shape[1]))
            spread[rows] = slopes
            return self.pull_back(spread)
        parts = (
            self.dense.take(rows[part], 0).T @ slopes[part]
            for part in chunks(len(rows), self.width)
        )
        return sum(parts, np.zeros((self.width, slopes.shape[1])))

    def take(self, rows: Indices | None) -> Matrix:
        """Return some of the rows, or all."""
        if rows is None:
            return self
        return Matrix(self.dense.take(rows, 0), None if self.sparse is None else self.sparse[rows])

    def grams(self, weights: Floats) -> Floats:
        """Return the dense columns' products with one another, for each column of weights."""
        width, count = self.dense.shape[1], weights.shape[1]
        products = np.zeros((count, width, width))
        if count > 1 and 0 < width <= min(_COLUMNS_A_WEIGHT * (count + 3), _FEW_COLUMNS):
            # Many small products are quicker as one large one.
            left, right = np.triu_indices(width)
            pairs = np.zeros((len(left), count))
            for part in chunks(len(self), len(left) // 4, least=_LEAST_ROWS):
                pairs += _pairs(self.dense[part]) @ self._typed(weights[part])
            products[:, left, right] = products[:, right, left] = pairs.T
            return products
        for total, roots in zip(products, np.sqrt(np.maximum(weights.T, 0)), strict=True):
            for part in chunks(len(self), width, least=width):
                # A matrix times its own transpose costs half as much.
                scaled = np.einsum("ij,i->ij", self.dense[part], self._typed(roots[part]))
                total += scaled.T @ scaled
        return products

    def _typed(self, values: Floats) -> Floats:
        return values.astype(self.dense.dtype, copy=False)

    @cached_property
    def _transposed(self) -> csr_array:
        return self.sparse.T  # type: ignore[union-attr]


def _pairs(rows: Floats) -> Floats:
    """Return the product of each pair of columns as a row, in the order of ``triu_indices``."""
    columns, (height, width) = np.ascontiguousarray(rows.T), rows.shape
    products, start = np.empty((width * (width + 1) // 2, height), rows.dtype), 0
    for i, column in enumerate(columns):
        np.multiply(column, columns[i:], out=products[start : (start := start + width - i)])
    return products


def exclusive_runs(sparse: csr_array) -> list[slice]:
    """Cut the columns into runs in which no row has two cells, as among one category's levels."""
    width, columns = sparse.shape[1], sparse.indices
    followed = np.ones(len(columns), bool)
    followed[sparse.indptr[1:][np.diff(sparse.indptr) > 0] - 1] = False
    (cells,) = followed.nonzero()
    ends = np.full(width, width, columns.dtype)
    np.minimum.at(ends, columns[cells], columns[cells + 1])
    ends = np.minimum.accumulate(ends[::-1])[::-1]
    runs, start = [], 0
    while start < width:
        runs.append(slice(start, start := int(ends[start])))
    return runs
