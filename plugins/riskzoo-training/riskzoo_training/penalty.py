"""Choosing a linear model's penalty by cross-validation, where there are few rows a coefficient."""

import math
from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from riskzoo_core import DivergedError, Split, registry
from riskzoo_tables import SparseRows, dense_columns
from riskzoo_training.copies import find_copies
from riskzoo_training.folds import Fold, make_folds
from riskzoo_training.loop import Loop
from riskzoo_training.outliers import WILD
from riskzoo_training.predictor import Predictor
from riskzoo_training.preparation import Prepared, prepare
from riskzoo_training.weights import rows_that_count, weighted_risk

_PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
_AMPLE_ROWS_A_COEFFICIENT = 30
_FIRST_PENALTY_IN_ROWS = 5
_FEWEST_ROWS = 20
_AMPLE_HELD_OUT_ROWS = 1000
_LEAST_GAIN = 0.02
_STEPS_TO_TRY_A_PENALTY = 200


def with_chosen_penalty(prepared: Prepared, rows: Split) -> Prepared:
    """Add the penalty with the lowest held-out risk, unless none at all is nearly as good.

    Sparse features always get one, as their rare levels would be fitted exactly. The rows are those
    that were given, even where their weights repeated the problem's.
    """
    if (own := getattr(prepared.plan.factory, "default_l2", None)) is not None:
        return prepared.changed(l2=own)
    rows, sparse = rows_that_count(rows), isinstance(rows.inputs, SparseRows)
    if not prepared.problem.is_linear or not (folds := _folds(prepared, rows)):
        return prepared
    risk = registry.new_risk(prepared.risk)
    pooled = rows.take(np.concatenate([fold.held for fold in folds]))
    parts = [(_on_rows(prepared, rows.take(kept)), rows.take(held)) for kept, held in folds]
    fitted: dict[float, list[Predictor]] = {}

    @cache
    def score(l2: float) -> float:
        nearest = min(fitted, key=lambda other: abs(math.sqrt(other) - math.sqrt(l2)), default=None)
        starts = [None] * len(parts) if nearest is None else fitted[nearest]
        try:
            fitted[l2] = [
                _fitted(kept, l2, start) for (kept, _), start in zip(parts, starts, strict=True)
            ]
        except DivergedError:
            return math.inf
        losses = [
            each.outcomes(held).losses for each, (_, held) in zip(fitted[l2], parts, strict=True)
        ]
        joined = torch.from_numpy(np.concatenate(losses))
        value = weighted_risk(risk, joined, pooled.groups, pooled.weights)
        return math.inf if math.isnan(value) else value

    place = len(_PENALTIES) // 2
    if sparse or prepared.problem.classifies:
        place = int(
            np.abs(np.log(np.multiply(_PENALTIES, len(rows) / _FIRST_PENALTY_IN_ROWS))).argmin()
        )
    for way in (-1, 1):
        while 0 <= place + way < len(_PENALTIES):
            if score(_PENALTIES[place]) <= score(_PENALTIES[place + way]):
                break
            place += way
    l2 = _PENALTIES[place]
    bar = score(l2) + _LEAST_GAIN * abs(score(l2))
    # The fit without a penalty is the slowest, and will not do where a weak one is already too bad.
    if not sparse and not (place and score(_PENALTIES[place - 1]) > bar) and score(0.0) <= bar:
        l2 = 0.0
    return prepared.changed(l2=l2).starting_from(fitted[l2][0].model if l2 in fitted else None)


def _folds(prepared: Prepared, rows: Split) -> list[Fold]:
    """Return none where the rows are ample, or too few to tell."""
    inputs = dense_columns(prepared.problem.inputs)
    classifies, informative = not rows.targets.is_floating_point(), len(rows)
    if classifies:
        # A rare class limits what can be learned, however many other rows there are.
        informative = min(informative, 2 * (len(rows) - int(rows.targets.bincount().max())))
    if rows.weights is not None:
        # Uneven weights leave the information of fewer rows (Kish's effective sample size).
        informative = int(informative / rows.weights.square().mean())
    independent = len(rows if rows.clusters is None else np.unique(rows.clusters))
    scores = max(len(prepared.data.classes or ()) - 1, 1)
    ample = informative >= _AMPLE_ROWS_A_COEFFICIENT * scores * inputs.shape[1]
    if (
        (ample and not isinstance(rows.inputs, SparseRows))
        or len(rows) < _FEWEST_ROWS
        or independent < 2
    ):
        return []
    # A wild feature gives a loss that would outweigh all the others, and ask for the most penalty.
    scaled = dense_columns(prepared.predictor.scaling.features(rows.inputs, inputs.dtype))
    ordinary = (scaled.abs() <= WILD).all(1).cpu().numpy()
    targets, seed = rows.targets.cpu().numpy(), prepared.settings.seed
    classes = targets if classifies else None
    clusters = find_copies(rows.inputs, rows.targets) if rows.clusters is None else rows.clusters
    every = make_folds(len(rows), seed, clusters=clusters, times=rows.times, classes=classes)
    folds: list[Fold] = []
    for kept, held in reversed(every):
        # No penalty helps with a class that the other rows lack.
        judged = held[ordinary[held] & (np.isin(targets[held], targets[kept]) | (not classifies))]
        if len(judged) and sum(len(fold.held) for fold in folds) < _AMPLE_HELD_OUT_ROWS:
            folds.append(Fold(kept, judged))
    return folds


def _on_rows(prepared: Prepared, rows: Split) -> Prepared:
    """Prepare the same training for some rows: a brief one, and unseen by any callback."""
    problem, settings = prepared.problem, prepared.settings
    if not prepared.has_solver:
        epochs = math.ceil(_STEPS_TO_TRY_A_PENALTY / math.ceil(len(problem) / problem.batch_size))
        settings = replace(settings, epochs=min(epochs, settings.epochs or epochs))
    data = replace(prepared.data, splits={"train": rows})
    return prepare(data, prepared.predictor, prepared.risk, prepared.plan.spec, settings)


@torch.random.fork_rng([])
def _fitted(prepared: Prepared, l2: float, start: Predictor | None) -> Predictor:
    """Train a copy of the model."""
    model, risk = deepcopy(prepared.problem.model), deepcopy(prepared.problem.risk)
    tried = replace(prepared, predictor=replace(prepared.predictor, model=model))
    tried = tried.changed(model=model, risk=risk, l2=l2, rough=True)
    if tried.has_solver:
        tried = tried.starting_from(None if start is None else start.model)
        tried.plan.build().solve(tried.problem)
    else:
        Loop(tried).run()
    return tried.predictor
