"""A spectral risk of the user's own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riskzoo_core import RiskzooError
from riskzoo_functionals.rank_weighted import ROUNDING, RankWeighted, rounding_of
from riskzoo_functionals.risk import traits_where

_STEPS = 100_000


class Spectral(RankWeighted):
    """Weighs the losses by rank, with a `spectrum` of your own.

    The spectrum runs from the best loss at 0 to the worst at 1. It is scaled to a total of 1. One
    that never falls gives a convex risk.

    Args:
        spectrum: The heights of steps of equal width, or a function from a tensor of levels to
            their heights. A function is averaged over 100,000 steps, and no spec can rebuild it.

    >>> Spectral([1, 3])([10, 20, 30, 40]).item()
    30.0
    >>> round(Spectral(lambda u: u)(range(1, 11)).item(), 4)
    7.15
    """

    name = "spectral"
    parameter_names = ("spectrum",)
    description = "own weights by rank"

    def __init__(
        self, spectrum: Sequence[float] | Callable[[Tensor], Any] = (1.0, 2.0, 4.0)
    ) -> None:
        super().__init__()
        heights = _heights(spectrum)
        # Only a function's name is kept, so that a risk made from a lambda pickles.
        label = f"<{getattr(spectrum, '__name__', 'function').strip('<>')}>"
        self.spectrum = label if callable(spectrum) else tuple(heights.tolist())
        heights = heights / heights.max()
        totals = np.append(0, heights).cumsum()
        self._totals = torch.from_numpy(totals / totals[-1])
        changes = np.diff(heights)
        convex = bool((changes >= -ROUNDING).all())
        self.traits = traits_where(
            monotone=True,
            positively_homogeneous=True,
            convex=convex,
            risk_seeking=not convex and bool(heights[-1] < heights.mean()),
        )

    def cumulative_spectrum(self, levels: Tensor, /) -> Tensor:
        totals = self._totals.to(levels.dtype).to(levels.device, non_blocking=not levels.is_mps)
        steps = len(totals) - 1
        places = levels * steps
        error = (places.round() - places).detach()
        places = places + error.where(error.abs() <= rounding_of(levels) * steps, 0)
        step = places.detach().long().clamp(0, steps - 1)
        return torch.lerp(totals[step], totals[step + 1], places - step)


def _heights(spectrum: Sequence[float] | Callable[[Tensor], Any]) -> NDArray[np.float64]:
    try:
        heights = _averages(spectrum) if callable(spectrum) else np.asarray(spectrum, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise RiskzooError(
            "spectral: spectrum must be a list of numbers, or a function that maps a tensor of "
            f"levels to their heights: {error}"
        ) from error
    if heights.ndim != 1 or not (np.isfinite(heights) & (heights >= 0)).all() or not heights.any():
        found = np.array2string(heights, threshold=8, separator=", ")
        raise RiskzooError(
            f"spectral: spectrum must list finite heights of at least 0, not all 0, not {found}."
        )
    return heights


def _averages(function: Callable[[Tensor], Any]) -> NDArray[np.float64]:
    """Average over each step by Gaussian quadrature, which never asks for the ends 0 and 1."""
    nodes, weights = np.polynomial.legendre.leggauss(3)
    levels = ((np.arange(_STEPS)[:, None] + (nodes + 1) / 2) / _STEPS).ravel()
    heights = np.broadcast_to(np.asarray(function(torch.from_numpy(levels))), levels.shape)
    return np.asarray(heights.reshape(_STEPS, -1) @ (weights / 2), np.float64)
