"""Finding the table among the cells of a sheet: below titles, and above totals and notes."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from riskzoo_core.errors import RiskzooError
from riskzoo_core.tables import numerals
from riskzoo_core.tables.numerals import MISSING_NUMBERS

HEAD_ROWS = 60
"""The header must lie among this many rows."""

_HEAD_COLUMNS = 100
_FOOT_ROWS = 12
_NUMBER = re.compile(r"[-+\u2212(]?[$€£¥₹]? ?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?\s?[%€)]?|[-+]?inf")
_TOTAL = re.compile(r"((grand |sub-? ?)?totals?|sum|summe|gesamt)( ?\(.*\))?:?", re.IGNORECASE)
_AVERAGE = re.compile(r"(mean|average|avg)\.?:?", re.IGNORECASE)

Row = Sequence[str]


def is_number(cell: str) -> bool:
    """Tell roughly whether a cell is a number in anyone's notation."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def find_header(head: Sequence[Row]) -> tuple[int | None, int]:
    """Return the position of the header, if there is one, and of the first row below it."""
    rows = [[cell.strip() for cell in row[:_HEAD_COLUMNS]] for row in head]
    # A table saved with its index has no name in its first cell.
    sizes = [sum(map(bool, row)) + (len(row) > 1 and not row[0] and bool(row[1])) for row in rows]
    filled = [position for position, size in enumerate(sizes) if size]
    if not filled:
        return None, 0
    lower = filled[len(filled) // 2 :]
    usual = sorted(sizes[position] for position in lower)[len(lower) // 2]
    votes: Counter[int] = Counter()
    for position in lower:
        for column, cell in enumerate(rows[position]):
            votes[column] += is_number(cell) - _is_text(cell)

    header = None
    for position in filled:
        row = rows[position]
        found = [cell for cell in row if is_number(cell)]
        if 2 * sizes[position] <= usual and not found:
            continue
        if found and not any(votes[k] > 0 and _is_text(cell) for k, cell in enumerate(row)):
            if header is None and not _counts_up(found):
                if 2 * sizes[position] <= usual:
                    continue
                return None, position
            header = position if header is None else header
            break
        if header is None:
            header = position
        elif not found and max(votes.values()) > 0:
            set_apart = not sizes[position - 1] or rows[header][0].startswith("#")
            if sizes[position] + set_apart > sizes[header]:
                header = position
    header = filled[0] if header is None else header
    return header, header + 1


def _is_text(cell: str) -> bool:
    return cell not in MISSING_NUMBERS and not is_number(cell)


def _counts_up(cells: Sequence[str]) -> bool:
    """Columns may be named 0, 1, 2 or after years."""
    values = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 9]
    return len(values) == len(cells) > 1 and all(b == a + 1 for a, b in pairwise(values))


def numbered(count: int) -> list[str]:
    """Name the columns of a table that has no header."""
    return [f"column_{number}" for number in range(1, count + 1)]


def build_frame(
    header: Row | None, cells: list[pa.Array], lines: NDArray[Any], attrs: dict[str, Any]
) -> pd.DataFrame:
    """Make a frame of the columns of text below a header, converting those that are numbers."""
    given = numbered(len(cells)) if header is None else [" ".join(name.split()) for name in header]
    given += [""] * (len(cells) - len(given))
    kept = [
        k
        for k, column in enumerate(cells)
        if (header is not None and given[k]) or numerals.trimmed(column).null_count < len(column)
    ]
    names = [given[k] or f"Unnamed: {k}" for k in kept]
    cells = [cells[k] for k in kept]
    # In a single column, an empty row is a missing value.
    if len(cells) > 1 and (empty := _empty_rows(cells)).any():
        cells, lines = [column.filter(pa.array(~empty)) for column in cells], lines[~empty]
    end = _end_of_data(cells, lines, attrs) if cells else 0
    converted = {}
    for position, column in enumerate(cells):
        values = numerals.as_numbers(column[:end], attrs["decimal"])
        converted[position] = _text(column[:end]) if values is None else values
    frame = pd.DataFrame(converted, copy=False)
    frame.columns, frame.index, frame.attrs = names, lines[:end], attrs
    return frame


def _text(cells: pa.Array) -> Any:
    return pd.arrays.ArrowStringArray(numerals.trimmed(cells).cast(pa.large_string()))


def _empty_rows(cells: list[pa.Array]) -> NDArray[np.bool_]:
    empty = np.ones(len(cells[0]), bool)
    for column in cells:
        rows = np.flatnonzero(empty)
        if not len(rows):
            break
        part = column if len(rows) == len(column) else column.take(rows)
        empty[rows] = numerals.trimmed(part).is_null().to_numpy(zero_copy_only=False)
    return empty


def _end_of_data(cells: list[pa.Array], lines: NDArray[Any], attrs: dict[str, Any]) -> int:
    """Count the rows above the notes and totals that may end a sheet."""
    cells = cells[:_HEAD_COLUMNS]
    count = len(lines)
    start = max(count - _FOOT_ROWS, 1)
    foot = zip(*(column[start:].to_pylist() for column in cells), strict=True)
    rows = dict(enumerate(([(cell or "").strip() for cell in row] for row in foot), start))
    end = count
    while end > start and len(cells) > 1 and _is_note(rows[end - 1]):
        end -= 1
    # A row that names someone and lacks the rest looks like a note, but nothing sets it apart.
    while end < count and lines[end] == lines[end - 1] + 1 and not rows[end][0].startswith("#"):
        if end > start and summary_label(rows[end - 1]):
            break
        end += 1
    top = end
    while top > start and summary_label(rows[top - 1]):
        top -= 1
    while end > start and (end > top or end == top == count):
        if not _is_summary(
            rows[end - 1], [c[: min(top, end - 1)] for c in cells], lines[end - 1], attrs
        ):
            break
        end -= 1
    return end


def _is_note(row: Row) -> bool:
    return " " in row[0] and _is_text(row[0]) and not any(row[1:])


def summary_label(row: Row) -> str | None:
    words = [cell for cell in row if _is_text(cell)]
    alone = len(words) == 1 and (_TOTAL.fullmatch(words[0]) or _AVERAGE.fullmatch(words[0]))
    return words[0] if alone else None


def _is_summary(row: Row, above: list[pa.Array], line: int, attrs: dict[str, Any]) -> bool:
    """Tell a row of totals by its figures, and refuse one that could as well be data."""
    label = summary_label(row)
    if label is None and any(map(_is_text, row)):
        return False
    if label and pc.any(pc.equal(numerals.trimmed(above[row.index(label)]), label)).as_py():
        return False
    agreed = False
    for cell, column in zip(row, above, strict=True):
        if is_number(cell):
            agreed = _sums_up(cell, column, label, attrs["decimal"])
            if agreed == (label is not None):
                break
    if agreed and (label or not all(row)):
        return True
    if agreed or (label and _TOTAL.fullmatch(label)):
        doubt = "equals the sum of" if agreed else f"says {label!r} but does not add up"
        raise RiskzooError(
            f"{attrs['source']}, {attrs['unit']} {line}: the last row {doubt} the rows above. "
            "Remove it if it is a total, or move it up if it is data."
        )
    return False


def _sums_up(cell: str, above: pa.Array, label: str | None, mark: str | None) -> bool:
    if label is None:
        # Most last rows are dismissed by a glance at the column: no sum lies inside its range.
        sample = numerals.parse(pa.array([cell, *above[:200].to_pylist()]), mark).values
        if (sample[1:] >= sample[0]).any() and not (sample < 0).any():
            return False
    cells = pa.chunked_array([pa.array([cell], above.type), *getattr(above, "chunks", [above])])
    values = numerals.as_numbers(cells, mark)
    values = numerals.parse(cells, mark).values if values is None else values.astype(float)
    claimed, rest = values[0], values[1:][np.isfinite(values[1:])]
    if label is None:
        return np.count_nonzero(rest) >= 5 and bool(abs(rest.sum() - claimed) < 1e-6 * abs(claimed))
    # The figure may have been rounded, or computed before the cells above it were.
    decimals = len(["", *re.findall(r"[.,](\d+)", cell)][-1])
    slack = max(0.5 * 10.0**-decimals, 1e-3 * abs(claimed))
    if _AVERAGE.fullmatch(label):
        return len(rest) > 2 and bool(abs(rest.mean() - claimed) <= slack)
    return len(rest) > 0 and bool(abs(rest.sum() - claimed) <= slack)
