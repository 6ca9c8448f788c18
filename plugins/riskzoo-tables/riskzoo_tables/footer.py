"""Finding where the data of a sheet ends and its totals and notes begin."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from riskzoo_core import RiskzooError
from riskzoo_tables import numerals
from riskzoo_tables.columns import label_of
from riskzoo_tables.header import Row, is_number, is_text

_FOOT_ROWS = 12
_FOOT_COLUMNS = 100
_TOTAL = re.compile(r"((grand |sub-? ?)?totals?|sum|summe|gesamt)( ?\(.*\))?:?", re.IGNORECASE)
_AVERAGE = re.compile(r"(mean|average|avg)\.?:?", re.IGNORECASE)


def end_of_data(cells: list[pa.Array], lines: NDArray[Any], attrs: dict[str, Any]) -> int:
    """Count the rows above the notes and totals, given columns of text or of floats."""
    cells, count = cells[:_FOOT_COLUMNS], len(lines)
    start = max(count - _FOOT_ROWS, 1)
    foot = zip(*(column[start:].to_pylist() for column in cells), strict=True)
    rows = {k: [_written(cell) for cell in row] for k, row in enumerate(foot, start)}
    end = count
    while end > start and len(cells) > 1 and is_note(rows[end - 1]):
        end -= 1
    # A row that names someone and lacks the rest looks like a note, but nothing sets it apart.
    while end < count and lines[end] == lines[end - 1] + 1 and not rows[end][0].startswith("#"):
        if end > start and summary_label(rows[end - 1]):
            break
        end += 1
    top = end
    while top > start and summary_label(rows[top - 1]):
        top -= 1
    # Without a label, only the last row can be a total.
    top = max(end - 1, start) if top == end else top
    while end > top and _is_summary(rows[end - 1], cells, top, end - 1, lines[end - 1], attrs):
        end -= 1
    return end


def is_note(row: Row) -> bool:
    """Tell whether a row is a few words and nothing else."""
    return " " in row[0] and is_text(row[0]) and not any(row[1:])


def summary_label(row: Row) -> str | None:
    """Return the only text of a row, if it is a word such as Total or Mean."""
    words = [cell for cell in row if is_text(cell)]
    alone = len(words) == 1 and (_TOTAL.fullmatch(words[0]) or _AVERAGE.fullmatch(words[0]))
    return words[0] if alone else None


def _written(cell: str | float | None) -> str:
    return label_of(cell) if isinstance(cell, float) else (cell or "").strip()


def _is_summary(
    row: Row, cells: list[pa.Array], top: int, position: int, line: int, attrs: dict[str, Any]
) -> bool:
    """Tell a summary of the ``top`` rows by its figures, and refuse one that may be data."""
    label = summary_label(row)
    if label is None and any(map(is_text, row)):
        return False
    if label and numerals.trimmed(cells[row.index(label)][:top]).index(label).as_py() >= 0:
        return False
    agreed = False
    for cell, column in zip(row, cells, strict=True):
        if is_number(cell):
            values = _values(column, attrs["decimal"])
            agreed = _sums_up(cell, values[position], values[:top], label)
            # One column confirms a label. Without a label, every column must agree.
            if agreed == (label is not None):
                break
    if agreed and (label or not all(row)):
        return True
    if agreed or (label and _TOTAL.fullmatch(label)):
        doubt = "equals the sum of" if agreed else f"says {label!r} but does not add up"
        raise RiskzooError(
            f"{attrs['source']}, {attrs['unit']} {line}: the row {doubt} the rows above. "
            "Remove it if it is a total, or move it up if it is data."
        )
    return False


def _values(column: pa.Array, mark: str | None) -> NDArray[np.float64]:
    converted = numerals.converted(column, mark)
    if pa.types.is_string(converted.type):
        return numerals.parse(column, mark).values
    return np.asarray(converted.to_numpy(zero_copy_only=False), np.float64)


def _sums_up(cell: str, claimed: float, above: NDArray[np.float64], label: str | None) -> bool:
    above = above[np.isfinite(above)]
    if label is None:
        return bool(abs(above.sum() - claimed) < 1e-6 * abs(claimed) and (above != 0).sum() >= 5)
    # The figure may have been rounded, or computed before the cells above it were.
    decimals = len(["", *re.findall(r"[.,](\d+)", cell)][-1])
    slack = max(0.5 * 10.0**-decimals, 1e-3 * abs(claimed))
    if _AVERAGE.fullmatch(label):
        return len(above) > 2 and bool(abs(above.mean() - claimed) <= slack)
    return len(above) > 0 and bool(abs(above.sum() - claimed) <= slack)
