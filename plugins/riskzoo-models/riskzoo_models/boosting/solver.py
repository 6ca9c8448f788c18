"""Fitting the boosted model: the mean first, and then the risk on held-out losses."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor, nn

from riskzoo_core import Problem, UnsuitableError, traits_of
from riskzoo_functionals import is_mean
from riskzoo_models.boosting.booster import TrainingSet
from riskzoo_models.boosting.cross_fitting import CrossFit, cross_fit
from riskzoo_models.boosting.levels import large_categories
from riskzoo_models.boosting.model import Boosted
from riskzoo_models.boosting.objectives import Mean, Robust, Targets, UnderRisk
from riskzoo_models.boosting.pairs import with_pairs
from riskzoo_models.boosting.pilot import fit_pilot
from riskzoo_models.boosting.trees import Array, Stage, digest, has_many_classes
from riskzoo_models.boosting.trend import Design, Trend
from riskzoo_training import Fold, best_constant, find_copies, make_folds

_FEW_LEAVES = 6
_CLASS_ROWS_A_LEAF = 8
_EARLY_STOP = 4
_SMALL_TABLE, _AMPLE_ROWS_A_FEATURE = 5000, 100

# Models under different risks share a first stage for as long as one of them holds it.
_FIRST_STAGES: WeakValueDictionary[object, Stage] = WeakValueDictionary()


class Boost:
    """Fit the boosted model under any risk and loss.

    Trees fit their own training tail, so their training losses do not show which new rows will be
    hard. Five boosters therefore fit the mean loss on folds, or a robust version of it under a
    risk that plays down hard rows. Small trees then correct their held-out predictions under the
    risk. Held-out rows stop both stages.
    """

    traits = frozenset({"takes_exposure"})
    example_model = "riskzoo-models/boosted"

    @classmethod
    def rating_for(cls, problem: Problem) -> float:
        return 1000 if isinstance(problem.model, Boosted) else 0

    @classmethod
    def options_for(cls, problem: Problem) -> dict[str, Any]:
        if not isinstance(problem.model, Boosted):
            raise UnsuitableError("it fits only the model boosted.")
        if problem.l2 or problem.epochs:
            raise UnsuitableError("trees take no l2 or epochs, but boosted:leaves=N,rounds=N.")
        return {}

    def solve(self, problem: Problem) -> dict[str, Any]:
        model = cast(Boosted, problem.model)
        features = cast(Tensor, problem.inputs).double().numpy()
        classes = problem.targets.numpy() if problem.classifies else None
        clusters = problem.clusters
        if clusters is None:
            given = features[:, : -len(model.first.start)] if model.has_base else features
            clusters = find_copies(torch.from_numpy(given), problem.targets)
        folds = make_folds(
            len(problem), problem.seed, clusters=clusters, times=problem.times, classes=classes
        )
        objective = Robust if "risk_seeking" in traits_of(problem.risk) else Mean
        key = _cache_key(problem, model, features, folds), objective
        first = _FIRST_STAGES.get(key) or _first_stage(problem, model, features, folds, objective)
        model.first = _FIRST_STAGES[key] = first
        model.correction = Stage(np.zeros_like(first.start))
        if corrects := not is_mean(problem.risk):
            model.correction = _correction(problem, model, features, folds)
        nn.init.constant_(model.strength, corrects)
        return {
            "folds": len(folds),
            "trees": _tree_count(model.first),
            "risk_trees": _tree_count(model.correction),
        }


def _cache_key(problem: Problem, model: Boosted, features: Array, folds: list[Fold]) -> object:
    """Return all that decides a first stage. A loss is known by its values at made-up outputs."""
    outputs = np.random.default_rng(0).normal(size=(len(problem), len(model.first.start)))
    losses = Targets.of(problem, outputs).loss(torch.from_numpy(outputs))
    columns = [
        each.numpy() for each in (problem.targets, losses, problem.weights) if each is not None
    ]
    rows = digest(features, *columns, *(part for fold in folds for part in fold))
    return (
        rows,
        model.leaves,
        model.rate,
        model.rounds,
        model.categorical,
        model.has_base,
        problem.seed,
    )


def _tree_count(stage: Stage) -> int:
    return sum(text.count("\nTree=") for text in stage.boosters)


def _large_leaf(count: int) -> int:
    return min(max(count // 50, 5), 200)


def _parameters(model: Boosted, count: int, seed: int) -> dict[str, Any]:
    """Return LightGBM's settings for the first stage, from the numbers of rows and classes."""
    leaf = min(max(count // 40, 3), 20)
    # More rows bear larger steps, which keeps the number of rounds from growing with them.
    rate = 0.05 if count < 1000 else min(0.1 * math.sqrt(max(count / 40_000, 1)), 0.3)
    parameters = {
        "learning_rate": model.rate or rate,
        "num_leaves": model.leaves,
        "min_data_in_leaf": leaf,
        "lambda_l2": leaf / 2,
        "feature_fraction": 0.7,
        # A split that picks among many levels at once mostly fits their noise.
        "max_cat_threshold": 4,
        "min_data_per_group": leaf,
        "cat_smooth": leaf / 2,
        "seed": seed % 2**31,
    }
    if has_many_classes(width := len(model.first.start)):
        # A tree sets one class apart, and has only that class's rows to fill leaves and bins.
        leaves = max(count // width // _CLASS_ROWS_A_LEAF, _FEW_LEAVES)
        bins = min(max(count // width, 31), 255)
        parameters |= {"num_leaves": min(model.leaves, leaves), "max_bin": bins}
    return parameters


def _first_stage(
    problem: Problem, model: Boosted, features: Array, folds: list[Fold], objective: type[Mean]
) -> Stage:
    base = model.base_of(features)
    rows, start = Targets.of(problem, base), np.zeros(base.shape[1])
    if not model.has_base:
        start = _start(rows, objective is Robust)
    rows = replace(rows, offsets=base + start)
    parameters = _parameters(model, len(problem), problem.seed)
    trend, use_trend, pairs = fit_pilot(features, model.categorical, rows, objective, parameters)
    pairs = [pair for pair in pairs if pair.recurs(features, *folds[-1])]
    crossed = [features.shape[1] + i for i, pair in enumerate(pairs) if pair.kind == "category"]
    columns, categorical = with_pairs(features, pairs), [*model.categorical, *crossed]

    levels = large_categories(columns, categorical, *folds[-1])
    step = 2 if has_many_classes(len(start)) else 5

    def grow(with_trend: bool, **changes: int) -> CrossFit:
        data = TrainingSet(columns, categorical, rows, objective, parameters | changes, levels)
        design = Design(trend.values(features)) if trend and with_trend else None
        return cross_fit(data, folds, model.rounds, min(model.rounds, step), design)

    fitted = grow(use_trend)
    # Trees that overfit this soon are too large for the signal, and have left time for another go.
    if (
        fitted.rounds * parameters["learning_rate"] <= _EARLY_STOP
        and parameters["num_leaves"] > _FEW_LEAVES
    ):
        small = grow(True, num_leaves=_FEW_LEAVES, min_data_in_leaf=_large_leaf(len(problem)))
        fitted = max(fitted, small, key=lambda each: each.gain)
    # With many columns for few rows, the best cut is mostly luck, and random ones are smoother.
    if len(problem) < min(_SMALL_TABLE, _AMPLE_ROWS_A_FEATURE * features.shape[1]):
        fitted = max(fitted, grow(use_trend, extra_trees=True), key=lambda each: each.gain)
    trend = replace(trend, slopes=fitted.slopes.tolist()) if trend and fitted.slopes.size else None
    stage = Stage(
        start, fitted.boosters, pairs, rows.offsets + fitted.held_out, trend, fitted.effects
    )
    stage.remember(features, start + fitted.in_sample)
    return stage


def _start(rows: Targets, robust: bool) -> Array:
    """Return the best constant. The root of a squared error makes that the median."""
    loss = rows.problem.loss_function
    root = robust and not rows.problem.classifies and "nonnegative" in traits_of(loss)

    def score(outputs: Tensor) -> float:
        losses = rows.loss(outputs)
        return rows.mean(losses.sqrt() if root else losses)

    return best_constant(score, rows.targets, rows.offsets.shape[1], rows.weights).numpy()


def _correction(problem: Problem, model: Boosted, features: Array, folds: list[Fold]) -> Stage:
    """Boost small trees under the risk, from the first stage's held-out outputs."""
    first = model.first.held_out
    known = np.isfinite(first[:, 0])
    folds = [Fold(fold.train[known[fold.train]], fold.held) for fold in folds]
    parameters = _parameters(model, len(problem), problem.seed) | {
        # Rows that enter and leave a tail add curvature that their weights do not show.
        "learning_rate": 0.1 if "needs_groups" in traits_of(problem.risk) else 0.04,
        "num_leaves": _FEW_LEAVES,
        "min_data_in_leaf": _large_leaf(len(problem)),
        "min_data_per_group": _large_leaf(len(problem)),
        "cat_smooth": min(max(len(problem) // 200, 2), 50),
        "feature_fraction": 1.0,
        "max_bin": 63,
    }
    rows = Targets.of(problem, first)
    columns = np.column_stack([features, first])
    # Much of what a risk wants is to shift and stretch the first stage's outputs.
    trend = Trend.over(columns, range(features.shape[1], columns.shape[1]))
    design = Design(trend.values(columns))
    if has_many_classes(width := first.shape[1]):
        # If each class read the outputs of all, the cost would grow with their square or worse.
        # So each is stretched by its own output alone, and the trees see none.
        places = {column - features.shape[1]: [at] for at, column in enumerate(trend.columns, 1)}
        design = Design(design.values, [[0, *places.get(output, [])] for output in range(width)])
        columns[:, -width:] = 0
    data = TrainingSet(columns, model.categorical, rows, UnderRisk, parameters)
    fitted = cross_fit(data, folds, min(model.rounds, 300), min(model.rounds, 3), design)
    if isinstance(problem.risk, nn.Module) and list(problem.risk.parameters()):
        reached = first + fitted.held_out if fitted.gain > 0 else first
        held = replace(rows, offsets=reached).take(np.flatnonzero(known))
        trained = UnderRisk(held)
        trained.weigh(lambda: held.loss(torch.from_numpy(held.offsets)))
        problem.risk.load_state_dict(cast(nn.Module, trained.risk).state_dict())
    if not fitted.gain > 0:
        return Stage(np.zeros(first.shape[1]))
    trend = replace(trend, slopes=fitted.slopes.tolist())
    return Stage(np.zeros(first.shape[1]), fitted.boosters, (), fitted.held_out, trend)
