"""Boosting on every fold at once, until the held-out rows stop gaining."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from riskzoo_core import DivergedError
from riskzoo_models.boosting.levels import Codes, Effects, improved
from riskzoo_models.boosting.objectives import Mean, Rows
from riskzoo_models.boosting.trees import Array, directions, import_lightgbm, side_by_side
from riskzoo_models.boosting.trend import newton_steps
from riskzoo_training import Fold

_ALWAYS = {
    "objective": "none",
    "metric": "None",
    "verbosity": -1,
    "num_threads": 1,
    "force_col_wise": True,
    "deterministic": True,
    "feature_pre_filter": False,
}
_CHECKS_TO_WAIT = 4
_LEAST_GAIN = 0.003
_TREND_STEPS, _TREND_STEPS_TO_WAIT = 12, 2


@dataclass(frozen=True)
class Grown:
    """Boosters, and what they add to each row's outputs.

    Attributes:
        slopes, effects: The averages of their linear fits, and of their levels' effects.
        fitted: From their average.
        held_out: From the booster that did not see the row, or NaN.
        gain: How far the objective fell on the held-out rows.
    """

    boosters: list[str]
    slopes: Array
    effects: Effects
    rounds: int
    fitted: Array
    held_out: Array
    gain: float


class Grower:
    """Grows trees on one matrix of features, which is binned once.

    Args:
        levels: The codes of the columns whose levels get effects of their own.
    """

    def __init__(
        self,
        features: Array,
        categorical: Sequence[int],
        rows: Rows,
        objective: type[Mean],
        parameters: Mapping[str, Any],
        levels: Mapping[int, Codes] | None = None,
    ) -> None:
        self.rows, self.objective, self.levels = rows, objective, levels or {}
        self.directions = directions(rows.offsets.shape[1])
        self.parameters = {**_ALWAYS, **parameters, "num_class": len(self.directions)}
        # LightGBM takes no table without columns, which an exposure alone would give.
        features = features if features.shape[1] else np.zeros((len(features), 1))
        self.dataset = import_lightgbm().Dataset(
            features, np.zeros(len(features)), params=self.parameters,
            categorical_feature=list(categorical),
        ).construct()  # fmt: skip
        self.can_split = any(self.dataset.feature_num_bin(i) > 1 for i in range(features.shape[1]))

    def cross_fit(
        self, folds: Sequence[Fold], most: int, step: int, design: Array | None = None
    ) -> Grown:
        """Grow all folds ``step`` rounds at a time, and keep the round that is best over all.

        One count for all folds keeps each from stopping on the luck of its own held-out rows.
        With a ``design``, each fold starts from its own linear fit to those columns.
        """
        count, held = len(self.rows.targets), np.concatenate([fold.held for fold in folds])
        judge = self.objective(self.rows.take(held))
        boosters = [Booster(self, *fold, design, number) for number, fold in enumerate(folds)]
        steps = 0 if design is None else _fit_trends(boosters, judge)
        best = [booster.state() for booster in boosters]
        first = judge.rows.losses(np.zeros((len(held), len(self.directions))))
        losses = judge.rows.losses(np.concatenate([state.held for state in best]))
        rounds, gained = 0, 0
        for done in range(step, most + step, step) if self.can_split else ():
            states = side_by_side(lambda booster: booster.grow(step), boosters)
            new = judge.rows.losses(np.concatenate([state.held for state in states]))
            if not new.isfinite().all():
                break
            before, score = judge.score(losses, losses), judge.score(new, losses)
            if score < before:
                worth = min(abs(score), judge.score(first, losses) - score)
                if before - score > _LEAST_GAIN * worth / _CHECKS_TO_WAIT:
                    gained = done
                best, losses, rounds = states, new, done
            if done - gained >= _CHECKS_TO_WAIT * step:
                break
        if not losses.isfinite().all():
            raise DivergedError("The loss is not finite for some rows, so no tree can be fitted.")

        held_out = np.full((count, len(self.directions)), np.nan)
        held_out[held] = np.concatenate([state.held for state in best])
        if len(held) < count:
            # Folds in time order have seen only the past, so the model is fitted again on all.
            boosters = [
                Booster(self, np.flatnonzero(np.isfinite(self.rows.offsets[:, 0])), None, design)
            ]
            boosters[0].fit_trend(steps)
            best = [boosters[0].state()]
            for _ in range(0, rounds, step):
                best = [boosters[0].grow(step)]
        fitted = np.zeros_like(held_out)
        for booster, state in zip(boosters, best, strict=True):
            fitted[booster.train] += state.train / len(boosters)
            fitted[booster.held] += state.held / len(boosters)
        texts = [booster.text(state.rounds) for booster, state in zip(boosters, best, strict=True)]
        gain = judge.score(first, first) - judge.score(losses, first)
        slopes = np.mean([booster.slopes for booster in boosters], 0)
        effects = {at: np.mean([state.effects[at] for state in best], 0) for at in self.levels}
        scores = fitted @ self.directions, held_out @ self.directions
        return Grown(texts, slopes, effects, rounds, *scores, gain)


def _fit_trends(boosters: Sequence[Booster], judge: Mean) -> int:
    """Give all folds the number of Newton steps that is best on the held-out rows, and return it.

    A trend that separates the training rows' classes would leave the trees nothing to learn from.
    """

    def held_losses() -> Tensor:
        return judge.rows.losses(np.concatenate([booster.starts[1] for booster in boosters]))

    best, losses, steps = [booster.slopes for booster in boosters], held_losses(), 0
    for done in range(1, _TREND_STEPS + 1):
        side_by_side(lambda booster: booster.fit_trend(1), boosters)
        if judge.score(new := held_losses(), losses) < judge.score(losses, losses):
            best, losses, steps = [booster.slopes for booster in boosters], new, done
        elif done - steps >= _TREND_STEPS_TO_WAIT:
            break
    for booster, slopes in zip(boosters, best, strict=True):
        booster.start_from(slopes)
    return steps


@dataclass(frozen=True)
class State:
    """A booster's rounds so far, and its scores for its own rows and the held-out ones."""

    rounds: int
    effects: Effects
    train: Array
    held: Array


