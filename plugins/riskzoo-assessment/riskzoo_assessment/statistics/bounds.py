"""An upper bound on every monotone risk at once, for losses that have a known maximum.

If the true distribution function lies above a band, the band's distribution is the worse one under
any monotone risk. So one event bounds them all.

The band is made of exact Beta bounds on the share of the population above each of the largest
losses, as Berk and Jones's (1979) is. It is tightest at the ranks that the risks weigh most.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.records import Record, record
from riskzoo_assessment.statistics.measures import Codes, Floats
from riskzoo_assessment.statistics.risks import RiskMeasure
from riskzoo_core import RiskzooError, takes

BOUND = "upper bound on "
"""Starts the ``metric`` of a record whose value is such a bound."""

_MOST_RANKS = 500
_LEAST_IMPORTANCE = 1e-4
_NEGLIGIBLE = 1e-13


def upper_bounds(
    models: Mapping[Any, Outcomes],
    metrics: Sequence[RiskMeasure],
    max_loss: float,
    confidence: float | None,
    split: str | None,
) -> list[Record]:
    """Bound each monotone risk of each model, with one significance level for them all."""
    monotone = [m for m in metrics if "monotone" in m.traits and not m.needs_groups]
    if not monotone or confidence is None:
        raise RiskzooError("The bound needs a confidence, and a risk with the trait 'monotone'.")
    for outcomes in models.values():
        if outcomes.clusters is not None:
            raise RiskzooError("The bound needs independent rows, and these have clusters.")
        if outcomes.weights is not None:
            raise RiskzooError("The bound needs rows that count equally, and these have weights.")
        if not outcomes.losses.max() <= max_loss < math.inf:
            raise RiskzooError(
                f"The bound needs a finite limit that no loss exceeds. The limit is {max_loss:g}, "
                f"and the largest loss {outcomes.losses.max():g}."
            )
    n, found = len(outcomes.losses), []
    ranks, shares = band(monotone, n, (1 - confidence) / len(models))
    for model, outcomes in models.items():
        descending = np.append(max_loss, np.sort(outcomes.losses)[n - ranks])
        for metric in monotone:
            value = _worst_value(metric, descending, shares, n)
            found.append(record(model, split, None, BOUND + metric.name, value, n=n))
    return found


def band(metrics: Sequence[RiskMeasure], n: int, significance: float) -> tuple[Codes, Floats]:
    """Bound the share of the population above the largest of ``n`` losses, the second, and so on.

    The band depends on the risks and on ``n``, and never on the losses.

    Returns:
        Ranks counted from the largest, and shares that all hold at this significance.
    """
    reference = -np.log((np.arange(n) + 0.5) / n)
    total = np.append(0, np.abs([m.slopes(reference) for m in metrics]).sum(0).cumsum())
    every = np.arange(1, n + 1)
    # A rank's bound lies one to three standard errors deeper, and there the risks weigh it or not.
    near, far = (np.minimum(every + z * np.sqrt(every), n).astype(int) for z in (1, 3))
    importance = (total[far] - total[near - 1]) / (far - near + 1)
    importance = np.maximum(importance / (importance.max() or 1), _LEAST_IMPORTANCE)
    # What lies above the very largest losses counts at the limit, which may be far away.
    importance *= 1 + 10 / every**2
    density = np.cumsum((importance / every) ** 0.5)
    spots = np.linspace(density[0], density[-1], _MOST_RANKS)
    ranks = np.unique(np.searchsorted(density, spots)) + 1
    importance = importance[ranks - 1] / importance.max()

    def shares(log_level: float) -> Floats:
        levels = math.exp(log_level) * importance
        bounds = scipy.special.betainccinv(ranks, n + 1 - ranks, levels)
        return np.asarray(np.minimum.accumulate(bounds[::-1])[::-1])

    def excess(log_level: float) -> float:
        return math.log(_chance_of_crossing(ranks, shares(log_level), n) / significance)

    # The union bound is safe. The root is found to within the tolerance, hence the step back.
    safe, tolerance = math.log(significance / importance.sum() / 2), 0.005
    root = scipy.optimize.brentq(excess, safe, math.log((1 + significance) / 2), xtol=tolerance)
    return ranks, shares(root - 2 * tolerance)


def _chance_of_crossing(ranks: Codes, shares: Floats, n: int) -> float:
    """Return the chance that, of ``n`` uniform draws, fewer than some rank fall below its share.

    This follows the count of a Poisson process from share to share, and conditions on its total.
    Paths that are dropped as negligible count as crossings.
    """
    least, chances = 0, np.ones(1)
    for rank, expected in zip(ranks, n * np.diff(shares, prepend=0), strict=True):
        half_width = 8 * math.sqrt(expected) + 15
        counts = np.arange(max(int(expected - half_width), 0), int(expected + half_width))
        chances, least = np.convolve(chances, _poisson(counts, expected)), least + counts[0]
        kept = np.flatnonzero(chances > _NEGLIGIBLE / n)
        start = max(rank - least, kept[0])
        chances, least = chances[start : kept[-1] + 1], least + start
    rest = n - least - np.arange(len(chances))
    staying = chances[rest >= 0] @ _poisson(rest[rest >= 0], n * (1 - shares[-1]))
    return max(1 - float(staying / _poisson(n, n)), _NEGLIGIBLE)


def _poisson(counts: Any, mean: float) -> Any:
    return np.exp(scipy.special.xlogy(counts, mean) - mean - scipy.special.gammaln(counts + 1))


def _worst_value(metric: RiskMeasure, descending: Floats, shares: Floats, n: int) -> float:
    """Evaluate on the band's distribution, in which each share lies at the next larger loss."""
    edges = np.concatenate([[0], n * shares, [n]])
    if takes(metric.risk, "weights") and takes(metric.risk, "dim"):
        return float(metric.reweighted(descending, np.diff(edges)[None])[0])
    return metric.value(descending.repeat(np.diff(np.ceil(edges)).astype(int)))
