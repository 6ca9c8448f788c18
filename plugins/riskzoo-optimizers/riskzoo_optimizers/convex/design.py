"""Features in coordinates in which neither their units nor their correlations matter."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from riskzoo_core import RiskzooError
from riskzoo_optimizers.convex.arrays import Floats, chunks
from riskzoo_optimizers.convex.extremes import some_rows

_MOST_WHITENING_WORK = 1e11
_WELL_CONDITIONED = 1e-10
_FINEST_DIRECTION = 1e-12


@dataclass(frozen=True)
class Design:
    """``matrix`` is ``(inputs - centers) @ mapping``, and a column of 1 for a bias.

    Attributes:
        mapping: A vector stands for a diagonal matrix.
        penalties: The ridge penalty on each column's coefficient.
    """

    matrix: Floats
    penalties: Floats
    centers: Floats
    mapping: Floats
    bias: bool

    def restore(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return the weights of the inputs and the intercepts."""
        weights = coefficients[:-1] if self.bias else coefficients
        diagonal = self.mapping.ndim == 1
        weights = self.mapping[:, None] * weights if diagonal else self.mapping @ weights
        return weights, self.bias * coefficients[-1:].sum(0) - self.centers @ weights


def build_design(
    inputs: Tensor, masses: Floats, bias: bool, l2: float, *, l2_on_standardized: bool = False
) -> Design:
    """Whiten the inputs where that is affordable, and else scale them.

    A direction in which the rows differ by rounding alone is dropped, so its weight is zero.
    """
    n, width = inputs.shape
    storage = np.empty(n * (width + bias))
    features = storage[n * bias :].reshape(n, width)
    torch.from_numpy(features).copy_(inputs.detach().cpu())
    wide, whiten = width > n, 0 < n * width * min(n, width) <= _MOST_WHITENING_WORK
    centers, moments = _center(features, masses, bias, products=whiten and not wide)
    spreads = np.sqrt(moments if moments.ndim == 1 else moments.diagonal())
    precision = torch.finfo(torch.float64 if inputs.dtype == torch.float64 else torch.float32).eps
    varies = spreads > 8 * precision * np.abs(centers)

    ridge = np.sqrt(l2) * (spreads if l2_on_standardized else np.ones(width))
    # A wide ridge fit lies in the span of the rows, provided that all columns are penalised alike.
    scales = np.where(varies, ridge if wide and l2 else np.hypot(spreads, ridge), np.inf)
    ridge /= scales
    rotation, penalties = None, np.square(ridge)
    if whiten:
        sizes, axes = _principal_axes(features, masses, scales, ridge, None if wide else moments)
        # Rounding is relative to a column's size before it was centred.
        noise = np.linalg.norm(axes * (4 * precision * np.hypot(centers, spreads) / scales), axis=1)
        kept = sizes > _FINEST_DIRECTION * sizes.max()
        for doubtful in np.flatnonzero(kept & (sizes <= noise)):
            kept[doubtful] = _most_rows_vary(features, centers, axes[doubtful] / scales, precision)
        sizes = np.hypot(sizes[kept], ridge.max() if wide else 0)
        rotation, penalties = _diagonal_penalty(axes[kept].T / sizes, ridge)
        rotation /= scales[:, None]

    # Each row of the result ends before the next row of the features starts, so they share memory.
    rank = len(penalties)
    matrix = storage[: n * (rank + bias)].reshape(n, rank + bias)
    for rows in chunks(n, width):
        part = features[rows]
        matrix[rows, :rank] = part / scales if rotation is None else part @ rotation
        matrix[rows, rank:] = 1
    mapping = 1 / scales if rotation is None else rotation
    return Design(matrix, np.pad(penalties, (0, int(bias))), centers, mapping, bias)


@np.errstate(invalid="ignore", over="ignore")
def _center(features: Floats, masses: Floats, bias: bool, products: bool) -> tuple[Floats, Floats]:
    """Centre in place, if a bias can undo it. Return the centres and the second moments.

    Those are a matrix with ``products``, and else its diagonal.
    """
    n, width = features.shape
    centers, moments = np.zeros(width), np.zeros((width, width) if products else width)
    if bias:
        # Starting from one row leaves a constant column exactly zero.
        first = features[0]
        centers = first + sum(masses[rows] @ (features[rows] - first) for rows in chunks(n, width))
    for rows in chunks(n, width):
        features[rows] -= centers
        part = features[rows] * np.sqrt(masses[rows, None])
        moments += part.T @ part if products else np.einsum("ij,ij->j", part, part)
    if not np.isfinite(moments).all():
        raise RiskzooError("The training features hold NaN, infinite or overflowing values.")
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
    """Compare each row with its own rounding, as one wild row inflates that of its columns."""
    sample = features[some_rows(len(features))]
    places = sample @ direction
    rounding = 4 * precision * (np.abs(sample + centers) @ np.abs(direction))
    return bool(np.mean(np.abs(places - np.median(places)) > rounding) > 0.5)


def _diagonal_penalty(rotation: Floats, ridge: Floats) -> tuple[Floats, Floats]:
    """Turn whitened coordinates, which keeps them white, until each has a penalty of its own."""
    if not ridge.any():
        return rotation, np.zeros(rotation.shape[1])
    root = ridge[:, None] * rotation
    penalties, turn = np.linalg.eigh(root.T @ root)
    return rotation @ turn, np.maximum(penalties, 0)
