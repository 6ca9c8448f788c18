"""The report of an assessment: conclusions, tables, plots, groups and the worst rows."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from riskzoo_assessment.assessing import Assessment
from riskzoo_assessment.display.conclusions import focus, tail_members
from riskzoo_assessment.display.layout import DisplayTable
from riskzoo_assessment.display.numerals import write_number, write_share
from riskzoo_assessment.report.page import Section, write_page
from riskzoo_assessment.report.plots import MOST_GROUPS, MOST_MODELS, figures, shown_models
from riskzoo_assessment.result import leading
from riskzoo_core import numbered

_WORST_ROWS = 15


def write_report(
    assessments: Sequence[Assessment],
    path: str | Path,
    title: str | None = None,
    conclusions: Sequence[str] | None = None,
    sections: Sequence[Section] = (),
) -> None:
    """Write the page for one assessment a split. The test split leads, or else the last.

    Args:
        conclusions: Replace the assessment's own.
        sections: Follow the conclusions.
    """
    main = leading(assessments)
    others = [
        Section(_name(each), tables=[*chain(*each.tables())], folded=True)
        for each in assessments
        if each is not main
    ]
    names = [name for name in main.outcomes if name is not None]
    subject = " and ".join(names) if len(names) < 3 else f"{len(names)} models"
    write_page(
        path,
        title or (f"Risk report: {subject}" if names else "Risk report"),
        main.conclusions() if conclusions is None else conclusions,
        [*sections, *_sections(main), *others],
        _extent(main),
    )


def _name(assessment: Assessment) -> str:
    models = f" of {assessment.baseline}" if len(assessment.outcomes) == 1 else ""
    return f"The {assessment.split or 'other'} rows{models if assessment.baseline else ''}"


def _extent(assessment: Assessment) -> str:
    outcomes = assessment.of()
    text = " ".join(filter(None, [f"{len(outcomes.losses):,}", assessment.split, "rows"]))
    if outcomes.clusters is not None:
        text += f" in {numbered(outcomes.clusters).max() + 1:,} clusters"
    if outcomes.groups:
        text += f", grouped by {' and '.join(outcomes.groups)}"
    if assessment.split == "train":
        text += ". A model flatters itself on the rows that it was trained on"
    return f"{text}."


def _sections(assessment: Assessment) -> Iterator[Section]:
    (overall, grouped), drawn = assessment.tables(brief=False), figures(assessment)
    several = len(assessment.outcomes) > 1
    notes = ["A loss says how wrong the model is on one row, so lower is better."]
    if assessment.of().higher_is_better:
        notes = ["These are scores, so higher is better."]
    if higher := [metric.name for metric in assessment.metrics if metric.higher_is_better]:
        notes.append(f"For {', '.join(higher)}, higher is better.")
    notes += [
        f"For {m.name}, {m.ideal:g} is best." for m in assessment.metrics if m.ideal is not None
    ]
    if assessment.confidence:
        notes.append(
            f"Brackets hold {100 * assessment.confidence:g}% intervals for the value on new rows "
            "from the same source."
        )
    if several and assessment.confidence:
        notes.append(
            "Differences compare the models row by row, so one can be clear although the models' "
            "own intervals overlap."
        )
    yield Section("Results", " ".join(notes), overall)
    plots = [
        drawn[name] for name in ("distribution", "tail", "cvar", "difference") if name in drawn
    ]
    if plots:
        many = len(assessment.outcomes) > MOST_MODELS
        text = ["The plots show the baseline and the best of the other models."] if many else []
        yield Section("The tail", text, figures=plots)
    if all(np.isfinite(rows.losses).all() for rows in assessment.outcomes.values()):
        yield _members(assessment)
    if grouped:
        text = ["Each group's own results. A small group has too few rows for an interval."]
        yield Section("Groups", text, [] if several else grouped, [drawn["groups"]])
        if several:
            yield Section("Every group in numbers", tables=grouped, folded=True)


def _members(assessment: Assessment) -> Section:
    best, tail, tables = focus(assessment), assessment.tail, []
    several = len(assessment.outcomes) > 1
    words = f"worst {100 * tail.tail_fraction:g}%"
    if assessment.of().groups:
        models = shown_models(assessment)
        shares = {model: assessment.group_shares(model=model) for model in models}
        largest = shares[best].head(MOST_GROUPS)
        header = [", ".join(assessment.of().groups), "of all rows"]
        header += [f"of the {words}" + (f" of {model}" if several else "") for model in models]
        rows = [
            [
                group,
                *map(write_share, [usual, *(s["share_of_risk"][group] for s in shares.values())]),
            ]
            for group, usual in largest["share_of_rows"].items()
        ]
        tables.append(DisplayTable(header, rows, "Each group's share"))
    worst = assessment.worst_rows(model=best, count=_WORST_ROWS).drop(columns="weight")
    if "id" not in worst:
        worst.insert(0, "row, from 0", worst.index, allow_duplicates=True)
    cells = [
        [write_number(x) if isinstance(x, float) else str(x) for x in row]
        for row in worst.itertuples(index=False)
    ]
    title = f"The worst rows of {best}" if several else "The worst rows"
    return Section(
        "Who is in the tail",
        [*tail_members(assessment)],
        [*tables, DisplayTable(list(worst), cells, title)],
    )
