"""The example weights that a convex spectral risk may choose from, and the projection on them.

Weights are held as densities: a row's weight over its share of the sample, so the mean has all 1.
The risk is the largest weighted mean of the losses that an allowed density gives.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy
import torch

from riskzoo_core import SpectralRisk, UnsuitableError, traits_of
from riskzoo_optimizers.convex.arrays import Floats, Indices

_GRID = np.linspace(0, 1, 1025)
_ROUNDING = 1e-12


def require_convex_spectral(risk: Any) -> None:
    """Refuse a risk unless its weights are positive, rise with the rank and sum to 1."""
    if not hasattr(risk, "cumulative_spectrum") or "convex" not in traits_of(risk):
        raise UnsuitableError("It needs a convex spectral risk, such as mean, cvar or extremile.")
    rises = np.diff(_cumulative(risk, _GRID))
    # Loose enough for a spectrum that was normalised in float32.
    if not (np.diff(rises, prepend=0).min() > -1e-7 and abs(rises.sum() - 1) < 1e-6):
        raise UnsuitableError("It needs a cumulative_spectrum that is convex and rises by 1.")


def _cumulative(risk: SpectralRisk, levels: Floats) -> Floats:
    return risk.cumulative_spectrum(torch.from_numpy(levels.copy())).double().numpy(force=True)


@dataclass(frozen=True)
class Projection:
    """Allowed densities, with the rows whose densities move together.

    Attributes:
        rows: The rows of positive density, or None for all.
        pooled: The rows that share their ranks with others, pool by pool.
        bounds: Where each pool starts in ``pooled``, and where the last one ends.
    """

    densities: Floats
    rows: Indices | None
    pooled: Indices
    bounds: Indices

    @classmethod
    def fixed(cls, densities: Floats) -> "Projection":
        """Return positive densities that do not move."""
        return cls(densities, None, np.empty(0, np.intp), np.zeros(1, np.intp))


class Spectrum:
    """A convex spectral risk on rows of the given masses, which are positive and sum to 1."""

    def __init__(self, risk: SpectralRisk, masses: Floats) -> None:
        self.risk, self.masses = risk, masses
        n, heights = len(masses), _cumulative(risk, _GRID)
        self.is_mean = n == 1 or bool(np.abs(heights - _GRID).max() < _ROUNDING)
        tail = 1 - _GRID[np.argmax(heights > heights[0]) - 1]
        self._ignored = max(n - 1 - int(np.searchsorted(np.sort(masses).cumsum(), tail)), 0)

    @cached_property
    def largest(self) -> float:
        """The highest density that a row can have."""
        lightest = max(self.masses.min(), _ROUNDING)
        return float(np.diff(_cumulative(self.risk, np.array([1 - lightest, 1])))[0] / lightest)

    @cached_property
    def _even(self) -> Floats | None:
        """The density of each rank, if all the masses are equal."""
        n, equal = len(self.masses), self.masses.min() == self.masses.max()
        return np.diff(_cumulative(self.risk, np.arange(n + 1) / n)) * n if equal else None

    def value(self, losses: Floats) -> float:
        """Return the risk."""
        if self.is_mean:
            return float(self.masses @ losses)
        order = self._ranked(losses, margin=0)
        masses = self.masses.take(order)
        return float((masses * self._densities(masses)) @ losses.take(order))

    def project(self, point: Floats) -> Projection:
        """Return the allowed densities nearest to a point, with each row counted by its mass.

        After sorting, this is an isotonic regression (Mehta et al., 2024).
        """
        order = self._ranked(point, margin=self.largest)
        ordered, masses = point.take(order), self.masses.take(order)
        nearest = self._densities(masses).copy()
        edges = scipy.optimize.isotonic_regression(ordered - nearest, weights=masses).blocks
        sizes = edges[1:] - edges[:-1]
        (inside,) = (sizes > 1).repeat(sizes).nonzero()
        sizes = sizes[sizes > 1]
        bounds = np.zeros(len(sizes) + 1, np.intp)
        sizes.cumsum(out=bounds[1:])
        if len(inside):
            # The point may be huge. Offsets within a pool are not, so each pool keeps its total.
            starts, masses, offsets = bounds[:-1], masses.take(inside), ordered.take(inside)
            offsets -= offsets.take(starts).repeat(sizes)
            missing = np.add.reduceat(masses * (nearest.take(inside) - offsets), starts)
            offsets += (missing / np.add.reduceat(masses, starts)).repeat(sizes)
            nearest[inside] = np.maximum(offsets, 0)
        densities = np.zeros(len(point))
        densities[order] = nearest
        (active,) = (densities > 0).nonzero()
        rows = None if len(active) == len(point) else active
        return Projection(densities, rows, order.take(inside), bounds)

    def _ranked(self, values: Floats, margin: float) -> Indices:
        """Sort the rows, but for those more than ``margin`` below every rank that has weight."""
        if not self._ignored:
            return values.argsort()
        threshold = np.partition(values, self._ignored)[self._ignored]
        rows: Indices = (values >= threshold - margin).nonzero()[0]
        return rows.take(values.take(rows).argsort())

    def _densities(self, masses: Floats) -> Floats:
        """Return the density of each of the worst rows, given their masses from best to worst."""
        if self._even is not None:
            return self._even[len(self._even) - len(masses) :]
        levels = np.ones(len(masses) + 1)
        levels[:-1] -= masses[::-1].cumsum()[::-1]
        rises = np.diff(_cumulative(self.risk, np.maximum(levels, 0)))
        densities: Floats = np.maximum(rises, 0) / masses
        return densities
