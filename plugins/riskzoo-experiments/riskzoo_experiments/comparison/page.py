"""The report of a comparison: the winner's review, the other candidates, and their training."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from riskzoo_assessment import (
    Assessment,
    DisplayCell,
    DisplayTable,
    Outcomes,
    Review,
    Section,
    all_pass,
    as_measure,
    assess,
    review_sections,
    summarise,
    verdict_of,
)
from riskzoo_assessment import write_page as write_sections
from riskzoo_core import is_matrix
from riskzoo_experiments import plots
from riskzoo_experiments.comparison.conclusion import conclusion
from riskzoo_experiments.comparison.evaluation import Evaluation
from riskzoo_experiments.comparison.goal import MEAN, TAIL, built_in
from riskzoo_experiments.comparison.scored import ScoredModel
from riskzoo_experiments.comparison.text import footnotes, listed, overview, ranking
from riskzoo_experiments.comparison.wording import goal_in_words, in_words, number, title
from riskzoo_training import Run

_MOST_PLOTTED = 12
_SETTLED = 0.01
_FAR_BEHIND = 0.5
_WINNER = "the winner"


def write_page(result: Evaluation, release: Assessment, path: Path) -> None:
    """Write the page. ``release`` has the winner's gates and segments."""
    rows = release.of(_WINNER).described(collapsed=result.winner.collapsed)
    release = replace(release, outcomes={**release.outcomes, _WINNER: rows})
    review, names = _review(result, rows), _names(result)
    headline, *further = (" ".join(paragraph) for paragraph in conclusion(result))
    winner = in_words(result, result.winner)
    sentences = [headline] + [f"The winner is {winner}."] * (winner not in headline)
    if not all_pass(release.gates()):
        sentences[0] = f"Requirements aside, {headline[0].lower()}{headline[1:]}"
    if (goal := result.goal).leaves_out_rows:
        (value,) = review.write(
            goal.measure, result.on_test(result.winner.name, goal.name)["value"]
        )
        sentences.append(
            f"Among groups large enough to count, {review.phrase(goal.measure)} is {value}."
        )
    target = review.outcomes.about.target
    lists = [*release.gates_in_words(release.gates()), *release.segments_in_words()]
    evidence = Section("The evidence", [headline, *further], lists=lists)
    write_sections(
        path,
        "Model comparison" + f" for {target}" * bool(target),
        summarise(review, sentences, Review(release, _WINNER)),
        [
            _candidates(result, review, names),
            *review_sections(review, evidence),
            _training(result, names),
        ],
    )


