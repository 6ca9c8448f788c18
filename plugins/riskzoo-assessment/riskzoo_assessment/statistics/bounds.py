"""An upper bound on every monotone risk at once, for losses that have a known maximum.

If the true distribution function lies above a band, the band's distribution is the worse one under
any monotone risk. So one event bounds them all.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.records import Record, record
from riskzoo_assessment.statistics.metrics import Floats, Metric
from riskzoo_core import RiskzooError

BOUND = "upper bound on "
"""Starts the ``metric`` of a record whose value is such a bound."""

_TAIL_RANKS = 1000


def upper_bounds(
    models: Mapping[Any, Outcomes],
    metrics: Sequence[Metric],
    max_loss: float,
    confidence: float | None,
    split: str | None,
) -> list[Record]:
    """Bound each monotone risk of each model, with one significance level for them all."""
    monotone = [m for m in metrics if "monotone" in m.traits and not m.needs_groups]
    if not monotone or confidence is None:
        raise RiskzooError("The bound needs a confidence, and a risk with the trait 'monotone'.")
    found = []
    for model, outcomes in models.items():
        losses = outcomes.losses
        if outcomes.clusters is not None:
            raise RiskzooError("The bound needs independent rows, and these have clusters.")
        if not losses.max() <= max_loss < math.inf:
            raise RiskzooError(
                f"The bound needs a finite limit that no loss exceeds. The limit is {max_loss:g}, "
                f"and the largest loss {losses.max():g}."
            )
        worst = worst_sample(losses, max_loss, (1 - confidence) / len(models))
        for metric in monotone:
            name, value = BOUND + metric.name, metric.value(worst)
            found.append(record(model, split, None, name, value, n=len(losses)))
    return found


def worst_sample(scores: Floats, largest: float, significance: float) -> Floats:
    """Return ``n`` sorted scores whose quantiles all exceed the true ones, at this significance.

    Half of that goes to the Dvoretzky-Kiefer-Wolfowitz band. The other half goes to exact
    Beta bounds at the largest scores, where that band is far too wide.
    """
    n = len(scores)
    ranks = np.arange(1, n + 1)
    levels = ranks / n - math.sqrt(math.log(2 / significance) / (2 * n))
    top = ranks[-_TAIL_RANKS:]
    exact = scipy.special.betaincinv(top, n + 1 - top, significance / 2 / len(top))
    levels[top - 1] = np.maximum(levels[top - 1], exact)
    return np.append(np.sort(scores), largest)[np.searchsorted(levels, ranks / n)]
