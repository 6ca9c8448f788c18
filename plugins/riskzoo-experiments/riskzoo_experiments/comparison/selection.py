"""Choosing the winner, from held-out training rows alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from riskzoo_core import RiskzooError
from riskzoo_experiments.comparison.goal import BALANCED, MEAN, Goal, groups_split_classes
from riskzoo_experiments.comparison.standing import Standing
from riskzoo_experiments.comparison.variants import softened, with_threshold

_TIE = 0.01


@dataclass(frozen=True)
class Choice:
    """The outcome of the selection.

    Attributes:
        standings: The winner, and then the others from the best down.
        mean: The mean-loss model, of any family, that is best on the goal.
        unlimited: The best model that has not collapsed, had there been no limit on the mean loss.
    """

    standings: list[Standing]
    mean: Standing
    unlimited: Standing


def choose(standings: Sequence[Standing], goal: Goal) -> Choice:
    """Add the variants that the goal and its limit call for, and pick the winner."""
    dropped = [each for each in standings if each.dropped]
    trained = [each for each in standings if not each.dropped]
    means = {each.family: each for each in trained if each.label == MEAN}
    steadiest = min(means.values(), key=lambda each: each.mean_loss)
    least = steadiest.mean_loss
    most_loss = math.inf if goal.limit is None else least + goal.limit * abs(least)
    tunes = _threshold_helps(steadiest)

    def tuned(standing: Standing) -> Standing:
        return with_threshold(standing) if tunes else standing

    # A baseline is shown as it is, too.
    found = [each for each in trained if each.label in (MEAN, BALANCED)]
    found += [variant for each in trained if (variant := tuned(each)) not in found]
    for family, mean in means.items():
        costly = [each for each in trained if each.family is family and each.mean_loss > most_loss]
        blends = (
            softened(each, mean, most_loss, tunes) for each in costly if mean.mean_loss < most_loss
        )
        found += sorted((tuned(each) for each in blends if each), key=_score)[:1]

    found.sort(key=_score)
    within = [each for each in found if each.mean_loss <= most_loss]
    plain = [each for each in found if each in means.values()]
    # The mean loss is the least noisy guide, so it decides unless the goal clearly disagrees.
    winner = _best([each for each in plain if each in within], steadiest)
    # A moved threshold keeps the probabilities, so a risk must beat that too.
    winner = _best([each for each in within if each.candidate is winner.candidate], winner)
    winner = _best(within, winner)
    if not math.isfinite(winner.score):
        raise RiskzooError(f"The goal {goal.name} is not finite for any model.")
    winner = _unspoiled(winner, within)
    useful = [each for each in found if not each.collapsed]
    unlimited = winner if within == found else _unspoiled(_best(useful, winner), useful)
    ranked = [winner, *(each for each in found if each is not winner), *dropped]
    return Choice(ranked, plain[0], unlimited)


def _threshold_helps(mean: Standing) -> bool:
    """Whether the goal sets one kind of mistake against another, and wants its own balance."""
    goal, classes = mean.family.goal, mean.predictor.classes
    if not classes or goal.threshold is not None or goal.errors_counted(classes) < 2:
        return False
    by_class = goal.needs_groups and groups_split_classes(mean.family.data.splits["train"])
    return by_class or with_threshold(mean).is_ahead_of(mean)


def _best(ranked: Sequence[Standing], default: Standing) -> Standing:
    """Keep the default unless another is ahead of it by more than noise.

    A collapsed model must be so far ahead of the best of the others, too.
    """
    ahead = (each for each in ranked if not each.collapsed and each.is_ahead_of(default))
    best = next(ahead, default)
    return next((each for each in ranked if each.collapsed and each.is_ahead_of(best)), best)


def _unspoiled(best: Standing, ranked: Sequence[Standing]) -> Standing:
    """A few wild targets can make all models tie on the goal. The typical row then decides."""
    tied = (each for each in ranked if each.score <= best.score + _TIE * abs(best.score))
    return next((each for each in tied if each.is_far_better_on_most_rows(best)), best)


def _score(standing: Standing) -> tuple[float, float]:
    return standing.score, standing.mean_loss
