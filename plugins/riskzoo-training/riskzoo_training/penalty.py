"""Choosing a linear model's penalty by cross-validation, where the table is small."""

import math
from copy import deepcopy
from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np
import torch
from torch import Tensor

from riskzoo_core import DivergedError, Split, registry
from riskzoo_training.folds import Fold, make_folds
from riskzoo_training.loop import Loop
from riskzoo_training.outliers import WILD
from riskzoo_training.predictor import Predictor
from riskzoo_training.preparation import Prepared, prepare
from riskzoo_training.weights import rows_that_count, weighted_risk

_PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
_AMPLE_ROWS_A_FEATURE = 30
_FEWEST_ROWS = 20
_AMPLE_HELD_OUT_ROWS = 1000
_LEAST_GAIN = 0.02
_STEPS_TO_TRY_A_PENALTY = 200


def choose_penalty(prepared: Prepared, rows: Split) -> float:
    """Return the penalty with the lowest held-out risk, or 0 unless that is clearly worse.

    The rows are those that were given, even where their weights repeated the problem's.
    """
    if not prepared.problem.is_linear or not (
        folds := _folds(prepared, rows := rows_that_count(rows))
    ):
        return 0.0
    risk = registry.new_risk(prepared.risk)
    pooled = rows.take(np.concatenate([fold.held for fold in folds]))
    parts = [(rows.take(fold.train), rows.take(fold.held)) for fold in folds]

    @cache
    def score(l2: float) -> float:
        try:
            losses = [_fitted(prepared, kept, l2).outcomes(held).losses for kept, held in parts]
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


def _folds(prepared: Prepared, rows: Split) -> list[Fold]:
    """Return none where the rows are ample, or too few to tell."""
    inputs = cast(Tensor, prepared.problem.inputs)
    classifies, informative = not rows.targets.is_floating_point(), len(rows)
    if classifies:
        # A rare class limits what can be learned, however many other rows there are.
        informative = min(informative, 2 * (len(rows) - int(rows.targets.bincount().max())))
    if rows.weights is not None:
        # Uneven weights leave the information of fewer rows (Kish's effective sample size).
        informative = int(informative / rows.weights.square().mean())
    independent = len(rows if rows.clusters is None else np.unique(rows.clusters))
    ample = informative >= _AMPLE_ROWS_A_FEATURE * inputs.shape[1]
    if ample or len(rows) < _FEWEST_ROWS or independent < 2:
        return []
    # A wild feature gives a loss that would outweigh all the others, and ask for the most penalty.
    scaled = cast(Tensor, prepared.predictor.scaling.features(rows.inputs, inputs.dtype))
    ordinary = (scaled.abs().amax(1) <= WILD).cpu().numpy()
    targets, seed = rows.targets.cpu().numpy(), prepared.settings.seed
    classes = targets if classifies else None
    every = make_folds(len(rows), seed, clusters=rows.clusters, times=rows.times, classes=classes)
    folds: list[Fold] = []
    for kept, held in reversed(every):
        # No penalty helps with a class that the other rows lack.
        judged = held[ordinary[held] & (np.isin(targets[held], targets[kept]) | (not classifies))]
        if len(judged) and sum(len(fold.held) for fold in folds) < _AMPLE_HELD_OUT_ROWS:
            folds.append(Fold(kept, judged))
    return folds


@torch.random.fork_rng([])
def _fitted(prepared: Prepared, rows: Split, l2: float) -> Predictor:
    """Train a copy of the model on some rows, briefly if by steps, and unseen by any callback."""
    problem, settings = prepared.problem, replace(prepared.settings, l2=l2)
    if not prepared.has_solver:
        epochs = math.ceil(_STEPS_TO_TRY_A_PENALTY / math.ceil(len(problem) / problem.batch_size))
        settings = replace(settings, epochs=min(epochs, settings.epochs or epochs))
    data = replace(prepared.data, splits={"train": rows})
    predictor = replace(prepared.predictor, model=deepcopy(problem.model))
    tried = prepare(data, predictor, prepared.risk, prepared.plan.spec, settings)
    if tried.has_solver:
        tried.plan.build().solve(tried.problem)
    else:
        Loop(tried).run()
    return tried.predictor
