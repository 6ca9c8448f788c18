"""One LightGBM booster on some of the rows, grown a few rounds at a time under our objective."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskzoo_models.boosting.levels import Codes, Effects, updated_effects
from riskzoo_models.boosting.objectives import Mean, Targets
from riskzoo_models.boosting.trees import Array, directions, import_lightgbm
from riskzoo_models.boosting.trend import Design, newton_steps

_ALWAYS = {
    "objective": "none",
    "metric": "None",
    "verbosity": -1,
    "num_threads": 1,
    "force_col_wise": True,
    "deterministic": True,
    "feature_pre_filter": False,
}
TREND_STEPS = 12


class TrainingSet:
    """Features, binned once, with the targets, objective and settings of the trees to grow.

    Args:
        levels: The codes of the columns whose levels get effects of their own.
    """

    def __init__(
        self,
        features: Array,
        categorical: Sequence[int],
        rows: Targets,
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


@dataclass(frozen=True)
class Snapshot:
    """A booster's rounds so far, and its scores for its own rows and the held-out ones."""

    rounds: int
    effects: Effects
    train: Array
    held: Array


class Booster:
    """LightGBM's booster on some of the rows, after a linear fit to any ``design``."""

    def __init__(
        self,
        data: TrainingSet,
        train: NDArray[np.int64],
        held: NDArray[np.int64] | None = None,
        design: Design | None = None,
        fold: int = 0,
    ) -> None:
        self.train, self.held = train, train[:0] if held is None else held
        self.objective, self.native = data.objective(data.rows.take(train)), None
        design = design or Design(np.zeros((len(data.rows.targets), 0)))
        self._inputs, width = [design.values[train], design.values[self.held]], len(data.directions)
        self.start_from(np.zeros((design.values.shape[1], width)))
        self._steps = self._newton_steps(design.own_columns)
        self._levels = data.levels
        self.effects = {at: np.zeros((x.max() + 2, width)) for at, x in data.levels.items()}
        if data.can_split and len(train):
            own = data.dataset.subset(train.tolist())
            # Folds that sample other columns gain more from being averaged.
            seed = (data.parameters["seed"] + fold) % 2**31
            self.native = import_lightgbm().Booster(data.parameters | {"seed": seed}, own)
            if len(self.held):
                self.native.add_valid(data.dataset.subset(self.held.tolist()), "held")

    def fit_trend(self, steps: int = TREND_STEPS) -> None:
        """Take further Newton steps. They must come before the first tree."""
        for slopes in islice(self._steps, steps):
            self.start_from(slopes)

    def fit_intercept(self) -> None:
        """Solve the trend's constant, which a trend that was stopped early leaves wrong.

        Under a log link, the first Newton step finds the slopes but overshoots the total.
        """
        for slopes in islice(self._newton_steps([[0]] * self.slopes.shape[1]), TREND_STEPS):
            self.start_from(slopes)

    def _newton_steps(self, own_columns: Sequence[Sequence[int]]) -> Iterator[Array]:
        design, objective = Design(self._inputs[0], own_columns), self.objective
        return newton_steps(design, self.slopes, objective.derivatives, objective.improves)

    def start_from(self, slopes: Array) -> None:
        self.slopes, self.starts = slopes, [inputs @ slopes for inputs in self._inputs]

    def grow(self, rounds: int) -> Snapshot:
        """Improve the levels' effects once, and add so many rounds of trees."""
        for column, codes in self._levels.items() if len(self.train) else ():
            scores = self.snapshot().train
            found = (each.reshape(scores.shape) for each in self.objective.derivatives(scores))
            effects = updated_effects(old := self.effects[column], codes[self.train], *found)
            self.effects = {**self.effects, column: effects}
            for start, rows in zip(self.starts, (self.train, self.held), strict=True):
                start += (effects - old)[codes[rows]]
        for _ in range(rounds if self.native else 0):
            self.native.update(fobj=self._derivatives)  # type: ignore[union-attr]
        return self.snapshot()

    def _derivatives(self, scores: Array, _: object) -> tuple[Array, Array]:
        return self.objective.derivatives(self.starts[0] + scores.reshape(len(self.train), -1))

    def snapshot(self) -> Snapshot:
        train, held = (each.copy() for each in self.starts)
        if self.native is None:
            return Snapshot(0, self.effects, train, held)
        # LightGBM shows its running scores only to a metric.
        self.native.eval_train(lambda scores, _: _add(scores, train))
        self.native.eval_valid(lambda scores, _: _add(scores, held))
        return Snapshot(self.native.current_iteration(), self.effects, train, held)

    def text(self, rounds: int) -> str:
        return self.native.model_to_string(rounds) if self.native and rounds else ""


def _add(scores: Array, destination: Array) -> list[Any]:
    destination += scores.reshape(destination.shape)
    return []
