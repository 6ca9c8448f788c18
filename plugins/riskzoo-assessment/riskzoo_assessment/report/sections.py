"""The report of an assessment, from the summary to the numbers behind it."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from riskzoo_assessment.assessment import Assessment
from riskzoo_assessment.display.conclusions import tail_members
from riskzoo_assessment.display.layout import DisplayTable, tables_of
from riskzoo_assessment.display.numerals import write_share
from riskzoo_assessment.report.page import Section, write_page
from riskzoo_assessment.report.plots import MOST_GROUPS, review_figures
from riskzoo_assessment.report.predictions import confusion
from riskzoo_assessment.report.review import MOST_MODELS, Review
from riskzoo_assessment.report.summary import summarise
from riskzoo_assessment.report.worst_rows import worst_rows
from riskzoo_assessment.result import leading


def write_report(assessments: Sequence[Assessment], path: str | Path) -> None:
    """Write the page for one assessment a split. The test split leads, or else the last."""
    review = Review.of(main := leading(assessments))
    others = [
        Section(_name(each), tables=[*chain(*_tables(Review.of(each), brief=True))], folded=True)
        for each in assessments
        if each is not main
    ]
    title = "Model review" if review.model is None else f"Model review: {review.model}"
    evidence = Section(
        "The evidence",
        main.conclusions(),
        lists=[*main.gates_in_words(main.gates()), *main.segments_in_words()],
    )
    write_page(path, title, summarise(review), [*review_sections(review, evidence), *others])


def review_sections(review: Review, evidence: Section) -> Iterator[Section]:
    """Yield the plots and the worst rows, then the ``evidence`` in words, and then the tables."""
    assessment, drawn = review.assessment, review_figures(review)
    overall, grouped = _tables(review, brief=False)

    def plots(*names: str) -> list[Figure]:
        return [drawn[name] for name in names if name in drawn]

    fit, classes = plots("predicted", "calibration"), confusion(review)
    if fit or classes:
        yield Section("Predicted against actual", tables=classes, figures=fit)
    finite = all(np.isfinite(rows.losses).all() for rows in assessment.outcomes.values())
    if grouped:
        yield Section("Groups", (), [_shares(review)] if finite else [], plots("groups"))
    if finite:
        text = [*tail_members(assessment, review.model)]
        yield Section("The worst rows", text, [worst_rows(review)])
    if tails := plots("distribution", "tail", "cvar", "difference"):
        many = len(assessment.outcomes) > MOST_MODELS
        text = ["The plots show the baseline and the best of the other models."] if many else []
        yield Section("How bad it gets", text, figures=tails)
    yield evidence
    yield Section("Results in numbers", " ".join(_notes(review)), overall)
    if grouped:
        note = "Each group's own results. A small group has too few rows for an interval."
        yield Section("Every group in numbers", note, grouped, folded=True)


def _name(assessment: Assessment) -> str:
    models = f" of {assessment.baseline}" if len(assessment.outcomes) == 1 else ""
    return f"The {assessment.split or 'other'} rows{models if assessment.baseline else ''}"


def _tables(review: Review, brief: bool) -> tuple[list[DisplayTable], list[DisplayTable]]:
    """A collapsed model may win on a tail by giving up, so it is not set against the baseline."""
    assessment = review.assessment
    kept = [
        r for r in assessment.records() if "versus" not in r or r["model"] not in review.collapsed
    ]
    return tables_of(kept, {each.name: each.label for each in assessment.metrics}, brief)


def _notes(review: Review) -> Iterator[str]:
    assessment = review.assessment
    if review.outcomes.higher_is_better:
        yield "These are scores, so higher is better."
    else:
        yield "Risks are in the units of the loss here, and lower is better."
    if higher := [metric.name for metric in assessment.metrics if metric.higher_is_better]:
        yield f"For {', '.join(higher)}, higher is better."
    yield from (
        f"For {m.name}, {m.ideal:g} is best." for m in assessment.metrics if m.ideal is not None
    )
    if assessment.confidence:
        yield (
            f"Brackets hold {100 * assessment.confidence:g}% intervals for the value on new rows "
            "from the same source."
        )
    if len(assessment.outcomes) > 1 and assessment.confidence:
        yield (
            "Differences compare the models row by row, so one can be clear although the models' "
            "own intervals overlap."
        )
    if collapsed := [str(name) for name in review.collapsed if name != assessment.baseline]:
        yield f"No difference is given for a model that has collapsed: {', '.join(collapsed)}."


def _shares(review: Review) -> DisplayTable:
    assessment = review.assessment
    largest = assessment.group_shares(model=review.model).head(MOST_GROUPS)
    tail = f"of the worst {100 * assessment.tail.tail_fraction:g}%"
    rows = [
        [group, write_share(usual), write_share(held)]
        for group, usual, held in largest[["share_of_rows", "share_of_risk"]].itertuples()
    ]
    header = [", ".join(review.outcomes.groups), "of all rows", tail]
    return DisplayTable(
        header, rows, f"Each group's share of the rows that {review.name} does worst on"
    )
