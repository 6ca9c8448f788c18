"""Choosing a linear model's penalty by cross-validation, where there are few rows a coefficient."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from riskzoo_core import DivergedError, Split, registry
from riskzoo_gradients import progress_bar
from riskzoo_tables import SparseRows, dense_columns
from riskzoo_training.copies import find_copies
from riskzoo_training.folds import Fold, make_folds
from riskzoo_training.loop import Loop
from riskzoo_training.outliers import OUTLIER_SIGMAS
from riskzoo_training.predictor import Predictor
from riskzoo_training.preparation import Prepared, prepare
from riskzoo_training.weights import rows_that_count, weighted_risk

_PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
_AMPLE_ROWS_A_COEFFICIENT = 30
_SPARSE_PENALTY_IN_ROWS = 5
_FEWEST_ROWS = 20
_AMPLE_HELD_OUT_ROWS = 1000
_LEAST_GAIN = 0.02
_USUAL_TRIALS = 4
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
    with progress_bar("Choosing the penalty") as advance:
        trials = _Trials(prepared, rows, folds, advance)
        l2 = _best_penalty(trials.risk, _first_place(prepared, rows), may_be_zero=not sparse)
    return prepared.changed(l2=l2).starting_from(trials.model(l2))


def _first_place(prepared: Prepared, rows: Split) -> int:
    """Start near columns / rows, the best ridge penalty where signal and noise are of one size."""
    columns = dense_columns(prepared.problem.inputs).shape[1]
    in_rows = _SPARSE_PENALTY_IN_ROWS if isinstance(rows.inputs, SparseRows) else columns
    guess = min(max(in_rows, 1) / len(rows), 1)
    return int(np.abs(np.log(np.divide(_PENALTIES, guess))).argmin())


def _best_penalty(risk: Callable[[float], float], place: int, may_be_zero: bool) -> float:
    """Walk downhill from a place among the penalties. Stronger ones, quick to fit, go first."""
    for way in (1, -1):
        while 0 <= place + way < len(_PENALTIES):
            if risk(_PENALTIES[place]) <= risk(_PENALTIES[place + way]):
                break
            place += way
    best = _PENALTIES[place]
    good_enough = risk(best) + _LEAST_GAIN * abs(risk(best))
    # The fit without a penalty is the slowest, and will not do where a weak one is already too bad.
    hopeless = not may_be_zero or (place and risk(_PENALTIES[place - 1]) > good_enough)
    return 0.0 if not hopeless and risk(0.0) <= good_enough else best


class _Trials:
    """Fits each penalty once on every fold, starting from the nearest that was fitted before."""

    def __init__(
        self,
        prepared: Prepared,
        rows: Split,
        folds: Sequence[Fold],
        advance: Callable[[int, int], None],
    ) -> None:
        self._risk, self._advance = registry.new_risk(prepared.risk), advance
        self._training = [_on_rows(prepared, rows.take(fold.train)) for fold in folds]
        self._held = [rows.take(fold.held) for fold in folds]
        self._pooled = rows.take(np.concatenate([fold.held for fold in folds]))
        self._fitted: dict[float, list[Predictor]] = {}
        self._risks: dict[float, float] = {}

    def risk(self, l2: float) -> float:
        """Return the risk over all the held-out rows, which is infinite if a fit diverges."""
        if l2 not in self._risks:
            try:
                self._fitted[l2] = self._fit(l2)
                value = self._held_out_risk(self._fitted[l2])
            except DivergedError:
                value = math.inf
            self._risks[l2] = math.inf if math.isnan(value) else value
        return self._risks[l2]

    def model(self, l2: float) -> nn.Module | None:
        """Return one fold's model, from which the fit to all the rows can start."""
        return self._fitted[l2][0].model if l2 in self._fitted else None

    def _fit(self, l2: float) -> list[Predictor]:
        nearest = min(self._fitted, key=lambda other: abs(other**0.5 - l2**0.5), default=None)
        tried, folds = len(self._risks), len(self._training)
        fitted = []
        for k, prepared in enumerate(self._training):
            self._advance(tried * folds + k, max(tried + 1, _USUAL_TRIALS) * folds)
            start = None if nearest is None else self._fitted[nearest][k].model
            fitted.append(_fitted(prepared, l2, start))
        return fitted

    def _held_out_risk(self, fitted: Sequence[Predictor]) -> float:
        losses = [each.outcomes(held).losses for each, held in zip(fitted, self._held, strict=True)]
        joined, pooled = torch.from_numpy(np.concatenate(losses)), self._pooled
        return weighted_risk(self._risk, joined, pooled.groups, pooled.weights)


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
    targets, seed = rows.targets.cpu().numpy(), prepared.settings.seed
    classes = targets if classifies else None
    clusters = find_copies(rows.inputs, rows.targets) if rows.clusters is None else rows.clusters
    every = make_folds(len(rows), seed, clusters=clusters, times=rows.times, classes=classes)
    folds: list[Fold] = []
    for kept, held in reversed(every):
        if sum(len(fold.held) for fold in folds) >= _AMPLE_HELD_OUT_ROWS:
            break
        # The loss of an outlier would outweigh all the others, and ask for the most penalty.
        scaled = prepared.predictor.scaling.features(rows.take(held).inputs, inputs.dtype)
        ordinary = (dense_columns(scaled).abs() <= OUTLIER_SIGMAS).all(1).cpu().numpy()
        # No penalty helps with a class that the other rows lack.
        known = np.isin(targets[held], targets[kept]) | (not classifies)
        if len(judged := held[ordinary & known]):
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
def _fitted(prepared: Prepared, l2: float, start: nn.Module | None) -> Predictor:
    """Train a copy of the model."""
    model, risk = deepcopy(prepared.problem.model), deepcopy(prepared.problem.risk)
    tried = replace(prepared, predictor=replace(prepared.predictor, model=model))
    tried = tried.changed(model=model, risk=risk, l2=l2, rough=True)
    if tried.has_solver:
        tried = tried.starting_from(start)
        tried.plan.build().solve(tried.problem)
    else:
        Loop(tried).run()
    return tried.predictor
