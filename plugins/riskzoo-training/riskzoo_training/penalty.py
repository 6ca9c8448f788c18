"""Choosing a linear model's penalty by cross-validation, where the table is small."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riskzoo_core import DivergedError, RiskFunctional, Split
from riskzoo_training.folds import make_folds
from riskzoo_training.outliers import WILD
from riskzoo_training.weights import weighted_risk

_PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
_AMPLE_ROWS_A_FEATURE = 30
_FEWEST_ROWS = 20
_AMPLE_HELD_OUT_ROWS = 1000
_LEAST_GAIN = 0.02

HeldOutLosses = Callable[[Split, Split, float], NDArray[np.float64]]
"""Trains on the first rows with a penalty, and returns the losses of the second."""


def choose_penalty(
    rows: Split, scaled: Tensor, risk: RiskFunctional, seed: int, losses_of: HeldOutLosses
) -> float:
    """Return the penalty with the lowest held-out risk, or 0 unless that is clearly worse.

    ``scaled`` holds the standardised features of the rows.
    """
    classifies, informative = not rows.targets.is_floating_point(), len(rows)
    if classifies:
        # A rare class limits what can be learned, however many other rows there are.
        informative = min(informative, 2 * (len(rows) - int(rows.targets.bincount().max())))
    independent = len(rows if rows.clusters is None else np.unique(rows.clusters))
    if (
        informative >= _AMPLE_ROWS_A_FEATURE * scaled.shape[1]
        or len(rows) < _FEWEST_ROWS
        or independent < 2
    ):
        return 0.0
    targets = rows.targets.cpu().numpy()
    classes = targets if classifies else None
    # A wild feature gives a loss that would outweigh all the others, and ask for the most penalty.
    ordinary = (scaled.abs().amax(1) <= WILD).cpu().numpy()
    parts: list[tuple[NDArray[np.int64], NDArray[np.int64]]] = []
    for kept, held in make_folds(
        len(rows), seed, clusters=rows.clusters, times=rows.times, classes=classes
    )[::-1]:
        # No penalty helps with a class that the other rows lack.
        judged = held[ordinary[held] & (np.isin(targets[held], targets[kept]) | (not classifies))]
        if len(judged) and sum(len(each) for _, each in parts) < _AMPLE_HELD_OUT_ROWS:
            parts.append((kept, judged))
    if not parts:
        return 0.0
    pooled = rows.take(np.concatenate([held for _, held in parts]))

    @cache
    def score(l2: float) -> float:
        try:
            losses = [losses_of(rows.take(kept), rows.take(held), l2) for kept, held in parts]
        except DivergedError:
            return math.inf
        joined = torch.from_numpy(np.concatenate(losses))
        value = weighted_risk(risk, joined, pooled.groups, pooled.weights)
        return math.inf if math.isnan(value) else value

    place = len(_PENALTIES) // 2
    for way in (1, -1):
        while 0 <= place + way < len(_PENALTIES):
            if score(_PENALTIES[place + way]) >= score(_PENALTIES[place]):
                break
            place += way
    best = score(_PENALTIES[place])
    return _PENALTIES[place] if best + _LEAST_GAIN * abs(best) < score(0.0) else 0.0
