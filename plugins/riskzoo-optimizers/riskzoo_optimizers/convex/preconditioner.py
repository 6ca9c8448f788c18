"""A stand-in for the Hessian that is quick to invert."""

from collections.abc import Callable

import numpy as np
import scipy

from riskzoo_optimizers.convex.arrays import Floats, cholesky
from riskzoo_optimizers.convex.hessian import Hessian
from riskzoo_optimizers.convex.linear_problem import LinearProblem
from riskzoo_optimizers.convex.matrix import Matrix

_MOST_CELLS = 3e7
_LARGE_BLOCK = 300
_DAMPING = 1e-11
# What one cell of a product costs, in the operations of a large matrix multiplication.
_A_DENSE_CELL, _A_SPARSE_CELL, _A_SCORE = 20, 120, 300


class Preconditioner:
    """The Hessian's diagonal, or its factorised block for each score.

    The levels of a category never share a row, so their part of a block is diagonal. The largest
    category is therefore eliminated first, and only the other columns need a Cholesky factor.
    Columns for which that has no room keep their diagonal.
    """

    def __init__(self, problem: LinearProblem) -> None:
        self.problem, (width, scores) = problem, problem.shape
        self._dense = dense = problem.matrix.dense.shape[1]
        runs = problem.design.runs
        self._run = max(runs, key=lambda run: run.stop - run.start, default=slice(0, 0))
        self._levels = np.arange(dense, width)[self._run]
        self._others = np.delete(np.arange(width - dense), self._run)
        if scores * width * (dense + len(self._others)) > _MOST_CELLS:
            self._others = self._others[:0]
        self._fits = scores * (dense + len(self._levels)) * dense <= _MOST_CELLS
        self._joint = np.concatenate([np.arange(dense), dense + self._others])
        self._blocks: list[Callable[[Floats], Floats]] = []
        self._inverses: Floats | None = None
        self._diagonal, self.damping = np.ones(problem.shape), 0.0

    @property
    def is_factorised(self) -> bool:
        return bool(self._blocks) or self._inverses is not None

    def price(self, rows: Matrix) -> float:
        """Return how many products with the Hessian of these rows cost as much as the factors."""
        n, dense, joint, scores = len(rows), self._dense, len(self._joint), self.problem.shape[1]
        cells = 0 if rows.sparse is None else rows.sparse.nnz
        product = n * dense * max(4, _A_DENSE_CELL / scores) + n * _A_SCORE + cells * _A_SPARSE_CELL
        factor = n * dense * (dense + _A_DENSE_CELL) + joint**2 * (joint / 3 + len(self._levels))
        factor += cells * (dense + cells / max(n, 1)) * _A_SPARSE_CELL / 2
        return float(factor / (product + 1)) if self._fits and joint else np.inf

    def update(self, hessian: Hessian, factorise: bool) -> None:
        """Adapt to a new Hessian."""
        rows, weights, penalties = hessian.matrix, hessian.row_diagonals(), self.problem.penalties
        # Each dense column is scaled so that its variance and its penalty add up to 1.
        diagonal = np.maximum(1 - penalties, 0) * weights.sum(0)
        if rows.sparse is not None:
            diagonal[self._dense :] = rows.sparse.power(2).T @ weights
        self.damping = _DAMPING * float(diagonal.mean() + np.linalg.norm(hessian.point.gradient))
        ridge = penalties[:, 0] + self.damping
        self._diagonal = diagonal + ridge[:, None]
        if factorise and rows.sparse is None and self._dense < weights.shape[1]:
            # So many small blocks are quicker to invert and to apply all at once.
            self._inverses = np.asarray(np.linalg.inv(rows.grams(weights) + np.diag(ridge)))
        elif factorise:
            each = zip(rows.grams(weights), weights.T, self._diagonal[self._levels].T, strict=True)
            self._blocks = [self._factorised(rows, ridge, *parts) for parts in each]

    def apply(self, gradient: Floats) -> Floats:
        """Multiply by the inverse."""
        step = gradient / self._diagonal
        if self._inverses is not None:
            step = (self._inverses @ gradient.T[:, :, None])[:, :, 0].T
        elif self._blocks:
            covered = np.concatenate([self._joint, self._levels])
            columns = zip(self._blocks, gradient[covered].T, strict=True)
            step[covered] = np.transpose([solve(column) for solve, column in columns])
        if self.problem.loss.has_free_shift:
            # Raising all logits alike changes no loss, and would take many steps to undo.
            step -= step.mean(1, keepdims=True)
        return step

    def _factorised(
        self, rows: Matrix, ridge: Floats, joint: Floats, weights: Floats, diagonal: Floats
    ) -> Callable[[Floats], Floats]:
        across = np.zeros((0, len(self._joint)))
        if rows.sparse is not None:
            weighted = (scipy.sparse.diags_array(weights) @ rows.sparse).T
            mixed = weighted @ rows.dense
            if len(self._others):
                mixed = np.hstack([mixed, (weighted @ rows.sparse[:, self._others]).toarray()])
            others, across = mixed[self._others], mixed[self._run] / np.sqrt(diagonal[:, None])
            joint = np.vstack([np.hstack([joint, others[:, : self._dense].T]), others])
            joint -= across.T @ across
        joint.flat[:: len(joint) + 1] += ridge[self._joint]
        dtype = rows.dense.dtype if len(joint) > _LARGE_BLOCK else np.float64
        factor, roots = cholesky(joint.astype(dtype, copy=False), self.damping), np.sqrt(diagonal)
        # For one vector this is several times as fast as LAPACK's solver.
        (substitute,) = scipy.linalg.get_blas_funcs(["trsv"], [factor])

        def solve(right: Floats) -> Floats:
            levels = right[len(factor) :] / roots
            first = right[: len(factor)] - levels @ across
            first = substitute(factor, substitute(factor, first, trans=1))
            return np.concatenate([first, (levels - across @ first) / roots])

        return solve
