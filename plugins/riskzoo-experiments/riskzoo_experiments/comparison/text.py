"""A comparison as text for a terminal."""

from dataclasses import astuple
from textwrap import wrap

from riskzoo_assessment import text_table
from riskzoo_core import printable
from riskzoo_experiments.comparison.conclusion import conclusion
from riskzoo_experiments.comparison.evaluation import Evaluation
from riskzoo_experiments.comparison.goal import MEAN, TAIL
from riskzoo_experiments.comparison.scored import ScoredModel
from riskzoo_experiments.comparison.wording import (
    change,
    goal_in_words,
    in_words,
    loss_in_words,
    number,
    trained_for,
)

_WIDTH, _NARROWEST = 80, 14


def as_text(result: Evaluation) -> str:
    """Write what was tried, the ranking and the verdict."""
    marks = {result.unlimited: "+", result.winner: "*"}
    column = [" ", *(marks.get(each, " ") for each in listed(result))]
    rows = [
        [f"{mark} {row[0]}", *row[1:]] for mark, row in zip(column, ranking(result), strict=True)
    ]
    key = ["* is the winner" + ", and + the best without the limit" * (len(marks) > 1) + "."]
    goal = f"Goal: {goal_in_words(result)}. A row's loss is its {loss_in_words(result)}."
    blocks = [
        [*_wrapped(overview(result)), *_wrapped(goal)],
        _table(rows),
        _wrapped(" ".join(key + footnotes(result))),
        *(_wrapped(" ".join(paragraph)) for paragraph in conclusion(result)),
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks)


def overview(result: Evaluation) -> str:
    """Say what was trained, and how it was validated."""
    learner = result.winner.learner
    data = learner.origin["data"].partition(":")[0]
    if "validation" in learner.data.splits:
        how = "on its validation rows"
    elif not learner.is_cross_validated:
        how = f"on {learner.held_count:,} validation rows"
    else:
        how = "by cross-validation" + " in time order" * (learner.held_rows.times is not None)
    learners = " and ".join(sorted({each.learner.name for each in result.models}))
    source = {"table": "the table", "Table": "the table", "Data": "the data"}.get(data, data)
    backbones = dict.fromkeys(each.spec for each in getattr(learner.data.encoder, "backbones", ()))
    source += f" as seen by {' and '.join(backbones)}" * bool(backbones)
    seeds = f", under {learner.seeds} seeds" * (learner.seeds > 1)
    return f"Compared {learners} models on {source}, {how}{seeds}."


def listed(result: Evaluation) -> list[ScoredModel]:
    """Return all models but those whose risk left the mean-loss model as it was."""
    return [each for each in result.all_models if not result.changed_nothing(each)]


def ranking(result: Evaluation) -> list[list[str]]:
    """Return a header, then the goal and one other metric of those ``listed``, the winner first."""
    goal, mean = result.goal, result.mean
    other, heading = (TAIL, "worst 10%") if goal.name == MEAN else (MEAN, "mean loss")
    interval = f"change [{100 * result.confidence:g}%]"
    rows = [["model", "trained for", "validation", "test", interval, heading]]
    for each in listed(result):
        versus = "baseline"
        if each is not mean:
            versus = _change_cell(result, each)
        rows.append(
            [
                each.learner.name if each.runs else each.name,
                trained_for(result, each).replace(", threshold", " (t)"),
                "dropped" if each.dropped else number(goal.measure.of(goal.counted(each.held_out))),
                number(result.on_test(each.name, goal.name)["value"]),
                "collapsed" if each.collapsed and each is not mean else versus,
                number(result.on_test(each.name, other)["value"]),
            ]
        )
    return rows


def _change_cell(result: Evaluation, model: ScoredModel) -> str:
    """Write the difference from the ordinary model, with as short an interval as can be read."""
    value, *ends = change(result, model.name, result.goal.name, result.mean.name)
    if "times" in value or not any(ends):
        return value
    low, high = (end.removesuffix("%") for end in ends)
    if not result.goal.measure.is_risk:
        low, high = (end.replace("0.", ".", 1) for end in (low, high))
    return f"{value} [{low or 'open'}, {high or 'open'}]"


def footnotes(result: Evaluation) -> list[str]:
    """Explain the table's words, and give the settings that tuning chose."""
    models, notes = result.models, []
    if (candidate := result.winner.candidate) and candidate.spec != MEAN:
        notes.append(f"The winner's risk is {candidate.spec}.")
    notes.append(
        "The validation and test columns both show the goal. Validation, within the training "
        "rows, made the choice, and the test rows only check it."
    )
    if any(each.strength < 1 for each in models):
        notes.append("A 40% blend, say, is 40% that model and 60% the ordinary one.")
    if any(each.label.startswith("recentered ") for each in models):
        notes.append("A recentered model keeps each class's total probability.")
    if any(each.has_tuned_threshold for each in models):
        notes.append("(t) has a threshold tuned for the goal, which leaves probabilities alone.")
    if same := [each for each in models if result.changed_nothing(each)]:
        count = f"{len(same)} further risk{'s' * (len(same) > 1)}"
        notes.append(f"{count} left the {same[0].learner.name} model as it was.")
    if any(each.collapsed and each is not result.mean for each in models):
        notes.append("A collapsed model predicts nearly the same for all rows, or omits classes.")
    if any(each.dropped for each in models):
        notes.append("A dropped model lost on the first fold, and was not validated further.")
    for each in dict.fromkeys(s for s in models if s is result.winner or s.label == MEAN):
        values = zip(
            ("the weight penalty l2", "the learning rate lr"),
            astuple(each.hyperparameters),
            strict=True,
        )
        if setting := ", ".join(
            f"{name}={value:g}" for name, value in values if value and not each.dropped
        ):
            notes.append(f"Tuning chose {setting} for {in_words(result, each)}.")
    return notes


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
