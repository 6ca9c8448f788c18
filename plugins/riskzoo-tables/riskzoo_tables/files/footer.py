"""Finding the totals and notes below a table."""

import logging
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_core import RiskzooError
from riskzoo_tables import columns
from riskzoo_tables.numerals import is_number, is_text

FOOT_ROWS = 12
"""The most rows that can be totals and notes."""

_SEEN_COLUMNS, _FEWEST_TERMS = 100, 5
_SUMMARY = re.compile(
    r"(?i)(((grand |sub-? ?)?totals?|sum|summe|gesamt)( ?\(.*\))?|(?P<mean>mean|average|avg)\.?):?"
)

_log = logging.getLogger(__name__)


def without_footer(frame: pd.DataFrame) -> pd.DataFrame:
    """Leave out the totals and notes, with a warning."""
    seen = frame if frame.shape[1] <= _SEEN_COLUMNS else frame.iloc[:, :_SEEN_COLUMNS]
    if frame.empty or (end := _end_of_data(seen)) == len(frame):
        return frame
    place = columns.place(frame, end)
    _log.warning("%s: this total or note and all below it are left out.", place)
    return frame.iloc[:end]


def _end_of_data(frame: pd.DataFrame) -> int:
    count, lines, start = len(frame), frame.index, max(len(frame) - FOOT_ROWS, 1)
    foot = frame.iloc[start:].to_numpy(object, na_value="")
    rows = {
        k: [str(cell).strip().removesuffix(".0") for cell in row]
        for k, row in enumerate(foot, start)
    }
    end = count
    while end > start and frame.shape[1] > 1 and _is_note(rows[end - 1]):
        end -= 1
    # A row that names someone and lacks the rest looks like a note, but nothing sets it apart.
    while end < count and lines[end] == lines[end - 1] + 1 and rows[end][0][0] not in "#`":
        if end > start and _summary_label(rows[end - 1]):
            break
        end += 1
    top = end
    while top > start and _summary_label(rows[top - 1]):
        top -= 1
    # Without a label, only the last row can be a total.
    top = max(end - 1, start) if top == end else top
    while end > top and _is_summary(rows[end - 1], frame.iloc[:end], top):
        end -= 1
    return end


def _is_note(row: Sequence[str]) -> bool:
    return (" " in row[0] or row[0] == "```") and is_text(row[0]) and not any(row[1:])


def _summary_label(row: Sequence[str]) -> re.Match[str] | None:
    words = list(filter(is_text, row))
    return _SUMMARY.fullmatch(words[0]) if len(words) == 1 else None


def _is_summary(row: Sequence[str], frame: pd.DataFrame, top: int) -> bool:
    """Tell by its figures whether the last row sums up the ``top`` rows, and refuse a doubt."""
    if (label := _summary_label(row)) is None:
        return not any(map(is_text, row)) and _is_unlabelled_total(row, frame, top)
    if (frame.iloc[:top, row.index(label[0])] == label[0]).any():
        return False
    mean = bool(label["mean"])
    # One column is enough to confirm a label.
    agreed = any(_agrees(*figure, mean) for figure in _figures(row, frame, top))
    # A full row that says Average beside whole numbers may well be a rating.
    if mean and all(row) and not re.search(r"\d[.,]\d", " ".join(row)):
        if agreed:
            _log.warning("%s: the row %r is kept as data.", columns.place(frame, -1), " ".join(row))
        return False
    if not (mean or agreed):
        raise _doubt(frame, f"says {label[0]!r} but does not add up")
    return agreed


def _is_unlabelled_total(row: Sequence[str], frame: pd.DataFrame, top: int) -> bool:
    """Every figure must be its column's sum, and some cell must be blank."""
    agreed = any(map(is_number, row)) and all(
        claimed
        and np.count_nonzero(above) >= _FEWEST_TERMS
        and abs(above.sum() - claimed) <= 1e-6 * abs(claimed)
        for _, claimed, above in _figures(row, frame, top)
    )
    if agreed and all(row):
        raise _doubt(frame, "equals the sum of")
    return agreed


def _figures(
    row: Sequence[str], frame: pd.DataFrame, top: int
) -> Iterator[tuple[str, float, NDArray[np.float64]]]:
    """Yield each number of the last row as written and as read, with the data of its column."""
    for k, cell in enumerate(row):
        if is_number(cell):
            values = columns.parse_column(frame.iloc[:, [k]], frame.columns[k]).values
            above, finite = values[:top], np.isfinite(values[:top])
            yield cell, values[-1], above if finite.all() else above[finite]


def _agrees(cell: str, claimed: float, above: NDArray[np.float64], mean: bool) -> bool:
    """A labelled figure may have been rounded, or computed before the cells above it were."""
    decimals = len(["", *re.findall(r"[.,](\d+)", cell)][-1])
    slack = max(0.5 * 10.0**-decimals, 1e-3 * abs(claimed))
    if len(above) < (3 if mean else 1):
        return False
    return bool(abs((above.mean() if mean else above.sum()) - claimed) <= slack)


def _doubt(frame: pd.DataFrame, what: str) -> RiskzooError:
    return RiskzooError(
        f"{columns.place(frame, -1)}: the row {what} the rows above. Remove it if it is a "
        "total, or move it up if it is data."
    )
