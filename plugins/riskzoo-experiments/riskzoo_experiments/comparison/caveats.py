"""Saying what the winner costs, and what its user should beware of."""

from __future__ import annotations

from collections.abc import Iterator

import riskzoo_training
from riskzoo_core import registry, traits_of
from riskzoo_experiments.comparison.evaluation import Evaluation
from riskzoo_experiments.comparison.goal import MEAN
from riskzoo_experiments.comparison.scored import ScoredModel, rarest_class
from riskzoo_experiments.comparison.wording import change, in_words, number, unsigned

_GROUPS_NAMED = 6


def costs(result: Evaluation) -> Iterator[str]:
    """Say what the choice does to the average row and to totals, with and without the limit."""
    winner, unlimited, mean = result.winner, result.unlimited, result.mean
    if (before := result.existing or mean) is not winner:
        yield from _side_effects(result, before)
    yield f"The winner {_totals(winner)}."
    yield from unfit_probabilities(result)
    if unlimited is not winner:
        goal, cost = (
            unsigned(change(result, unlimited.name, metric, mean.name)[0])
            for metric in (result.goal.name, MEAN)
        )
        yield (
            f"Without the limit (--max-mean-increase none), {in_words(result, unlimited)} does "
            f"better. Against ordinary training, {result.goal.phrase} is then {goal} and the "
            f"mean loss {cost}. It {_totals(unlimited)}."
        )


def unfit_probabilities(result: Evaluation) -> list[str]:
    """Warn where training for the goal has bent a classifier's probabilities."""
    winner = result.winner
    risk, loss = winner.candidate and winner.candidate.spec, winner.predictor.loss
    if risk != MEAN:
        return riskzoo_training.unfit_probabilities(str(risk), winner.held_out)
    if "distorts_probabilities" in traits_of(registry.as_loss(loss)):
        return riskzoo_training.unfit_probabilities(registry.spec_of(loss), winner.held_out)
    return []


def cautions(result: Evaluation) -> Iterator[str]:
    """Name a winner that has collapsed or follows wild targets, and groups that were not judged."""
    winner, goal = result.winner, result.goal
    if winner.collapsed:
        plain = winner.label == MEAN
        cause = "the features may hold no signal" if plain else "this goal rewards giving up"
        yield f"It gives nearly the same prediction for every row: {cause}."
    if any(each.is_far_better_on_most_rows(winner) for each in result.models):
        yield (
            "Wild targets pull it away from most rows. If they are mistakes, use --goal "
            "trimmed:alpha=0.1."
        )
    if (classes := winner.predictor.classes) and goal.errors_counted(classes) == 1:
        yield (
            "The goal counts only one kind of mistake, so it can always be bought with the other. "
            "Move --threshold to set that trade, or use --goal balanced_accuracy."
        )
    if goal.needs_groups and (small := goal.small_groups):
        more = len(small) - _GROUPS_NAMED
        names = "; ".join(small[:_GROUPS_NAMED]) + f"; and {more:,} more" * (more > 0)
        yield (
            f"Groups of under {goal.min_group_size} training rows are too small to judge, and do "
            f"not count in the goal: {names}."
        )


def _totals(model: ScoredModel) -> str:
    (predicted, actual), classes = model.totals(), model.predictor.classes
    if classes:
        label = classes[rarest_class(model.learner)]
        return f"gives class {label} a total probability of {predicted:,.0f} for {actual:,.0f} rows"
    targets = model.learner.data.splits["test"].targets
    ratio = f" ({predicted / actual:.2f} times)" if targets.min() >= 0 < actual else ""
    return f"predicts a total of {number(predicted)} for an actual {number(actual)}{ratio}"


def _side_effects(result: Evaluation, before: ScoredModel) -> Iterator[str]:
    """Follow the average row, and the group that the baseline served worst."""
    winner, goal = result.winner, result.goal
    metric = "accuracy" if winner.predictor.classes else MEAN

    def before_and_after(group: str | None) -> str:
        ends = (result.on_test(each.name, metric, None, group) for each in (before, winner))
        return "from {} to {}".format(*(number(end["value"]) for end in ends))

    parts = [] if metric == goal.name else [f"{before_and_after(None)} over all rows"]
    groups = [
        row
        for row in result.assessment.records()
        if (row["model"], row["metric"], row.get("versus")) == (before.name, metric, None)
        if row["value"] is not None and row["group"] is not None
        if row["group"] not in goal.small_groups
    ]
    if groups:
        worst = (min if metric == "accuracy" else max)(groups, key=lambda row: row["value"])
        first, *further = winner.test_outcomes().groups
        name = worst["group"] if further else f"{first}={worst['group']}"
        parts.append(f"{before_and_after(worst['group'])} where it was worst ({name})")
    if parts:
        words = "accuracy" if metric == "accuracy" else "mean loss"
        yield f"The {words} goes {', and '.join(parts)}."
