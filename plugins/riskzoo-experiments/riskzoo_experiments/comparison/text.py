"""A comparison as text for a terminal."""

from collections import defaultdict
from textwrap import wrap

from riskzoo_assessment import text_table
from riskzoo_core import printable
from riskzoo_experiments.comparison.findings import Findings
from riskzoo_experiments.comparison.goal import MEAN, TAIL
from riskzoo_experiments.comparison.verdict import verdict
from riskzoo_experiments.comparison.wording import change, goal_in_words, number

_WIDTH = 80


def as_text(findings: Findings) -> str:
    """Write what was tried, the ranking and the verdict."""
    marks = {findings.unlimited: "+", findings.winner: "*"}
    column = [" ", *(marks.get(each, " ") for each in findings.everyone)]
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
    seeds = f", under {family.seeds} seeds" * (family.seeds > 1)
    return f"Compared {families} models on {source}, {how}{seeds}."


def ranking(findings: Findings) -> list[list[str]]:
    """Return a header, then everyone's goal and one other metric, the winner first."""
    goal, mean = findings.aim, findings.mean
    other, title = (TAIL, "worst 10%") if goal.name == MEAN else (MEAN, "mean loss")
    interval = f"vs mean [{100 * findings.confidence:g}%]"
    rows = [["model", "trained on", "held out", "test", interval, title]]
    for each in findings.everyone:
        versus = "baseline"
        if each is not mean:
            value, *ends = change(findings, each.name, goal.name, mean.name)
            bounds = ", ".join(
                end.removesuffix("%").replace("0.", ".", goal.sign < 0) for end in ends
            )
            versus = f"{value} [{bounds}]" if ends[0] and not value.endswith("x") else value
            same = each.family is mean.family and each.held_outputs.equal(mean.held_outputs)
            versus = "collapsed" if each.collapsed else versus
            versus = "the same model" if same and not each.predictor.offsets else versus
        rows.append(
            [
                each.family.name if each.runs else each.name,
                each.label.replace(" with a threshold", " (t)"),
                "dropped" if each.dropped else number(goal.sign * each.score),
                number(findings.on_test(each.name, goal.name)["value"]),
                versus,
                number(findings.on_test(each.name, other)["value"]),
            ]
        )
    return rows


def footnotes(findings: Findings) -> list[str]:
    """Explain the table's words, and give the settings that tuning chose."""
    labels, notes = " ".join(each.label for each in findings.standings), []
    if "% of " in labels:
        notes.append("A share of a risk is a blend with the mean-loss model.")
    if "recentered " in labels:
        notes.append("A recentered model keeps each class's total probability.")
    if " with a threshold" in labels:
        notes.append("(t) has a threshold tuned for the goal, which leaves probabilities alone.")
    if dropped := [each.family.name for each in findings.standings if each.dropped]:
        notes.append(f"The {dropped[0]} model was dropped as it lost on the first fold.")
    chosen = defaultdict(list)
    for each in findings.standings:
        values = vars(each.tuning).items()
        if setting := ", ".join(f"{name}={value:g}" for name, value in values if value):
            chosen[setting].append(each.name)
    parts = [f"{setting} for {', '.join(names)}" for setting, names in chosen.items()]
    if parts:
        notes.append(f"Tuning chose {'; '.join(parts) if len(parts) > 1 else next(iter(chosen))}.")
    return notes


def _table(rows: list[list[str]]) -> list[str]:
    """Close the columns up if they would not fit."""
    lines = text_table(rows, left=(0, 1))
    return lines if max(map(len, lines)) <= _WIDTH else text_table(rows, left=(0, 1), gap=1)


def _wrapped(text: str) -> list[str]:
    return wrap(printable(text), _WIDTH, break_on_hyphens=False)
