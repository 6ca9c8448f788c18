"""Features in coordinates in which neither their units nor their correlations matter."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from riskzoo_core.errors import RiskzooError
from riskzoo_optimizers.convex.arrays import Floats, chunks

_MOST_WHITENING_WORK = 1e11
_FINEST_DIRECTION = 1e-12


@dataclass(frozen=True)
class Design:
    """``matrix`` is ``((inputs - centers) / scales) @ rotation``, and a column of 1 for a bias.

    Attributes:
        rotation: None stands for the identity.
        penalties: The ridge penalty on each column's coefficient.
    """

    matrix: Floats
    penalties: Floats
    centers: Floats
    scales: Floats
    rotation: Floats | None
    bias: bool

    def restore(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return the weights of the inputs and the intercepts."""
        weights = coefficients[:-1] if self.bias else coefficients
        if self.rotation is not None:
            weights = self.rotation @ weights
        weights = weights / self.scales[:, None]
        return weights, self.bias * coefficients[-1:].sum(0) - self.centers @ weights


def build_design(
    inputs: Tensor, masses: Floats, bias: bool, l2: float, *, l2_on_standardized: bool = False
) -> Design:
    """Whiten the inputs where that is affordable, and else scale them.

    A direction in which the rows differ by rounding alone is dropped, so its weight is zero.
    """
    n, width = inputs.shape
    storage = np.empty(n * (width + bias))
    matrix = storage.reshape(n, width + bias)
    features = matrix[:, :width]
    torch.from_numpy(features).copy_(inputs.detach().cpu())
    precision = torch.finfo(torch.float64 if inputs.dtype == torch.float64 else torch.float32).eps
    centers, spreads = _center(features, masses, bias, precision)

    ridge = np.sqrt(l2) * (spreads if l2_on_standardized else np.ones(width))
    # A wide ridge fit lies in the span of the rows, provided that all columns are penalised alike.
    wide = width > n
    scales = np.where(spreads > 0, ridge if wide and l2 else np.hypot(spreads, ridge), np.inf)
    features /= scales
    ridge /= scales
    rotation, penalties = None, np.square(ridge)
    if 0 < n * width * min(n, width) <= _MOST_WHITENING_WORK:
        # Rounding is relative to a column's size before it was centred.
        noise = 4 * precision * np.hypot(centers, spreads) / scales
        rotation, penalties = _whitening(features, masses, ridge, noise)
        # The result is no wider, so it can overwrite the rows that are done.
        matrix = storage[: n * (len(penalties) + bias)].reshape(n, len(penalties) + bias)
        for rows in chunks(n, width):
            matrix[rows, : len(penalties)] = features[rows] @ rotation
    if bias:
        matrix[:, -1] = 1
    return Design(matrix, np.pad(penalties, (0, int(bias))), centers, scales, rotation, bias)


def _center(
    features: Floats, masses: Floats, bias: bool, precision: float
) -> tuple[Floats, Floats]:
    """Centre in place, if a bias can undo it. Return the centres and the root mean squares."""
    centers, squares = np.zeros((2, features.shape[1]))
    with np.errstate(invalid="ignore", over="ignore"):
        if bias:
            # Starting from one row leaves a constant column exactly zero.
            centers += features[0]
            features -= centers
            means = masses @ features
            features -= means
            centers += means
        for rows in chunks(*features.shape):
            squares += masses[rows] @ np.square(features[rows])
    if not np.isfinite(squares).all():
        raise RiskzooError("The training features hold NaN, infinite or overflowing values.")
    spreads = np.sqrt(squares)
    return centers, np.where(spreads > precision * np.abs(centers), spreads, 0)


def _whitening(
    features: Floats, masses: Floats, ridge: Floats, noise: Floats
) -> tuple[Floats, Floats]:
    """Return a rotation that makes covariance plus penalty the identity, and the penalty diagonal.

    It rests on a QR factorisation, since forming the covariance would lose half the digits.
    """
    n, width = features.shape
    wide, penalized = width > n, bool(ridge.any())
    root = np.diag(ridge) if penalized and not wide else np.empty((0, width))
    height = max(8 * width, 2048)
    for start in range(0, n, height):
        rows = slice(start, start + height)
        root = np.vstack([root, features[rows] * np.sqrt(masses[rows, None])])
        if not wide:
            root = np.linalg.qr(root, mode="r")
    _, sizes, directions = linalg.svd(root, full_matrices=False, check_finite=False)
    floors = np.maximum(np.linalg.norm(directions * noise, axis=1), _FINEST_DIRECTION * sizes[0])
    kept = sizes > floors
    rotation = directions[kept].T / np.hypot(sizes[kept], wide * ridge.max())
    if not (penalized and kept.any()):
        return rotation, np.zeros(rotation.shape[1])
    _, roots, turn = linalg.svd(ridge[:, None] * rotation, full_matrices=False, check_finite=False)
    return rotation @ turn.T, np.square(roots)
