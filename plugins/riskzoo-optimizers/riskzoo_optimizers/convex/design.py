"""Features in coordinates in which neither their units nor their correlations matter."""

from dataclasses import dataclass, field, replace

import numpy as np
import scipy
import torch
from torch import Tensor

from riskzoo_core import RiskzooError, Rows
from riskzoo_optimizers.convex.arrays import Floats, chunks
from riskzoo_optimizers.convex.extremes import some_rows
from riskzoo_optimizers.convex.matrix import Matrix, exclusive_runs
from riskzoo_tables import SparseRows, dense_columns

_MOST_WHITENING_WORK = 1e11
_WELL_CONDITIONED = 1e-10
_FINEST_DIRECTION = 1e-12
_NOT_FINITE = "The training features hold NaN, infinite or overflowing values."


@dataclass(frozen=True)
class Design:
    """``matrix`` holds ``(inputs - centers) @ mapping``, a column of 1 for a bias, and then any
    sparse inputs times ``factors``.

    Attributes:
        mapping, inverse: A vector stands for a diagonal matrix.
        penalties: The ridge penalty on each column's coefficient.
        runs: The sparse inputs, in runs that share no row.
        shares: How common the levels are, for each run whose columns add up to the bias.
    """

    matrix: Matrix
    penalties: Floats
    centers: Floats
    mapping: Floats
    inverse: Floats
    bias: bool
    factors: Floats = field(default_factory=lambda: np.zeros(0))
    runs: tuple[slice, ...] = ()
    shares: tuple[tuple[slice, Floats], ...] = ()

    @property
    def is_white(self) -> bool:
        return self.mapping.ndim == 2 and self.matrix.sparse is None

    def restore(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return the weights of the inputs and the intercepts."""
        rank = len(self.inverse)
        weights = _times(self.mapping, coefficients[:rank])
        intercepts = coefficients[rank : rank + self.bias].sum(0) - self.centers @ weights
        sparse = _times(self.factors, coefficients[rank + self.bias :])
        for run, shares in self.shares:
            # A row that has none of the levels then counts as the average one.
            intercepts += (average := shares @ sparse[run])
            sparse[run] -= (shares > 0)[:, None] * average
        return np.vstack([weights, sparse]), intercepts

    def coefficients(self, weights: Floats, intercepts: Floats) -> Floats:
        """Undo :meth:`restore`."""
        dense, sparse = np.split(weights, [len(self.centers)])
        bias = (intercepts + self.centers @ dense)[None][: self.bias]
        return np.vstack(
            [_times(self.inverse, dense), bias, _times(_inverted(self.factors), sparse)]
        )


def _times(mapping: Floats, values: Floats) -> Floats:
    return mapping[:, None] * values if mapping.ndim == 1 else mapping @ values


def _inverted(values: Floats) -> Floats:
    return 1 / np.where(values > 0, values, np.inf)


def build_design(
    inputs: Rows, masses: Floats, bias: bool, l2: float, *, l2_on_standardized: bool, whiten: bool
) -> Design:
    """Whiten the dense inputs if that is wanted and affordable, and else scale them."""
    design = _dense_design(dense_columns(inputs), masses, bias, l2, l2_on_standardized, whiten)
    if not isinstance(inputs, SparseRows):
        return design
    sparse = scipy.sparse.csr_array(inputs.sparse, dtype=np.float64, copy=True)
    sparse.sum_duplicates()
    squares, runs = masses @ sparse.power(2), tuple(exclusive_runs(sparse))
    if not np.isfinite(squares).all():
        raise RiskzooError(_NOT_FINITE)
    ridge = l2 * (squares if l2_on_standardized else 1)
    factors, shares = _inverted(np.sqrt(squares + ridge)), []
    if bias and not l2:
        indicators = masses @ sparse == squares
        whole = (
            run for run in runs if indicators[run].all() and abs(squares[run].sum() - 1) < 1e-9
        )
        shares = [(run, squares[run]) for run in whole]
    sparse.data *= factors[sparse.indices]
    return replace(
        design,
        matrix=Matrix(design.matrix.dense, sparse),
        penalties=np.concatenate([design.penalties, ridge * factors**2]),
        factors=factors,
        runs=runs,
        shares=tuple(shares),
    )


def _dense_design(
    inputs: Tensor, masses: Floats, bias: bool, l2: float, l2_on_standardized: bool, whiten: bool
) -> Design:
    """A direction in which the rows differ by rounding alone is dropped, so its weight is zero."""
    n, width = inputs.shape
    storage = np.empty(n * (width + bias))
    features = storage[n * bias :].reshape(n, width)
    torch.from_numpy(features).copy_(inputs.detach().cpu())
    wide, whiten = width > n, whiten and 0 < n * width * min(n, width) <= _MOST_WHITENING_WORK
    centers, moments = _center(features, masses, bias, products=whiten and not wide)
    spreads = np.sqrt(moments if moments.ndim == 1 else moments.diagonal())
    precision = torch.finfo(torch.float64 if inputs.dtype == torch.float64 else torch.float32).eps
    varies = spreads > 8 * precision * np.abs(centers)

    ridge = np.sqrt(l2) * (spreads if l2_on_standardized else np.ones(width))
    # A wide ridge fit lies in the span of the rows, provided that all columns are penalised alike.
    scales = np.where(varies, ridge if wide and l2 else np.hypot(spreads, ridge), np.inf)
    ridge /= scales
    mapping, inverse, penalties = 1 / scales, np.where(varies, scales, 0), np.square(ridge)
    if whiten:
        sizes, axes = _principal_axes(features, masses, scales, ridge, None if wide else moments)
        # Rounding is relative to a column's size before it was centred.
        noise = np.linalg.norm(axes * (4 * precision * np.hypot(centers, spreads) / scales), axis=1)
        kept = sizes > _FINEST_DIRECTION * sizes.max()
        for doubtful in np.flatnonzero(kept & (sizes <= noise)):
            kept[doubtful] = _most_rows_vary(features, centers, axes[doubtful] / scales, precision)
        sizes = np.hypot(sizes[kept], ridge.max() if wide else 0)
        mapping, inverse = axes[kept].T / sizes, sizes[:, None] * axes[kept] * inverse
        penalties = np.zeros(len(sizes))
        if l2:
            # A turn keeps the coordinates white, and gives each a penalty of its own.
            root = ridge[:, None] * mapping
            penalties, turn = np.linalg.eigh(root.T @ root)
            penalties, mapping, inverse = np.maximum(penalties, 0), mapping @ turn, turn.T @ inverse
        mapping /= scales[:, None]

    # Each row of the result ends before the next row of the features starts, so they share memory.
    rank = len(penalties)
    matrix = storage[: n * (rank + bias)].reshape(n, rank + bias)
    for rows in chunks(n, width, least=width * whiten // 2):
        part = features[rows]
        matrix[rows, :rank] = part @ mapping if whiten else part * mapping
        matrix[rows, rank:] = 1
    return Design(
        Matrix(matrix), np.pad(penalties, (0, int(bias))), centers, mapping, inverse, bias
    )


@np.errstate(invalid="ignore", over="ignore")
def _center(features: Floats, masses: Floats, bias: bool, products: bool) -> tuple[Floats, Floats]:
    """Centre in place, if a bias can undo it. Return the centres and the second moments.

    Those are a matrix with ``products``, and else its diagonal.
    """
    n, width = features.shape
    centers, moments = np.zeros(width), np.zeros(width)
    if bias:
        # Starting from one row leaves a constant column exactly zero.
        first = features[0]
        centers = first + sum(masses[rows] @ (features[rows] - first) for rows in chunks(n, width))
    for rows in chunks(n, width):
        features[rows] -= centers
        if not products:
            moments += masses[rows] @ np.square(features[rows])
    if products:
        moments = Matrix(features).grams(masses[:, None])[0]
    if not np.isfinite(moments).all():
        raise RiskzooError(_NOT_FINITE)
    return centers, moments


def _principal_axes(
    features: Floats, masses: Floats, scales: Floats, ridge: Floats, moments: Floats | None
) -> tuple[Floats, Floats]:
    """Return the singular values and vectors of the scaled rows with the ridge stacked on them.

    Without ``moments``, the ridge is left out.
    """
    height = len(features)
    root = np.empty((0, len(ridge)))
    if moments is not None:
        moments = moments / scales / scales[:, None] + np.diag(np.square(ridge))
        squares, directions = np.linalg.eigh(moments)
        if squares[0] > _WELL_CONDITIONED * squares[-1]:
            return np.sqrt(squares), directions.T
        # Forming the moments lost half the digits, which a QR factorisation of the rows keeps.
        root, height = np.diag(ridge), max(8 * len(ridge), 2048)
    for start in range(0, len(features), height):
        rows = slice(start, start + height)
        root = np.vstack([root, features[rows] * np.sqrt(masses[rows, None]) / scales])
        if moments is not None:
            root = np.asarray(np.linalg.qr(root, mode="r"))
    return np.linalg.svd(root, full_matrices=False)[1:]


def _most_rows_vary(features: Floats, centers: Floats, direction: Floats, precision: float) -> bool:
    """Compare each row with its own rounding, as one outlier inflates that of its columns."""
    sample = features[some_rows(len(features))]
    places = sample @ direction
    rounding = 4 * precision * (np.abs(sample + centers) @ np.abs(direction))
    return bool(np.mean(np.abs(places - np.median(places)) > rounding) > 0.5)
