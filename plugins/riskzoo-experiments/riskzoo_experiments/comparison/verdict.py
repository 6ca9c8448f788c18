"""Saying in plain words what a comparison found."""

from __future__ import annotations

from collections.abc import Iterator

from riskzoo_assessment import ACCURACIES, Record, goal_score, reason_of, verdict_of
from riskzoo_experiments.comparison.candidates import MEAN
from riskzoo_experiments.comparison.result import Comparison
from riskzoo_experiments.comparison.selection import Standing
from riskzoo_experiments.layout import number


def goal_in_words(comparison: Comparison) -> str:
    """Name the goal, with what its parameters mean and which way is better."""
    description = getattr(comparison.goal, "description", None)
    name = f"{comparison.goal_name} ({description})" if description else comparison.goal_name
    return f"{name}, {'lower' if comparison.sign > 0 else 'higher'} is better"


def change(comparison: Comparison, model: str, metric: str, baseline: str) -> tuple[str, str, str]:
    """Write a paired difference and its bounds: for a loss, as a share of the baseline's."""
    difference = comparison.on_test(model, metric, baseline)
    level = comparison.on_test(baseline, metric)["value"]

    def written(value: float | None) -> str:
        if value is None:
            return ""
        if metric in ACCURACIES:
            return f"{value:+.3f}"
        if level is None or level <= 0:
            return f"{value:+.2g}"
        share = value / level
        if abs(difference["value"] or 0) >= 10 * level:
            return f"{share:+.2g}x"
        # A bound that just excludes zero decides the verdict, so it must not round to zero.
        if 1e-5 <= abs(share) < 5e-4 and verdict_of(difference):
            return f"{100 * share:+.1g}%"
        return f"{share:+.{int(abs(share) < 0.1)}%}"

    return written(difference["value"]), written(difference["low"]), written(difference["high"])


def verdict(comparison: Comparison) -> Iterator[str]:
    """Give the conclusion a sentence at a time, the headline first."""
    winner, (mean, *others) = comparison.winner, comparison.baselines
    if winner is mean:
        yield "Nothing beats mean-loss training."
        tested = comparison.on_test(MEAN, comparison.goal_name)
        level = number(tested["value"])
        yield f"It did best on the validation rows, and on the test rows the goal is {level}."
        if reason := reason_of(tested):
            yield f"The test rows cannot settle it: {reason.rstrip('.')}."
    else:
        beats = _beats(comparison, mean)
        yield (
            f"Training on {winner.name} beats mean-loss training."
            if beats
            else "Nothing clearly beats mean-loss training."
        )
        if not beats:
            yield f"The validation rows chose {winner.name}."
        yield from _evidence(comparison, mean)
        if beats:
            yield from _side_effects(comparison)
            yield from (_against(comparison, other) for other in others)
    yield from _cautions(comparison)


def _difference(comparison: Comparison, model: Standing, baseline: Standing) -> Record:
    return comparison.on_test(model.name, comparison.goal_name, baseline.name)


def _seeds_won(comparison: Comparison, baseline: Standing) -> int:
    goal, winner = comparison.goal, comparison.winner
    return sum(
        goal_score(goal, winner.tested(repeat)) < goal_score(goal, baseline.tested(repeat))
        for repeat in range(len(winner.runs))
    )


def _beats(comparison: Comparison, baseline: Standing) -> bool:
    """The interval covers the luck of the test rows, and the seeds that of training."""
    clear = verdict_of(_difference(comparison, comparison.winner, baseline)) == "better"
    return clear and _seeds_won(comparison, baseline) == len(comparison.winner.runs)


def _with_interval(comparison: Comparison, baseline: Standing) -> str:
    value, low, high = change(
        comparison, comparison.winner.name, comparison.goal_name, baseline.name
    )
    bounds = f"{100 * comparison.confidence:g}% interval {low} to {high}"
    return f"{value or 'undefined'}, {bounds if low and high else 'no interval'}"


def _evidence(comparison: Comparison, mean: Standing) -> Iterator[str]:
    winner, seeds = comparison.winner, len(comparison.winner.runs)
    before, after = (comparison.on_test(s.name, comparison.goal_name) for s in (mean, winner))
    yield (
        f"On {after['n']:,} test rows the goal goes from {number(before['value'])} to "
        f"{number(after['value'])} ({_with_interval(comparison, mean)})"
        + (f"; better under {_seeds_won(comparison, mean)} of {seeds} seeds." * (seeds > 1) or ".")
    )
    difference = _difference(comparison, winner, mean)
    if difference["low"] is None or difference["high"] is None:
        reason = reason_of(difference)
        yield "The test rows cannot settle it" + (f": {reason.rstrip('.')}." if reason else ".")
    elif verdict_of(difference) == "worse":
        yield "That is worse, so keep the mean loss."
    elif not _beats(comparison, mean):
        yield "That could be chance, so the mean loss is a sound choice."


def _side_effects(comparison: Comparison) -> Iterator[str]:
    """Say what the choice does to the average row, and to the group that was served worst."""
    winner, goal = comparison.winner, comparison.goal_name
    metric = "accuracy" if winner.run.predictor.classes else MEAN
    words = "accuracy" if metric == "accuracy" else "mean loss"

    def journey(group: str | None) -> str:
        ends = (comparison.on_test(name, metric, None, group) for name in (MEAN, winner.name))
        return "from {} to {}".format(*(number(end["value"]) for end in ends))

    parts = [] if metric == goal else [f"{journey(None)} over all rows"]
    groups = [
        row
        for row in comparison.assessment.records()
        if (row["model"], row["metric"]) == (MEAN, metric) and row["group"] is not None
        if row["value"] is not None
    ]
    if groups:
        worst = (min if metric == "accuracy" else max)(groups, key=lambda row: row["value"])
        first, *further = winner.tested().groups
        name = worst["group"] if further else f"{first}={worst['group']}"
        parts.append(f"{journey(worst['group'])} where it was worst ({name})")
    if parts:
        yield f"The {words} goes {', and '.join(parts)}."


def _against(comparison: Comparison, baseline: Standing) -> str:
    if baseline is comparison.winner:
        return "No risk did better than this plain reweighting of the groups."
    outcome = "also beats" if _beats(comparison, baseline) else "does not clearly beat"
    return f"It {outcome} the group-balanced mean ({_with_interval(comparison, baseline)})."


def _cautions(comparison: Comparison) -> Iterator[str]:
    winner, mean = comparison.winner, comparison.baselines[0]
    if winner.collapsed:
        yield "It gives nearly the same prediction for every row: the features may hold no signal."
    elif any(each.collapsed and each.score < winner.score for each in comparison.standings):
        yield (
            "A collapsed model scores better still and was passed over: this goal rewards "
            "giving up, so consider a milder one."
        )
    if winner is mean or not _beats(comparison, mean):
        rivals = [each for each in comparison.standings[1:] if each is not mean]
        ahead = [s for s in rivals if verdict_of(_difference(comparison, s, mean)) == "better"]
        if ahead := [each for each in ahead if not each.collapsed]:
            best = min(ahead, key=lambda each: goal_score(comparison.goal, each.tested()))
            yield (
                f"On the test rows {best.name} does better than the mean loss. They must not make "
                "the choice: if they differ in kind from the training rows, validate on rows like "
                "them."
            )