class Booster:
    """LightGBM's booster on some of the rows, after a linear fit to any ``design``."""

    def __init__(
        self,
        grower: Grower,
        train: NDArray[np.int64],
        held: NDArray[np.int64] | None = None,
        design: Array | None = None,
        fold: int = 0,
    ) -> None:
        self.train, self.held = train, train[:0] if held is None else held
        self.objective, self.native = grower.objective(grower.rows.take(train)), None
        design = np.zeros((len(grower.rows.targets), 0)) if design is None else design
        self._designs, width = [design[train], design[self.held]], len(grower.directions)
        derivatives, improves = self.objective.derivatives, self.objective.improves
        self._steps = newton_steps(self._designs[0], width, derivatives, improves)
        self.start_from(np.zeros((design.shape[1], width)))
        self._levels = grower.levels
        self.effects = {at: np.zeros((x.max() + 2, width)) for at, x in grower.levels.items()}
        if grower.can_split and len(train):
            own = grower.dataset.subset(train.tolist())
            # Folds that sample other columns gain more from being averaged.
            seed = (grower.parameters["seed"] + fold) % 2**31
            self.native = import_lightgbm().Booster(grower.parameters | {"seed": seed}, own)
            if len(self.held):
                self.native.add_valid(grower.dataset.subset(self.held.tolist()), "held")

    def fit_trend(self, steps: int = _TREND_STEPS) -> None:
        """Take further Newton steps. They must come before the first tree."""
        for slopes in islice(self._steps, steps):
            self.start_from(slopes)

    def start_from(self, slopes: Array) -> None:
        self.slopes, self.starts = slopes, [design @ slopes for design in self._designs]

    def grow(self, rounds: int) -> State:
        """Improve the levels' effects once, and add so many rounds of trees."""
        for column, codes in self._levels.items():
            scores = self.state().train
            found = (each.reshape(scores.shape) for each in self.objective.derivatives(scores))
            effects = improved(old := self.effects[column], codes[self.train], *found)
            self.effects = {**self.effects, column: effects}
            for start, rows in zip(self.starts, (self.train, self.held), strict=True):
                start += (effects - old)[codes[rows]]
        for _ in range(rounds if self.native else 0):
            self.native.update(fobj=self._derivatives)  # type: ignore[union-attr]
        return self.state()

    def _derivatives(self, scores: Array, _: object) -> tuple[Array, Array]:
        return self.objective.derivatives(self.starts[0] + scores.reshape(len(self.train), -1))

    def state(self) -> State:
        train, held = (each.copy() for each in self.starts)
        if self.native is None:
            return State(0, self.effects, train, held)
        # LightGBM shows its running scores only to a metric.
        self.native.eval_train(lambda scores, _: _add(scores, train))
        self.native.eval_valid(lambda scores, _: _add(scores, held))
        return State(self.native.current_iteration(), self.effects, train, held)

    def text(self, rounds: int) -> str:
        return self.native.model_to_string(rounds) if self.native and rounds else ""


def _add(scores: Array, destination: Array) -> list[Any]:
    destination += scores.reshape(destination.shape)
    return []
