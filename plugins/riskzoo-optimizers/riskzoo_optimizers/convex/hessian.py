"""The second derivatives of a smoothed objective."""

from functools import cached_property

import numpy as np
import scipy

from riskzoo_optimizers.convex.arrays import Floats, Indices, chunks
from riskzoo_optimizers.convex.losses import ScoreDerivatives
from riskzoo_optimizers.convex.matrix import Matrix
from riskzoo_optimizers.convex.smoothing import Point

_MOST_DENSE_CELLS = 20_000
# A narrower smoothing has curvatures too far apart for float32.
_SHARP = 1e-4


class Hessian:
    """The Hessian in the coefficients, to multiply by or to write out.

    Within a pool, weight flows to the rows whose loss rises most. That adds the covariance of
    their gradients, over the width, to the Hessian at fixed weights.
    """

    def __init__(self, point: Point, fixed_weights: bool = False) -> None:
        self.point, self.problem, projection = point, point.problem, point.projection
        pooled = projection.pooled[: 0 if fixed_weights else None]
        pools = np.arange(len(projection.bounds) - 1).repeat(np.diff(projection.bounds))
        (kept,) = (projection.densities.take(pooled) > 0).nonzero()
        self._pooled, active = pooled.take(kept), projection.rows
        self._places = self._pooled if active is None else active.searchsorted(self._pooled)
        self._bounds = np.append(np.flatnonzero(np.diff(pools.take(kept), prepend=-1)), len(kept))
        self._flows = self.problem.masses.take(self._pooled) / point.objective.width
        totals = np.add.reduceat(self._flows, self._bounds[:-1])
        self._shares = self._flows / totals.repeat(np.diff(self._bounds))

    @cached_property
    def matrix(self) -> Matrix:
        """The features of the rows that have weight."""
        sharp = len(self._places) and self.point.objective.width < _SHARP * abs(self.point.weighted)
        whole = self.problem.matrix if sharp else self.problem.rough_matrix
        return whole.take(self.point.projection.rows)

    @cached_property
    def _rows(self) -> tuple[ScoreDerivatives, Floats]:
        """Their derivatives and weights: in the type of the matrix, if there are many scores."""
        point, loss, dtype = self.point, self.problem.loss, self.matrix.dense.dtype
        if dtype == np.float64 or not (loss.takes_float32 and loss.has_free_shift):
            return point.derivatives, point.weights[:, None]
        scores, targets = point.active(point.scores), point.active(self.problem.targets)
        derivatives = ScoreDerivatives(loss, scores.astype(dtype), targets)
        return derivatives, point.weights[:, None].astype(dtype)

    def __matmul__(self, step: Floats) -> Floats:
        derivatives, weights = self._rows
        change, slopes = (self.matrix @ step).astype(weights.dtype, copy=False), derivatives.slopes
        bent = derivatives.times_hessian(change)
        bent *= weights
        if len(self._places):
            rises = np.einsum("ij,ij->i", slopes, change).take(self._places)
            means = np.add.reduceat(self._shares * rises, self._bounds[:-1])
            flows = self._for_each_row(self._flows * (rises - means.repeat(np.diff(self._bounds))))
            bent += np.einsum("i,ij->ij", flows.astype(weights.dtype), slopes, out=change)
        return np.asarray(self.matrix.pull_back(bent) + self.problem.penalties * step)

    def row_diagonals(self) -> Floats:
        """Return the diagonal of the Hessian in the scores of the rows that have weight."""
        derivatives, weights = self._rows
        diagonals: Floats = derivatives.diagonal() * weights
        if len(self._places):
            flows = self._for_each_row(self._flows * (1 - self._shares)).astype(weights.dtype)
            diagonals += np.einsum("i,ij,ij->ij", flows, derivatives.slopes, derivatives.slopes)
        return diagonals

    def _for_each_row(self, of_pooled_rows: Floats) -> Floats:
        values = np.zeros(len(self.point.weights))
        values[self._places] = of_pooled_rows
        return values

    def written_out(self) -> Floats:
        """Return the whole matrix for dense features, taken score by score."""
        point, features, rows = self.point, self.problem.matrix.dense, self.point.projection.rows
        (width, outputs), slopes = self.problem.shape, point.slopes
        flows = self._for_each_row(self._flows)
        blocks = np.zeros((outputs, width, outputs * width))
        for i, unit in enumerate(np.eye(outputs)):
            second = point.derivatives.times_hessian(np.ones_like(slopes) * unit)[:, i:]
            second = point.weights[:, None] * second
            second += (flows * slopes[:, i])[:, None] * slopes[:, i:]
            for part in chunks(len(slopes), width * (outputs - i), least=width):
                x = features[part] if rows is None else features.take(rows[part], 0)
                if outputs == 1:
                    blocks += Matrix(x).grams(second[part])
                else:
                    scaled = second[part, :, None] * x[:, None]
                    blocks[i, :, i * width :] += x.T @ scaled.reshape(len(x), -1)
        hessian = blocks.reshape(outputs * width, outputs * width)
        if outputs > 1:
            hessian = np.triu(hessian) + np.triu(hessian, 1).T
        hessian.flat[:: len(hessian) + 1] += np.tile(self.problem.design.penalties, outputs)
        factors = np.sqrt(self._flows * self._shares)[:, None] * slopes.take(self._places, 0)
        for pools in chunks(len(self._bounds) - 1, len(hessian)):
            edges = self._bounds[pools.start : pools.stop + 1]
            part, edges = slice(edges[0], edges[-1]), edges - edges[0]
            sums = [_pool_sums(features, self._pooled[part], f, edges) for f in factors[part].T]
            joined = np.hstack(sums)
            hessian -= joined.T @ joined
        return hessian


def _pool_sums(matrix: Floats, rows: Indices, factors: Floats, edges: Indices) -> Floats:
    """Sum ``factors * matrix[rows]`` between the edges. Few rows do not repay a sparse matrix."""
    if len(rows) * matrix.shape[1] <= _MOST_DENSE_CELLS:
        return np.add.reduceat(factors[:, None] * matrix.take(rows, 0), edges[:-1])
    shape = (len(edges) - 1, len(matrix))
    return np.asarray(scipy.sparse.csr_array((factors, rows, edges), shape) @ matrix)