def steps_to_converge(run: Run) -> int:
    """Count the steps until the objective stays within 1% of its range from its last value."""
    history, steps = np.array(run.training.get("history", [])), run.training.get("steps", 0)
    if not len(history):
        return int(steps)
    away = np.flatnonzero(np.abs(history - history[-1]) > _SETTLED * np.ptp(history))
    return int((away.max(initial=0) + 1) * steps // len(history))


def _review(result: Evaluation, rows: Outcomes) -> Review:
    """Set the winner beside the user's existing model and ordinary training, or else a constant."""
    winner, goal = result.winner, result.goal.name
    rivals = {"your model": result.existing, "the ordinary model": result.mean}
    models = {name: s.test_outcomes() for name, s in rivals.items() if s and s is not winner}
    constant = next(each for each in result.references if each.name == "constant")
    models = models or {"a constant guess": constant.test_outcomes()}
    models[_WINNER] = rows
    # A classifier that hedges wins on the tail of its losses, which would only confuse.
    left_out = TAIL if winner.predictor.classes and goal != TAIL else None
    metrics = [getattr(m, "risk", m.name) for m in result.assessment.metrics if m.name != left_out]
    return Review(assess(models, metrics, None, result.confidence, split="test"), _WINNER, goal)


def _names(result: Evaluation) -> dict[ScoredModel, str]:
    """Name each model, with its role. Where two titles are the same, specs are added."""
    titles = {each: title(result, each) for each in result.all_models}
    names = {}
    for each, name in titles.items():
        roles = {
            each.name: [*titles.values()].count(name) > 1,
            "winner": each is result.winner,
            "ordinary": each is result.mean,
            "best without the limit": each is result.unlimited is not result.winner,
            "collapsed": each.collapsed,
        }
        held = ", ".join(role for role, holds in roles.items() if holds)
        names[each] = f"{name} ({held})" if held else name
    return names


def _candidates(result: Evaluation, review: Review, names: dict[ScoredModel, str]) -> Section:
    goal, shown = result.goal, listed(result)
    keys = {goal.name: goal.measure} | {x: as_measure(built_in(x)) for x in (TAIL, MEAN)}
    labels = {each: names[each] for each in shown}
    columns: list[list[str | DisplayCell]] = [[labels[each] for each in shown]]
    for key, measure in keys.items():
        values = review.write(measure, *(result.on_test(s.name, key)["value"] for s in shown))
        marks = [_mark(result, each, key) for each in shown]
        columns.append([DisplayCell(x, mark=mark) for x, mark in zip(values, marks, strict=True)])
    header = ["model: trained for", *(review.phrase(m).removeprefix("the ") for m in keys.values())]
    text = [
        f"{overview(result)} The goal was to {goal_in_words(result)}. The winner was chosen "
        "before the test rows were seen. A badge marks a clear difference from ordinary training "
        "on those rows, and a collapsed model earns none.",
        *(f"Could not fit {name}. {why[0]}" for name, why in result.failures.items()),
    ]
    table = DisplayTable(header, list(zip(*columns, strict=True)))
    return Section("The candidates", text, [table], _tradeoff(result, review, labels))


def _mark(result: Evaluation, model: ScoredModel, metric: str) -> str:
    if model is result.mean:
        return ""
    mark = verdict_of(result.on_test(model.name, metric, result.mean.name))
    gave_up = model.collapsed or model.name == "constant"
    return "" if gave_up and mark == "better" else mark


def _tradeoff(result: Evaluation, review: Review, labels: dict[ScoredModel, str]) -> list[Figure]:
    """Plot the contenders. A model that is far worse on both counts would squeeze them together."""
    points, units = {}, review.units()
    for each in labels:
        pair = [result.on_test(each.name, key)["value"] for key in (MEAN, TAIL)]
        if None not in pair:
            points[each] = np.array(pair)
    if result.winner not in points:
        return []
    kept = [result.winner, result.mean, result.existing]
    limit = points[result.winner] + _FAR_BEHIND * np.abs(points[result.winner])
    near = [s for s, point in points.items() if s in kept or not (point > limit).all()]
    near = sorted(near, key=lambda each: each not in kept)[:_MOST_PLOTTED]
    shown = {labels[s]: tuple(units.errors(points[s]) if units else points[s]) for s in near}
    words = [review.phrase(as_measure(built_in(key))).removeprefix("the ") for key in (MEAN, TAIL)]
    caption = (
        "The trade between mean and tail. Lower and further left is better, and no model beats "
        "those on the line on both counts."
    )
    caption += " Models that are far behind are only in the table." * (len(near) < len(labels))
    return [plots.tradeoff(shown, words, caption, units.sign if units else "", starred=True)]


def _training(result: Evaluation, names: dict[ScoredModel, str]) -> Section:
    shown, figures = result.models[:_MOST_PLOTTED], []
    steps = {names[s]: count for s in shown if (count := steps_to_converge(s.run))}
    if names[result.winner] in steps:
        caption = (
            "Steps until the training objective has settled to 1% of its range. A risk that "
            "discounts hard rows spends its first steps moving from the mean."
        )
        figures.append(plots.bars(steps, "steps", caption))
    data = result.winner.learner.data
    rows = data.splits["train"]
    planar = all(each.learner.feature_count == 2 for each in shown) and is_matrix(rows.inputs)
    if data.classes and planar and rows.base is None and not rows.inputs.isnan().any():  # type: ignore[attr-defined]
        caption = "Decision boundaries over the training rows; paler means less sure."
        figures.append(plots.boundaries({names[s]: s.run for s in shown}, rows, caption))
    header, *ranks = ranking(result)
    tables = [DisplayTable(header, ranks, "The ranking by the goal"), _matrix(result, names)]
    return Section("Training diagnostics", " ".join(footnotes(result)), tables, figures, True)


def _matrix(result: Evaluation, names: dict[ScoredModel, str]) -> DisplayTable:
    matrix = {each: result.matrix[each.name] for each in result.models}
    risks = list(matrix[result.mean])
    best = {risk: min(values[risk] for values in matrix.values()) for risk in risks}

    def cell(each: ScoredModel, risk: str) -> DisplayCell:
        value = matrix[each][risk]
        lowest = math.isfinite(value) and number(value) == number(best[risk])
        return DisplayCell(number(value), mark="lowest" if lowest else "")

    rows: list[list[str | DisplayCell]] = [
        [names[each], *(cell(each, risk) for risk in risks)] for each in matrix
    ]
    # A space lets a long spec wrap, which keeps the columns narrow.
    header = ["model: trained for", *(risk.replace(":", ": ") for risk in risks)]
    return DisplayTable(header, rows, "Training objective against evaluation risk, on test rows")
