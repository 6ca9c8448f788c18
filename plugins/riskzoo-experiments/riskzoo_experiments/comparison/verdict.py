"""Saying in plain words what a comparison found."""

from __future__ import annotations

from collections.abc import Iterator

from riskzoo_assessment import Record, reason_of, verdict_of
from riskzoo_experiments.comparison.findings import Findings
from riskzoo_experiments.comparison.goal import BALANCED, FEWEST_GROUP_ROWS, MEAN
from riskzoo_experiments.comparison.standing import Standing, rarest_class
from riskzoo_experiments.comparison.wording import change, in_words, number

_GROUPS_NAMED = 6
_DISTORTED = 1.02


def verdict(findings: Findings) -> list[list[str]]:
    """Give the conclusion as paragraphs of sentences. The first is the headline."""
    winner, mean = findings.winner, findings.mean
    rivals = [each for each in (mean, *findings.references) if each is not winner]
    rivals.sort(key=lambda each: findings.aim.score(each.tested()))
    unbeaten = [each for each in rivals if not _beats(findings, each)]
    if unbeaten and not unbeaten[0].runs:
        headline = f"The winner does not clearly beat {in_words(unbeaten[0])}."
    elif winner.label == MEAN:
        headline = "Nothing beats mean-loss training."
    elif unbeaten:
        headline = "Nothing clearly beats mean-loss training."
    elif winner.label.startswith(f"{MEAN} with"):
        headline = "Moving the threshold beats plain mean-loss training."
    else:
        headline = (
            f"Training on {winner.candidate and winner.candidate.name} beats mean-loss training."
        )
    others = [each for each in findings.baselines if each.label == MEAN and each is not mean]
    if winner is not mean:
        others += [each for each in findings.baselines if each.label == BALANCED][:1]
    # The constant is worth a sentence only where it is a contender.
    shown = [each for each in (*rivals, *others) if each is not winner]
    shown = [each for each in shown if each.name != "constant" or each in unbeaten] or rivals
    evidence = [*_evidence(findings, shown[0]), *(_against(findings, each) for each in shown[1:])]
    evidence += _within_other_families(findings)
    paragraphs = [[headline], evidence, [*_costs(findings)], [*_cautions(findings, bool(unbeaten))]]
    return [paragraph for paragraph in paragraphs if paragraph]


def unfit_probabilities(findings: Findings) -> list[str]:
    """Warn where training for the goal has bent a classifier's probabilities."""
    winner = findings.winner
    if not winner.predictor.classes or not winner.candidate or winner.candidate.spec == MEAN:
        return []
    own = [s for s in findings.standings if s.family is winner.family and s.label == MEAN]
    if winner.mean_loss <= _DISTORTED * (own or [findings.mean])[0].mean_loss:
        return []
    return [
        f"Training on {winner.candidate.spec} has bent the probabilities: use them to choose a "
        "class, but do not read them as chances."
    ]


def _difference(findings: Findings, model: Standing, baseline: Standing) -> Record:
    return findings.on_test(model.name, findings.aim.name, baseline.name)


def _seeds_won(findings: Findings, baseline: Standing) -> int:
    score, winner = findings.aim.score, findings.winner
    repeats = range(len(winner.runs))
    return sum(score(winner.tested(each)) < score(baseline.tested(each)) for each in repeats)


def _beats(findings: Findings, baseline: Standing) -> bool:
    """The interval covers the luck of the test rows, and the seeds that of training."""
    clear = verdict_of(_difference(findings, findings.winner, baseline)) == "better"
    return clear and _seeds_won(findings, baseline) == len(findings.winner.runs)


def _with_interval(findings: Findings, model: Standing, baseline: Standing) -> str:
    value, low, high = change(findings, model.name, findings.aim.name, baseline.name)
    bounds = f"{100 * findings.confidence:g}% interval {low} to {high}"
    return f"{value or 'undefined'}, {bounds if low else 'no interval'}"


def _evidence(findings: Findings, rival: Standing) -> Iterator[str]:
    """Set the winner against the strongest baseline."""
    winner, seeds = findings.winner, len(findings.winner.runs)
    before, after = (findings.on_test(each.name, findings.aim.name) for each in (rival, winner))
    yield f"The held-out rows chose {in_words(winner)}."
    yield (
        f"On {after['n']:,} test rows the goal is {number(after['value'])}, against "
        f"{number(before['value'])} for {in_words(rival)} "
        f"({_with_interval(findings, winner, rival)})"
        + (f"; better under {_seeds_won(findings, rival)} of {seeds} seeds." * (seeds > 1) or ".")
    )
    difference = _difference(findings, winner, rival)
    if verdict_of(difference) == "worse":
        yield "That is worse."
    elif not _beats(findings, rival):
        reason = reason_of(difference)
        settle = f"The test rows cannot settle it: {reason and reason.rstrip('.')}."
        yield settle if reason else "That could be chance."


