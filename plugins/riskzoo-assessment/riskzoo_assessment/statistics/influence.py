"""Influence functions: how far one more row at a given loss would move a risk, times n.

A risk's error is, to first order, the mean influence of the rows. One sort therefore gives a
standard error, and a difference of influences gives that of a paired comparison.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from riskzoo_assessment.statistics.measures import Codes, Floats
from riskzoo_assessment.statistics.risks import RiskMeasure

_EVEN_PROBES = 12


@dataclass(frozen=True)
class Curve:
    """A piecewise linear influence function, known at some ranks of the sorted losses."""

    ranks: Floats
    losses: Floats
    heights: Floats

    def __call__(self, losses: Floats) -> Floats:
        return np.interp(losses, self.losses, self.heights)

    def end_slopes(self) -> tuple[float, float]:
        """Return the slopes at the least and the largest losses.

        A slope under half the average counts as 0, as the risk then turns away from such rows.
        """
        rises, widths = np.diff(self.heights), np.diff(self.losses)
        untied = widths > 0
        if not untied.any():
            return 0.0, 0.0
        slopes, rows = rises[untied] / widths[untied], np.diff(self.ranks)[untied]
        average = np.sum(np.abs(slopes) * rows) / rows.sum()
        least, largest = (float(s) if abs(s) >= average / 2 else 0.0 for s in slopes[[0, -1]])
        return least, largest

    def effective_rows(self) -> float:
        """Count the rows that the risk rests on. The slope at a row is its example weight."""
        widths = np.diff(self.losses)
        slopes = np.abs(np.diff(self.heights)) / np.where(widths > 0, widths, np.inf)
        if not (widths > 0).all() or not slopes.any():
            return np.inf
        slopes /= slopes.max()
        rows = np.diff(self.ranks)
        return float((rows @ slopes) ** 2 / (rows @ slopes**2))


def influence_curve(risk: RiskMeasure, ordered: Floats, weights: Floats | None = None) -> Curve:
    """Find the influence function at sorted, finite losses, whose weights have a mean of 1."""
    if risk.is_spectral:
        return _from_spectrum(risk, ordered, weights)
    if weights is not None and not risk.takes_weights:
        ordered, weights = ordered.repeat(risk.repeats(weights)), None
    return _from_deletions(risk, ordered, weights)


def _from_spectrum(risk: RiskMeasure, ordered: Floats, weights: Floats | None) -> Curve:
    """The slope is the spectrum, averaged over the levels that sampling could move a row to."""
    n = len(ordered)
    ranks = _cuts(n)[:-1]
    if weights is None:
        levels = (ranks[:-1] + ranks[1:] + 1) / (2 * n)
        half_width = np.sqrt(levels * (1 - levels) / n)
    else:
        middle = (ranks[:-1] + ranks[1:]) // 2
        levels, squares = weights.cumsum()[middle] / n, (weights * weights).cumsum()
        below, above = squares[middle], squares[-1] - squares[middle]
        half_width = np.sqrt((1 - levels) ** 2 * below + levels**2 * above).clip(1e-6) / n
    ends = np.stack([levels - half_width, levels + half_width]).clip(0, 1)
    below, above = risk.spectrum(ends.ravel()).reshape(2, -1)
    losses = ordered[ranks]
    rises = (above - below) / (ends[1] - ends[0]) * np.diff(losses)
    return Curve(ranks.astype(float), losses, np.append(0, rises.cumsum()))


def _from_deletions(risk: RiskMeasure, ordered: Floats, weights: Floats | None) -> Curve:
    """A jackknife that leaves out a few dozen runs of ranks, so any callable will do.

    Neighbouring ranks are pooled first, which makes the cost grow as the root of n for a risk that
    takes weights.
    """
    n = len(ordered)
    cuts, left_out = _cuts(n), _probes(n)
    sizes = np.diff(cuts).astype(float)
    # The deletion of a row of almost no weight would be lost in rounding.
    weights = np.ones(n) if weights is None else weights.clip(1e-6)
    masses = np.add.reduceat(weights, cuts[:-1])
    means = np.add.reduceat(weights * ordered, cuts[:-1]) / masses
    # Rounding must not part pools of tied losses.
    pools = np.clip(means, ordered[cuts[:-1]], ordered[cuts[1:] - 1])
    left_out = left_out / sizes * masses if (masses != sizes).any() else left_out
    values = risk.reweighted(pools, np.vstack([masses, masses - left_out]))
    removed = left_out.sum(1)
    heights = (values[0] - values[1:]) * (n - removed) / removed
    first, last = (left_out > 0).argmax(1), -1 - (left_out > 0)[:, ::-1].argmax(1)
    losses = np.clip(left_out @ pools / removed, pools[first], pools[last])
    return Curve(left_out @ (cuts[:-1] + sizes / 2) / removed, losses, heights)


@lru_cache(maxsize=256)
def _cuts(n: int) -> Codes:
    """Split the ranks into pools: single rows at both ends, wider ones towards the middle."""
    depths = (np.arange(int(4 * np.sqrt(n / 2)) + 1) / 4) ** 2
    return np.unique(np.concatenate([depths.astype(np.int64), n - depths.astype(np.int64)]))


@lru_cache(maxsize=16)
def _probes(n: int) -> Floats:
    """Say how many rows of each pool each deletion takes: about the root of its depth in all."""
    cuts = _cuts(n)
    ends = np.append(0, 1.6 ** np.arange(np.log(n / _EVEN_PROBES) / np.log(1.6))).astype(int)
    depths = np.unique(np.append(ends, np.arange(_EVEN_PROBES // 2) * n // _EVEN_PROBES))
    stops = depths + np.maximum(np.sqrt(depths).astype(int), 1)
    stops = np.minimum(stops, np.append(depths[1:], n // 2))
    starts, stops = np.append(depths, n - stops[::-1]), np.append(stops, n - depths[::-1])
    overlap = np.minimum(stops[:, None], cuts[1:]) - np.maximum(starts[:, None], cuts[:-1])
    return np.asarray(overlap.clip(0)[stops > starts], np.float64)
