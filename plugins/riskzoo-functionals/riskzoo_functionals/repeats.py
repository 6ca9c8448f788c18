"""Standing in for row weights by repeating rows, where something cannot take weights."""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from riskzoo_core import RiskzooError

_LARGEST_DENOMINATOR = 10_000
_RATIOS_TO_TRY = 100


def repeat_counts(weights: NDArray[np.float64], most: int, reason: str) -> NDArray[np.int64]:
    """Return the smallest whole numbers in the ratios of the weights, or refuse for ``reason``.

    Args:
        most: The limit on their sum.

    >>> repeat_counts(np.array([0.2, 0.3, 0]), 100, "It takes no weights").tolist()
    [2, 3, 0]
    """
    ratios = weights / weights[weights > 0].min()
    some = (Fraction(x) for x in np.unique(ratios.clip(max=most))[:_RATIOS_TO_TRY].tolist())
    factor = math.lcm(*(x.limit_denominator(_LARGEST_DENOMINATOR).denominator for x in some))
    counts = ratios * min(factor, most)
    if counts.sum() > most or not np.allclose(counts, counts.round(), 1e-12, 0):
        raise RiskzooError(
            f"{reason}, so the weights must be in the ratios of whole numbers that add up to at "
            f"most {most:,}, by which the rows are repeated. Round the weights, or choose a "
            "built-in risk, which by default takes any weights."
        )
    return np.asarray(counts.round(), np.int64)
