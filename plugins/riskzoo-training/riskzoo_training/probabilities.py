"""Telling whether a classifier's probabilities can still be read as chances."""

import math

import numpy as np
from numpy.typing import NDArray

from riskzoo_assessment import Outcomes

_MOST_ROWS, _MOST_CELLS = 10_000, 1_000_000
_LEAST_PROBABILITY = 1e-30
_LEAST_SHARE, _LEAST_NATS = 0.05, 0.005
_STEPS = 30


def unfit_probabilities(cause: str, *splits: Outcomes) -> list[str]:
    """Return a warning if the probabilities are clearly off on each of the splits.

    They are off if one temperature and a shift for each class would lower the cross-entropy by 5%,
    and by more than chance would.

    Args:
        cause: The risk or the loss that the model was trained on.
    """
    if not all(map(_are_bent, splits)):
        return []
    return [
        f"Training on {cause} has bent the probabilities: use them to choose a class, but do not "
        "read them as chances."
    ]


def _are_bent(rows: Outcomes) -> bool:
    if rows.probabilities is None or rows.classes is None or rows.targets is None:
        return False
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    width = len(rows.classes)
    counting = np.flatnonzero(np.ones(len(rows.losses)) if rows.weights is None else rows.weights)
    some = np.random.default_rng(0).permutation(counting)[: min(_MOST_ROWS, _MOST_CELLS // width)]
    logs = np.log(rows.probabilities[some].T.clip(_LEAST_PROBABILITY), order="C")
    truth = np.array(rows.classes)[:, None] == rows.targets[some].astype(str)
    shares = np.ones(len(some)) if rows.weights is None else rows.weights[some]
    shares = shares / shares.sum()

    def cross_entropy(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        moved = log_softmax((1 + point[0]) * logs + point[1:, None], 0)
        slopes = (np.exp(moved) - truth) * shares
        return -(moved * truth).sum(0) @ shares, np.r_[np.vdot(slopes, logs), slopes.sum(1)]

    start = np.zeros(width + 1)
    given = cross_entropy(start)[0]
    best = minimize(cross_entropy, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS})
    # For true probabilities, twice the summed gain is chi-squared with a degree for each class.
    chance = (width + 5 * math.sqrt(2 * width)) / 2 * float(shares @ shares)
    return bool(given - best.fun > max(_LEAST_SHARE * given, _LEAST_NATS, chance))
