"""A comparison as text for a terminal."""

from textwrap import wrap

from riskzoo_assessment import text_table
from riskzoo_core import printable
from riskzoo_experiments.comparison.findings import Findings
from riskzoo_experiments.comparison.goal import MEAN, TAIL
from riskzoo_experiments.comparison.standing import Standing
from riskzoo_experiments.comparison.verdict import verdict
from riskzoo_experiments.comparison.wording import (
    change,
    goal_in_words,
    in_words,
    number,
    trained_for,
)

_WIDTH, _NARROWEST = 80, 16


def as_text(findings: Findings) -> str:
    """Write what was tried, the ranking and the verdict."""
    marks = {findings.unlimited: "+", findings.winner: "*"}
    column = [" ", *(marks.get(each, " ") for each in listed(findings))]
    rows = [
        [f"{mark} {row[0]}", *row[1:]] for mark, row in zip(column, ranking(findings), strict=True)
    ]
    key = ["* is the winner" + ", and + the best without the limit" * (len(marks) > 1) + "."]
    blocks = [
        [*_wrapped(extent(findings)), *_wrapped(f"Goal: {goal_in_words(findings)}.")],
        _table(rows),
        _wrapped(" ".join(key + footnotes(findings))),
        *(_wrapped(" ".join(paragraph)) for paragraph in verdict(findings)),
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks)


def extent(findings: Findings) -> str:
    """Say what was trained, and how it was validated."""
    family = findings.winner.family
    data = family.origin["data"].partition(":")[0]
    if "validation" in family.data.splits:
        how = "on its validation rows"
    elif family.validation or not family.refits:
        how = f"on {family.held_count:,} held-out rows"
    else:
        how = "by cross-validation" + " in time order" * (family.held_rows.times is not None)
    families = " and ".join(sorted({each.family.name for each in findings.standings}))
    source = {"table": "the table", "Table": "the table", "Data": "the data"}.get(data, data)
    backbones = dict.fromkeys(each.spec for each in getattr(family.data.encoder, "backbones", ()))
    source += f" as seen by {' and '.join(backbones)}" * bool(backbones)
    seeds = f", under {family.seeds} seeds" * (family.seeds > 1)
    return f"Compared {families} models on {source}, {how}{seeds}."


def listed(findings: Findings) -> list[Standing]:
    """Return everyone but the candidates whose risk left the mean-loss model as it was."""
    return [each for each in findings.everyone if not _changed_nothing(findings, each)]


def ranking(findings: Findings) -> list[list[str]]:
    """Return a header, then the goal and one other metric of those ``listed``, the winner first."""
    goal, mean = findings.aim, findings.mean
    other, heading = (TAIL, "worst 10%") if goal.name == MEAN else (MEAN, "mean loss")
    interval = f"change [{100 * findings.confidence:g}%]"
    rows = [["model", "trained for", "held out", "test", interval, heading]]
    for each in listed(findings):
        versus = "baseline"
        if each is not mean:
            value, low, high = change(findings, each.name, goal.name, mean.name)
            ends = (end.removesuffix("%") for end in (low or "-inf", high or "inf"))
            bounds = ", ".join(end.replace("0.", ".", not goal.measure.is_risk) for end in ends)
            versus = f"{value} [{bounds}]" if (low or high) and "times" not in value else value
        rows.append(
            [
                each.family.name if each.runs else each.name,
                trained_for(findings, each).replace(", threshold", " (t)"),
                "dropped" if each.dropped else number(goal.measure.of(goal.deciding(each.held))),
                number(findings.on_test(each.name, goal.name)["value"]),
                "collapsed" if each.collapsed and each is not mean else versus,
                number(findings.on_test(each.name, other)["value"]),
            ]
        )
    return rows


def footnotes(findings: Findings) -> list[str]:
    """Explain the table's words, and give the settings that tuning chose."""
    standings, notes = findings.standings, []
    if (candidate := findings.winner.candidate) and candidate.spec != MEAN:
        notes.append(f"The winner's risk is {candidate.spec}.")
    notes.append("The held-out rows made the choice, and the test rows check it.")
    if any(each.share < 1 for each in standings):
        notes.append("A model at partial strength is blended with the one for the mean loss.")
    if any(each.label.startswith("recentered ") for each in standings):
        notes.append("A recentered model keeps each class's total probability.")
    if any(each.has_tuned_threshold for each in standings):
        notes.append("(t) has a threshold tuned for the goal, which leaves probabilities alone.")
    if same := [each for each in standings if _changed_nothing(findings, each)]:
        count = f"{len(same)} further risk{'s' * (len(same) > 1)}"
        notes.append(f"{count} left the {same[0].family.name} model as it was.")
    if dropped := [each.family.name for each in findings.standings if each.dropped]:
        notes.append(f"The {dropped[0]} model was dropped as it lost on the first fold.")
    for each in dict.fromkeys(s for s in standings if s is findings.winner or s.label == MEAN):
        values = vars(each.tuning).items()
        if setting := ", ".join(
            f"{name}={value:g}" for name, value in values if value and not each.dropped
        ):
            notes.append(f"Tuning chose {setting} for {in_words(findings, each)}.")
    return notes


def _changed_nothing(findings: Findings, standing: Standing) -> bool:
    return standing is not findings.winner and any(
        mean.family is standing.family
        and mean.candidate is not standing.candidate
        and mean.predictor.offsets == standing.predictor.offsets
        and mean.held_outputs.equal(standing.held_outputs)
        for mean in findings.standings
        if mean.candidate and mean.candidate.name == MEAN
    )


def _table(rows: list[list[str]]) -> list[str]:
    """Wrap the second column if the table would not fit."""
    excess = max(map(len, text_table(rows, left=(0, 1)))) - _WIDTH
    room = max(max(len(row[1]) for row in rows) - excess, _NARROWEST)
    wrapped = []
    for model, words, *numbers in rows:
        first, *further = wrap(words, room, subsequent_indent="  ", break_long_words=False) or [""]
        wrapped += [[model, first, *numbers], *(["", x, *[""] * len(numbers)] for x in further)]
    return text_table(wrapped, left=(0, 1))


def _wrapped(text: str) -> list[str]:
    return wrap(printable(text), _WIDTH, break_on_hyphens=False)