def _against(findings: Findings, baseline: Standing) -> str:
    outcome = "beats" if _beats(findings, baseline) else "does not clearly beat"
    interval = _with_interval(findings, findings.winner, baseline)
    return f"It {outcome} {in_words(baseline)} ({interval})."


def _within_other_families(findings: Findings) -> Iterator[str]:
    """Say where a risk helps a family that lost, for those who must use it."""
    for mean in findings.baselines:
        if mean.label == MEAN and mean.family is not findings.winner.family:
            best = next(each for each in findings.standings if each.family is mean.family)
            if best is not mean and verdict_of(_difference(findings, best, mean)) == "better":
                yield (
                    f"Among {mean.family.name} models, {best.label} beats the mean "
                    f"({_with_interval(findings, best, mean)})."
                )


def _costs(findings: Findings) -> Iterator[str]:
    """Say what the choice does to the average row and to totals, with and without the limit."""
    winner, unlimited, mean = findings.winner, findings.unlimited, findings.mean
    if winner is not mean:
        yield from _side_effects(findings)
    yield f"It predicts {_totals(winner)}."
    yield from unfit_probabilities(findings)
    if unlimited is not winner:
        value = findings.on_test(unlimited.name, findings.aim.name)["value"]
        goal, cost = (
            change(findings, unlimited.name, m, mean.name)[0] for m in (findings.aim.name, MEAN)
        )
        yield (
            f"Without the limit (--max-mean-increase none), {in_words(unlimited)} wins: the goal "
            f"is {number(value)} ({goal}), the mean loss changes by {cost}, and it predicts "
            f"{_totals(unlimited)}."
        )


def _totals(standing: Standing) -> str:
    (predicted, actual), classes = standing.totals(), standing.predictor.classes
    if classes:
        label = classes[rarest_class(standing.family)]
        return (
            f"a total probability of {predicted:,.0f} for the {actual:,.0f} rows of class {label}"
        )
    targets = standing.family.data.splits["test"].targets
    ratio = f" ({predicted / actual:.2f} times)" if targets.min() >= 0 < actual else ""
    return f"a total of {number(predicted)} for an actual {number(actual)}{ratio}"


def _side_effects(findings: Findings) -> Iterator[str]:
    """Follow the average row, and the group that mean-loss training served worst."""
    winner, mean = findings.winner, findings.mean
    metric = "accuracy" if winner.predictor.classes else MEAN

    def journey(group: str | None) -> str:
        ends = (findings.on_test(each.name, metric, None, group) for each in (mean, winner))
        return "from {} to {}".format(*(number(end["value"]) for end in ends))

    parts = [] if metric == findings.aim.name else [f"{journey(None)} over all rows"]
    groups = [
        row
        for row in findings.assessment.records()
        if (row["model"], row["metric"], row.get("versus")) == (mean.name, metric, None)
        if row["value"] is not None and row["group"] is not None
        if findings.aim.judged is None or row["group"] in findings.aim.judged
    ]
    if groups:
        worst = (min if metric == "accuracy" else max)(groups, key=lambda row: row["value"])
        first, *further = winner.tested().groups
        name = worst["group"] if further else f"{first}={worst['group']}"
        parts.append(f"{journey(worst['group'])} where it was worst ({name})")
    if parts:
        words = "accuracy" if metric == "accuracy" else "mean loss"
        yield f"The {words} goes {', and '.join(parts)}."


def _cautions(findings: Findings, doubtful: bool) -> Iterator[str]:
    winner, mean, goal = findings.winner, findings.mean, findings.aim
    if winner.collapsed:
        cause = (
            "the features may hold no signal" if winner is mean else "this goal rewards giving up"
        )
        yield f"It gives nearly the same prediction for every row: {cause}."
    if any(each.is_far_better_on_most_rows(winner) for each in findings.standings):
        yield (
            "Wild targets pull it away from most rows. If they are mistakes, use --goal "
            "trimmed:alpha=0.1."
        )
    if goal.leaves_out_rows:
        more = len(goal.small_groups) - _GROUPS_NAMED
        names = "; ".join(goal.small_groups[:_GROUPS_NAMED]) + f"; and {more:,} more" * (more > 0)
        if names:
            yield (
                f"Groups of under {FEWEST_GROUP_ROWS} training rows are too small to judge, and do "
                f"not count in the goal: {names}."
            )
    if (winner is mean or doubtful) and findings.unlimited is winner:
        rivals = [
            each for each in findings.standings[1:] if each is not mean and not each.collapsed
        ]
        ahead = [s for s in rivals if verdict_of(_difference(findings, s, mean)) == "better"]
        best = min([winner, *ahead], key=lambda each: goal.score(each.tested()))
        if best is not winner:
            yield (
                f"On the test rows {in_words(best)} does better. They must not make the choice: if "
                "they differ in kind from the training rows, validate on rows like them."
            )
