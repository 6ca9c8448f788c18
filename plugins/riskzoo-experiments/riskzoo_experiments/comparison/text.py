"""A comparison as text for a terminal."""

from textwrap import wrap

from riskzoo_assessment import text_table
from riskzoo_core import printable
from riskzoo_experiments.comparison.candidates import MEAN, TAIL
from riskzoo_experiments.comparison.result import Comparison
from riskzoo_experiments.comparison.verdict import change, goal_in_words, verdict
from riskzoo_experiments.layout import number

_WIDTH = 80


def as_text(comparison: Comparison) -> str:
    """Write what was tried, the ranking and the verdict."""
    headline, *sentences = verdict(comparison)
    header, *rows = ranking(comparison)
    marked = [[f"{'*' if row is rows[0] else ' '} {row[0]}", *row[1:]] for row in rows]
    lines = [
        *_wrapped(extent(comparison)),
        *_wrapped(f"Goal: {goal_in_words(comparison)}."),
        "",
        *text_table([[f"  {header[0]}", *header[1:]], *marked]),
        "",
        *_wrapped(headline),
        *_wrapped(" ".join(sentences)),
    ]
    return "\n".join(lines)


def extent(comparison: Comparison) -> str:
    """Say how much was trained, and on what."""
    run, seeds = comparison.winner.run, len(comparison.winner.runs)
    data = run.config["data"].partition(":")[0]
    names = {each.name for each in comparison.standings} | comparison.failures.keys()
    return (
        f"Trained {comparison.size} {run.name} models on {'the table' if data == 'table' else data}"
        f" ({len(names)} risks, {seeds} {'seeds' if seeds > 1 else 'seed'})."
    )


def ranking(comparison: Comparison) -> list[list[str]]:
    """Return a header, then each candidate's goal and one other metric, the winner first."""
    goal = comparison.goal_name
    choices = {"accuracy": "accuracy"} if comparison.winner.run.predictor.classes else {}
    choices |= {MEAN: "mean loss", TAIL: "worst 10%"}
    other = next(metric for metric in choices if metric != goal)
    interval = f"vs mean [{100 * comparison.confidence:g}%]"
    rows = [["trained on", "validation", "test", interval, choices[other]]]
    for each in comparison.standings:
        versus = "baseline"
        if each.name != MEAN:
            value, low, high = change(comparison, each.name, goal, MEAN)
            versus = f"{value} [{low}, {high}]" if low and high else value
        rows.append(
            [
                each.name,
                number(comparison.sign * each.score),
                number(comparison.on_test(each.name, goal)["value"]),
                "collapsed" if each.collapsed else versus,
                number(comparison.on_test(each.name, other)["value"]),
            ]
        )
    return rows


def _wrapped(text: str) -> list[str]:
    return wrap(printable(text), _WIDTH, break_on_hyphens=False)
