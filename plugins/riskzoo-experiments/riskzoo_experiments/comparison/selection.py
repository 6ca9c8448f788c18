"""Choosing the winner, from held-out training rows alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from riskzoo_core import RiskzooError
from riskzoo_experiments.comparison.goal import BALANCED, MEAN, Goal, groups_split_classes
from riskzoo_experiments.comparison.scored import ScoredModel, score_and_loss
from riskzoo_experiments.comparison.scorer import Scorer
from riskzoo_experiments.comparison.variants import blended_with_mean, with_threshold

_TIE = 0.01


@dataclass(frozen=True)
class Choice:
    """The outcome of the selection.

    Attributes:
        models: The winner, and then the others from the best down.
        mean: The mean-loss model, of any learner, that is best on the goal.
        unlimited: The best model that has not collapsed, had there been no limit on the mean loss.
    """

    models: list[ScoredModel]
    mean: ScoredModel
    unlimited: ScoredModel


def choose(models: Sequence[ScoredModel], goal: Goal) -> Choice:
    """Add the variants that the goal and its limit call for, and pick the winner."""
    dropped = [each for each in models if each.dropped]
    trained = [each for each in models if not each.dropped]
    means = {each.learner: each for each in trained if each.label == MEAN}
    lowest_loss = min(means.values(), key=lambda each: each.mean_loss)
    least = lowest_loss.mean_loss
    loss_limit = math.inf if goal.limit is None else least + goal.limit * abs(least)
    tunes = _threshold_helps(lowest_loss)

    def tuned(model: ScoredModel) -> ScoredModel:
        return with_threshold(model) if tunes else model

    # A baseline is shown as it is, too.
    found = [each for each in trained if each.label in (MEAN, BALANCED)]
    found += [variant for each in trained if (variant := tuned(each)) not in found]
    for learner, mean in means.items():
        costly = [
            each for each in trained if each.learner is learner and each.mean_loss > loss_limit
        ]
        blends = (
            blended_with_mean(each, mean, loss_limit, tunes)
            for each in costly
            if mean.mean_loss < loss_limit
        )
        found += sorted((tuned(each) for each in blends if each), key=score_and_loss)[:1]

    found.sort(key=score_and_loss)
    harmless = _harmless_to_small_groups(found, lowest_loss)
    within = [each for each in harmless if each.mean_loss <= loss_limit]
    plain = [each for each in found if each in means.values()]
    # The mean loss is the least noisy guide, so it decides unless the goal clearly disagrees.
    winner = _best([each for each in plain if each in within], lowest_loss)
    # A moved threshold keeps the probabilities, so a risk must beat that too.
    winner = _best([each for each in within if each.candidate is winner.candidate], winner)
    winner = _best(within, winner)
    if not math.isfinite(winner.score):
        raise RiskzooError(f"The goal {goal.name} is not finite for any model.")
    winner = _robust_tiebreak(winner, within)
    useful = [each for each in harmless if not each.collapsed]
    unlimited = winner if within == harmless else _robust_tiebreak(_best(useful, winner), useful)
    ranked = [winner, *(each for each in found if each is not winner), *dropped]
    return Choice(ranked, plain[0], unlimited)


def _harmless_to_small_groups(
    models: Sequence[ScoredModel], mean: ScoredModel
) -> list[ScoredModel]:
    """Leave out a model that is clearly worse than the ordinary one once every group counts."""
    if not (goal := mean.learner.goal).leaves_out_rows:
        return list(models)
    scorer = Scorer.of(replace(goal, large_groups=None), mean.learner.held_rows)
    return [each for each in models if not scorer.is_clearly_better(mean.held_out, each.held_out)]


def _threshold_helps(mean: ScoredModel) -> bool:
    """Whether the goal sets one kind of mistake against another, and wants its own balance."""
    goal, classes = mean.learner.goal, mean.predictor.classes
    if not classes or goal.threshold is not None or goal.errors_counted(classes) < 2:
        return False
    by_class = goal.needs_groups and groups_split_classes(mean.learner.data.splits["train"])
    return by_class or with_threshold(mean).is_clearly_better_than(mean)


def _best(ranked: Sequence[ScoredModel], default: ScoredModel) -> ScoredModel:
    """Keep the default unless another is ahead of it by more than noise.

    A collapsed model must be so far ahead of the best of the others, too.
    """
    ahead = (each for each in ranked if not each.collapsed and each.is_clearly_better_than(default))
    best = next(ahead, default)
    return next(
        (each for each in ranked if each.collapsed and each.is_clearly_better_than(best)), best
    )


def _robust_tiebreak(best: ScoredModel, ranked: Sequence[ScoredModel]) -> ScoredModel:
    """A few extreme targets can make all models tie on the goal. The typical row then decides."""
    tied = (each for each in ranked if each.score <= best.score + _TIE * abs(best.score))
    return next((each for each in tied if each.is_far_better_on_most_rows(best)), best)
