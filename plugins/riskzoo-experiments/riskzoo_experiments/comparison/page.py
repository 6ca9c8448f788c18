"""The sections that a comparison adds to the report of its test rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from riskzoo_assessment import DisplayCell, DisplayTable, Section, write_report
from riskzoo_core import is_matrix
from riskzoo_experiments.comparison.findings import Findings
from riskzoo_experiments.comparison.goal import MEAN, TAIL
from riskzoo_experiments.comparison.text import extent, footnotes, ranking
from riskzoo_experiments.comparison.verdict import verdict
from riskzoo_experiments.comparison.wording import goal_in_words, number
from riskzoo_experiments.report import model_plots
from riskzoo_training import Run

_MOST_PLOTTED = 16
_SETTLED = 0.01


def write_page(findings: Findings, path: Path) -> None:
    """Write the verdict, the comparison's own sections, and then the usual assessment."""
    write_report(
        [findings.assessment],
        path,
        "Which risk suits this data?",
        [" ".join(paragraph) for paragraph in verdict(findings)],
        list(_sections(findings)),
    )


def steps_to_converge(run: Run) -> int:
    """Count the steps until the objective stays within 1% of its range from its last value."""
    history, steps = np.array(run.training.get("history", [])), run.training.get("steps", 0)
    if not len(history):
        return int(steps)
    away = np.flatnonzero(np.abs(history - history[-1]) > _SETTLED * np.ptp(history))
    return int((away.max(initial=0) + 1) * steps // len(history))


def _sections(findings: Findings) -> Iterator[Section]:
    yield _ranking(findings)
    shown = findings.standings[:_MOST_PLOTTED]
    pairs = {s.name: [findings.on_test(s.name, m)["value"] for m in (MEAN, TAIL)] for s in shown}
    points = {name: (x, y) for name, (x, y) in pairs.items() if None not in (x, y)}
    steps = {s.name: count for s in shown if (count := steps_to_converge(s.run))}
    trade = "Test rows. No candidate is better on both counts than those on the line."
    settled = (
        "Steps until the training objective has settled to 1% of its range. A risk that discounts "
        "hard rows spends its first steps moving from the mean."
    )
    figures = [model_plots.trade(points, "worst 10% of losses", trade)] if points else []
    figures += [model_plots.bars(steps, "steps", settled)] if steps else []
    yield Section("The trade between mean and tail, and steps to convergence", figures=figures)
    yield _matrix(findings)
    data = findings.winner.family.data
    rows = data.splits["train"]
    planar = all(each.family.features == 2 for each in shown) and is_matrix(rows.inputs)
    if data.classes and planar and rows.base is None and not rows.inputs.isnan().any():  # type: ignore[attr-defined]
        caption = "Training rows over each model's predicted class; paler means less sure."
        figure = model_plots.boundaries({each.name: each.run for each in shown}, rows, caption)
        yield Section("Decision boundaries", figures=[figure])


def _ranking(findings: Findings) -> Section:
    header, *rows = ranking(findings)
    text = [
        f"{extent(findings)} Goal: {goal_in_words(findings)}.",
        " ".join(["The winner comes first, chosen on held-out rows alone.", *footnotes(findings)]),
        *(f"Could not fit {name}. {why[0]}" for name, why in findings.failures.items()),
    ]
    return Section("The candidates", text, [DisplayTable(header, rows)])


def _matrix(findings: Findings) -> Section:
    matrix = findings.matrix
    risks = list(matrix[findings.mean.name])
    best = {risk: min(values[risk] for values in matrix.values()) for risk in risks}

    def cell(value: float, risk: str) -> DisplayCell:
        lowest = math.isfinite(value) and number(value) == number(best[risk])
        return DisplayCell(number(value), mark="best" if lowest else "")

    rows = [[name, *(cell(values[r], r) for r in risks)] for name, values in matrix.items()]
    # A space lets a long spec wrap, which keeps the columns narrow.
    header = ["trained on", *(risk.replace(":", ": ") for risk in risks)]
    return Section(
        "Training objective against evaluation risk",
        "Each row is a model, and each column a risk of its test losses. Lower is better.",
        [DisplayTable(header, rows)],  # type: ignore[arg-type]
    )
