"""Boosting on every fold at once, until the held-out rows stop gaining."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from riskzoo_core import DivergedError
from riskzoo_gradients import progress_bar
from riskzoo_models.boosting.booster import TREND_STEPS, Booster, Snapshot, TrainingSet
from riskzoo_models.boosting.levels import Effects
from riskzoo_models.boosting.objectives import Mean
from riskzoo_models.boosting.trees import Array, map_on_threads
from riskzoo_models.boosting.trend import Design
from riskzoo_training import Fold

_CHECKS_TO_WAIT, _TREND_STEPS_TO_WAIT = 4, 2
_LEAST_GAIN = 0.003


@dataclass(frozen=True)
class CrossFit:
    """Boosters, and what they add to each row's outputs.

    Attributes:
        slopes, effects: The averages of their linear fits, and of their levels' effects.
        in_sample: From their average.
        held_out: From the booster that did not see the row, or NaN.
        gain: How far the objective fell on the held-out rows.
    """

    boosters: list[str]
    slopes: Array
    effects: Effects
    rounds: int
    in_sample: Array
    held_out: Array
    gain: float


def cross_fit(
    data: TrainingSet, folds: Sequence[Fold], most: int, step: int, design: Design | None = None
) -> CrossFit:
    """Grow all folds ``step`` rounds at a time, and keep the round that is best over all.

    One count for all folds keeps each from stopping on the luck of its own held-out rows.
    With a ``design``, each fold starts from its own linear fit to those columns.
    """
    count, held = len(data.rows.targets), np.concatenate([fold.held for fold in folds])
    in_time_order = len(held) < count
    if in_time_order:
        folds = [_without_constant_past(fold, data.rows.targets) for fold in folds]
    validation = data.objective(data.rows.take(held))
    boosters = [Booster(data, *fold, design, number) for number, fold in enumerate(folds)]
    trend_steps = 0 if design is None else _fit_trends(boosters, validation)
    before = validation.rows.losses(np.zeros((len(held), len(data.directions))))
    rounds, best = _grow(boosters, validation, before, most if data.can_split else 0, step)
    after = _held_losses(best, validation)
    if not after.isfinite().all():
        raise DivergedError("The loss is not finite for some rows, so no tree can be fitted.")
    gain = validation.score(before, before) - validation.score(after, before)

    held_out = np.full((count, len(data.directions)), np.nan)
    held_out[held] = np.concatenate([each.held for each in best])
    if in_time_order:
        boosters = [_refit(data, design, trend_steps, rounds, step)]
        best = [boosters[0].snapshot()]
    fitted = np.zeros_like(held_out)
    for booster, snapshot in zip(boosters, best, strict=True):
        fitted[booster.train] += snapshot.train / len(boosters)
        fitted[booster.held] += snapshot.held / len(boosters)
    return CrossFit(
        [booster.text(each.rounds) for booster, each in zip(boosters, best, strict=True)],
        np.mean([booster.slopes for booster in boosters], 0),
        {column: np.mean([each.effects[column] for each in best], 0) for column in data.levels},
        rounds,
        fitted @ data.directions,
        held_out @ data.directions,
        gain,
    )


def _without_constant_past(fold: Fold, targets: Tensor) -> Fold:
    """Fit nothing on a past whose targets are all equal, such as a period before the first sale.

    Every step would make that fold worse, and so stop the others too soon.
    """
    past = targets[fold.train]
    return Fold(fold.train[:0], fold.held) if (past == past[:1]).all() else fold


def _held_losses(snapshots: Sequence[Snapshot], validation: Mean) -> Tensor:
    return validation.rows.losses(np.concatenate([each.held for each in snapshots]))


def _fit_trends(boosters: Sequence[Booster], validation: Mean) -> int:
    """Give all folds the number of Newton steps that is best on the held-out rows, and return it.

    A trend that separates the training rows' classes would leave the trees nothing to learn from.
    """

    def held_losses() -> Tensor:
        return validation.rows.losses(np.concatenate([booster.starts[1] for booster in boosters]))

    best, losses, steps = [booster.slopes for booster in boosters], held_losses(), 0
    for done in range(1, TREND_STEPS + 1):
        map_on_threads(lambda booster: booster.fit_trend(1), boosters)
        if validation.score(new := held_losses(), losses) < validation.score(losses, losses):
            best, losses, steps = [booster.slopes for booster in boosters], new, done
        elif done - steps >= _TREND_STEPS_TO_WAIT:
            break
    for booster, slopes in zip(boosters, best, strict=True):
        booster.start_from(slopes)
    return steps


def _grow(
    boosters: Sequence[Booster], validation: Mean, initial: Tensor, most: int, step: int
) -> tuple[int, list[Snapshot]]:
    """Return the best number of rounds, and each booster as it was then.

    Args:
        initial: The held-out losses before any fit. A gain counts relative to the fall from them.
    """
    best, rounds, last_gain = [booster.snapshot() for booster in boosters], 0, 0
    losses, patience = _held_losses(best, validation), _CHECKS_TO_WAIT * step
    with progress_bar("Growing trees") as advance:
        for done in range(step, most + step, step):
            snapshots = map_on_threads(lambda booster: booster.grow(step), boosters)
            if not (new := _held_losses(snapshots, validation)).isfinite().all():
                break
            before, score = validation.score(losses, losses), validation.score(new, losses)
            if score < before:
                scale = min(abs(score), validation.score(initial, losses) - score)
                negligible = validation.negligible_gain * abs(score)
                if before - score > max(_LEAST_GAIN * scale, negligible) / _CHECKS_TO_WAIT:
                    last_gain = done
                best, losses, rounds = snapshots, new, done
            if done - last_gain >= patience:
                break
            # The end is unknown. While the gains last, the guess is half as long again.
            advance(done, min(last_gain + patience + done / 2 * (last_gain == done), most))
    return rounds, best


def _refit(
    data: TrainingSet, design: Design | None, trend_steps: int, rounds: int, step: int
) -> Booster:
    """Fit again on all rows, since folds in time order have seen only the past."""
    booster = Booster(data, np.flatnonzero(np.isfinite(data.rows.offsets[:, 0])), None, design)
    booster.fit_trend(trend_steps)
    if trend_steps:
        booster.fit_intercept()
    for _ in range(0, rounds, step):
        booster.grow(step)
    return booster
