"""Saying what the winner costs, and what its user should beware of."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import riskzoo_training
from riskzoo_assessment import Record
from riskzoo_core import registry, traits_of
from riskzoo_experiments.comparison.evaluation import Evaluation
from riskzoo_experiments.comparison.goal import MEAN
from riskzoo_experiments.comparison.scored import ScoredModel, mean_loss, rarest_class
from riskzoo_experiments.comparison.wording import change, in_words, number, unsigned

_GROUPS_NAMED = 6
_BIASED, _CANCELLED = 0.1, 0.1


def costs(result: Evaluation) -> Iterator[str]:
    """Say what the choice does to the average row and to totals, with and without the limit."""
    winner, unlimited, mean = result.winner, result.unlimited, result.mean
    if (before := result.existing or mean) is not winner:
        yield from _side_effects(result, before)
    yield from _over_the_limit(result)
    yield _totals(winner, "The winner")
    yield from unfit_probabilities(result)
    if unlimited not in (winner, mean):
        goal, cost = (
            unsigned(change(result, unlimited.name, metric, mean.name)[0])
            for metric in (result.goal.name, MEAN)
        )
        yield (
            f"Without the limit (--max-mean-increase none), validation would choose "
            f"{in_words(result, unlimited)}. On the test rows, {result.goal.phrase} is then {goal} "
            f"and the mean loss {cost}, against ordinary training. {_totals(unlimited, 'It')}"
        )


def _over_the_limit(result: Evaluation) -> Iterator[str]:
    """Say so where the test rows break the limit that the validation rows kept."""
    if (limit := result.goal.limit) is None or result.winner.label == MEAN:
        return
    ours, theirs = (mean_loss(each.test_outcomes()) for each in (result.winner, result.mean))
    if theirs > 0 and ours > (1 + limit) * theirs:
        yield (
            f"The limit of {100 * limit:g}% more mean loss held in validation, but the test rows "
            f"show {ours / theirs - 1:.1%}."
        )


def biased_total(result: Evaluation) -> list[str]:
    """Warn where training for the goal has moved the predicted total of an amount."""
    winner = result.winner
    if winner.predictor.classes or winner.label == MEAN or not _has_clear_total(winner):
        return []
    (predicted, actual), ordinary = winner.totals(), result.mean.totals()[0]
    if min(abs(predicted - actual), abs(predicted - ordinary)) <= _BIASED * actual:
        return []
    return [
        f"Its predictions add up to {predicted / actual:.2f} times the actual total. If you "
        "need totals or averages, use --goal mean."
    ]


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
    """Name a winner that has collapsed or follows outliers, and groups that did not count."""
    winner, goal = result.winner, result.goal
    if winner.collapsed:
        plain = winner.label == MEAN
        cause = "the features may hold no signal" if plain else "this goal rewards giving up"
        yield f"It gives nearly the same prediction for every row: {cause}."
    if any(each.is_far_better_on_most_rows(winner) for each in result.models):
        yield (
            "Extreme targets pull it away from most rows. If they are mistakes, use --goal "
            "trimmed:alpha=0.1."
        )
    if (classes := winner.predictor.classes) and goal.errors_counted(classes) == 1:
        yield (
            "The goal counts only one kind of mistake, so it can always be bought with the other. "
            "Move --threshold to set that trade, or use --goal balanced_accuracy."
        )
    if goal.needs_groups and goal.small_groups:
        yield _small_groups(result)


def _small_groups(result: Evaluation) -> str:
    """Name the groups that did not count, with how the winner does on them, the worst first."""
    goal, rows = result.goal, result.winner.test_outcomes()
    words, values = (
        ("mean loss", rows.losses) if rows.correct is None else ("accuracy", rows.correct)
    )
    codes, names = goal.group_codes(rows.groups)
    sizes = np.bincount(codes.ravel())
    totals = np.bincount(codes.ravel(), np.tile(values, len(codes)))
    small, counts = set(goal.small_groups), dict(zip(names, sizes, strict=True))
    means = {name: mean for name, mean in zip(names, totals / sizes, strict=True) if name in small}
    worst = sorted(means, key=means.__getitem__, reverse=rows.correct is None)
    parts = [f"{name} (test {words} {number(means[name])}, n={counts[name]})" for name in worst]
    parts += [f"{name} (no test rows)" for name in goal.small_groups if name not in means]
    more = len(parts) - _GROUPS_NAMED
    return (
        f"Groups of under {goal.min_group_size} training rows do not count in the goal: "
        + "; ".join(parts[:_GROUPS_NAMED])
        + f"; and {more:,} more" * (more > 0)
        + ". To count them, lower --min-group-size."
    )


def _has_clear_total(model: ScoredModel) -> bool:
    """A ratio of totals means nothing where positive and negative targets nearly cancel."""
    targets = model.learner.data.splits["test"].targets
    return bool(targets.sum() > _CANCELLED * targets.abs().sum()) and model.totals()[1] > 0


def _totals(model: ScoredModel, subject: str) -> str:
    (predicted, actual), classes = model.totals(), model.predictor.classes
    if classes:
        label = classes[rarest_class(model.learner)]
        return (
            f"{subject} expects {predicted:,.0f} test rows of class {label}, going by its "
            f"probabilities, and there are {actual:,.0f}."
        )
    ratio = f" ({predicted / actual:.2f} times)" if _has_clear_total(model) else ""
    return (
        f"{subject} predicts a total of {number(predicted)} for an actual {number(actual)}{ratio}."
    )


def _side_effects(result: Evaluation, before: ScoredModel) -> Iterator[str]:
    """Follow the average row, and the group that the baseline served worst."""
    winner, goal = result.winner, result.goal
    classes = winner.predictor.classes
    metric, words, sign = ("accuracy", "accuracy", -1) if classes else (MEAN, "mean loss", 1)

    def before_and_after(group: str | None) -> str:
        ends = (result.on_test(each.name, metric, None, group) for each in (before, winner))
        return "from {} to {}".format(*(number(end["value"]) for end in ends))

    def worst_group(model: ScoredModel) -> Record | None:
        groups = [
            row
            for row in result.assessment.records()
            if (row["model"], row["metric"], row.get("versus")) == (model.name, metric, None)
            if row["value"] is not None and row["group"] is not None
            if row["group"] not in goal.small_groups
        ]
        return max(groups, key=lambda row: sign * row["value"], default=None)

    def name(row: Record) -> str:
        first, *further = winner.test_outcomes().groups
        return str(row["group"]) if further else f"{first}={row['group']}"

    was, now = worst_group(before), worst_group(winner)
    parts = [] if metric == goal.name else [f"{before_and_after(None)} over all rows"]
    parts += [f"{before_and_after(was['group'])} where it was worst ({name(was)})"] if was else []
    if parts:
        yield f"The {words} goes {', and '.join(parts)}."
    if was and now and now["group"] != was["group"]:
        yield f"The worst group is now {name(now)}, with {number(now['value'])}."
    if was and now and not goal.needs_groups and sign * now["value"] > sign * was["value"]:
        remedy = "worst_group_accuracy" if metric == "accuracy" else "worst_group"
        yield f"This goal does not protect the groups. For that, use --goal {remedy}."
