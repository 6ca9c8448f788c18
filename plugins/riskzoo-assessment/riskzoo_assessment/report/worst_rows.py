"""The rows that a model does worst on, with their features."""

from typing import Any

import numpy as np
import pandas as pd

from riskzoo_assessment.display.layout import DisplayTable
from riskzoo_assessment.display.units import write_rounded
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.report.canvas import shortened
from riskzoo_assessment.report.review import Review
from riskzoo_assessment.statistics.metrics import classes_of, places_in

_ROWS = 10
_MOST_FEATURES = 20
_LONGEST_VALUE = 80


def worst_rows(review: Review) -> DisplayTable:
    """Tabulate the rows that add most to the tail."""
    places = review.assessment.worst_rows(model=review.model, count=_ROWS).index.to_numpy()
    rows, units = review.outcomes.take(places), review.units()
    columns = {"row, from 0": list(map(str, places))}
    if rows.ids is not None:
        columns = {"id": [shortened(each, _LONGEST_VALUE) for each in rows.ids]}
    if rows.targets is not None and rows.predictions is not None:
        columns["actual"], columns["predicted"] = (
            [_target(each, rows) for each in column] for column in (rows.targets, rows.predictions)
        )
    if rows.probabilities is not None and rows.targets is not None:
        actual = places_in(rows.targets, classes_of(rows))
        chances = rows.probabilities[np.arange(len(places)), actual]
        columns["chance given to the actual"] = [
            f"{100 * chance:.2g}%" if chance < 0.1 else f"{chance:.0%}" for chance in chances
        ]
    if units:
        columns["error"] = [units.write([loss])[0] for loss in rows.losses]
    elif rows.probabilities is None and not rows.counts_errors:
        noun = "score" if rows.higher_is_better else "loss"
        columns[noun] = [write_rounded([rows.sign * loss + 0.0])[0] for loss in rows.losses]
    if rows.groups or rows.features is not None:
        columns["features"] = _features(rows)
    return DisplayTable(list(columns), list(zip(*columns.values(), strict=True)))


def _target(value: Any, rows: Outcomes) -> str:
    sign = rows.about.unit
    if rows.correct is not None:
        return shortened(value, _LONGEST_VALUE)
    if sign == "%":
        return f"{write_rounded([100 * value])[0]}%"
    size = abs(float(value))
    whole = size < 1e15 and (size >= 1000 or size.is_integer())
    return "-" * bool(value < 0) + sign + (f"{size:,.0f}" if whole else f"{size:.4g}")


def _features(rows: Outcomes) -> list[str]:
    """Put all of a row's features into one cell, which can wrap."""
    columns: dict[Any, Any] = dict(rows.groups)
    if rows.features is not None:
        columns |= {name: cells.tolist() for name, cells in rows.features.items()}
    shown = list(columns.items())[:_MOST_FEATURES]
    more = [f"and {len(columns) - len(shown):,} more"] * (len(columns) > len(shown))
    return [
        "; ".join([*(f"{name}:\u00a0{_cell(cells[row])}" for name, cells in shown), *more])
        for row in range(len(rows.losses))
    ]


def _cell(value: Any) -> str:
    if pd.isna(value) is True:
        return "blank"
    text = f"{value:.7g}" if isinstance(value, float | np.floating) and value % 1 else str(value)
    return shortened(text.removesuffix(".0" * isinstance(value, float)), _LONGEST_VALUE)
