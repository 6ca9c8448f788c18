"""An upper bound on every monotone risk at once, for losses that have a known maximum.

If the true distribution function lies above a band, the band's distribution is the worse one under
any monotone risk (Leqi et al., 2022). So one event bounds them all.
"""

import math

import numpy as np

from riskzoo_core.assessment.metrics import Floats

_TAIL_RANKS = 1000


def worst_sample(scores: Floats, largest: float, miss: float) -> Floats:
    """Return ``n`` sorted scores whose quantiles all exceed the true ones, but for chance ``miss``.

    Half of that chance goes to the Dvoretzky-Kiefer-Wolfowitz band. The other half goes to exact
    Beta bounds at the largest scores, where that band is far too wide.
    """
    from scipy.special import betaincinv

    n = len(scores)
    ranks = np.arange(1, n + 1)
    levels = ranks / n - math.sqrt(math.log(2 / miss) / (2 * n))
    top = ranks[-_TAIL_RANKS:]
    levels[top - 1] = np.maximum(levels[top - 1], betaincinv(top, n + 1 - top, miss / 2 / len(top)))
    return np.append(np.sort(scores), largest)[np.searchsorted(levels, ranks / n)]
