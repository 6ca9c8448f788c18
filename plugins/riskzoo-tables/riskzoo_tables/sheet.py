"""Finding the table on a sheet, between its titles and its totals and notes."""

import logging
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from riskzoo_core import RiskzooError
from riskzoo_tables import columns
from riskzoo_tables.numerals import MISSING_NUMBERS

HEAD_ROWS, FOOT_ROWS = 60, 12
MAX_COLUMNS, MAX_CELLS = 100_000, 10**9

_SEEN_COLUMNS, _FIRST_YEAR = 100, 1900
_COMMENTS = ("#", "sep=")
_NUMBER = re.compile(r"[-+\u2212(]?[$€£¥₹]? ?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?\s?[%€)]?|[-+]?inf")
_SUMMARY = re.compile(
    r"(?i)(((grand |sub-? ?)?totals?|sum|summe|gesamt)( ?\(.*\))?|(?P<mean>mean|average|avg)\.?):?"
)

Row = Sequence[str]

_log = logging.getLogger(__name__)


def require_size(rows: int, width: int, source: str, limit: int = MAX_CELLS) -> None:
    """Refuse a table that is past the limits, before it is built."""
    if width > MAX_COLUMNS:
        raise RiskzooError(f"{source} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
    if rows * width > limit:
        raise RiskzooError(f"{source} has over {limit:,} cells, the limit for its format.")


def count_lines(content: bytes) -> int:
    """Count the lines of a text, several times as fast as ``bytes.count`` does."""
    pieces = np.array_split(np.frombuffer(content, np.uint8), len(content) // 2**18 + 1)
    ends = sum(int(np.count_nonzero(piece == ord("\n"))) for piece in pieces)
    return (ends or content.count(b"\r")) + (not content.endswith((b"\n", b"\r")))


def numbered(count: int) -> list[str]:
    """Name the columns of a table that has no header."""
    return [f"column_{number}" for number in range(1, count + 1)]


def is_number(cell: str) -> bool:
    """Tell roughly whether a cell is a number in anyone's notation."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def _is_text(cell: str) -> bool:
    return cell not in MISSING_NUMBERS and not is_number(cell)


def find_header(head: Sequence[Row], source: str) -> tuple[Row, int]:
    """Return the header, which is empty if there is none, and the position of the first data."""
    rows = [list(map(str.strip, row[:_SEEN_COLUMNS])) for row in head]
    # A table saved with its index has no name in its first cell.
    sizes = [
        len(row) - row.count("") + (len(row) > 1 and not row[0] and bool(row[1])) for row in rows
    ]
    filled = [position for position, size in enumerate(sizes) if size]
    if not filled:
        return [], len(head)
    lower = filled[len(filled) // 2 :]
    usual = sorted(sizes[position] for position in lower)[len(lower) // 2]
    votes = np.zeros(_SEEN_COLUMNS)
    for row in (rows[position] for position in lower[:FOOT_ROWS]):
        votes[: len(row)] += [is_number(cell) or -(cell not in MISSING_NUMBERS) for cell in row]

    def names_numbers(row: Row) -> bool:
        return any(votes[k] > 0 and _is_text(cell) for k, cell in enumerate(row))

    top = start = next(position for position in filled if 2 * sizes[position] > usual)
    if not any(map(is_number, rows[top])) or names_numbers(rows[top]) or _counts(rows, top, source):
        start += 1
        for k in filled[filled.index(top) + 1 :]:
            if any(map(is_number, rows[k])):
                break
            # What looked like the header was a title, if this row is fuller or set apart from it.
            apart = not sizes[k - 1] or rows[top][0].startswith(_COMMENTS)
            if names_numbers(rows[k]) and sizes[k] + apart > sizes[top]:
                top, start = k, k + 1
            elif k == top + 1 and names_numbers(rows[k]) and _holds_units(rows[k], votes):
                start = k + 1
    if left := [
        k for k in filled if k < start and k != top and not rows[k][0].startswith(_COMMENTS)
    ]:
        _log.warning(
            "%s: %r is left out as a title.", source, " ".join(rows[left[-1]]).strip()[:60]
        )
    return head[top] if start > top else [], start


def _holds_units(row: Row, votes: NDArray[np.float64]) -> bool:
    return votes.min() < 0 and all(c in MISSING_NUMBERS for k, c in enumerate(row) if votes[k] < 0)


def _counts(rows: Sequence[Row], top: int, source: str) -> bool:
    """Columns may be named after years, or 0, 1, 2, or by any such run above fractions."""
    names = [cell for cell in rows[top] if is_number(cell)]
    fractions = all("." in "".join(row) for row in rows[top + 1 :])
    if rows[top] == ["0"] and fractions:
        raise RiskzooError(
            f"{source}, line {top + 1}: '0' could be a value or the name that pandas gives a "
            "column. Start the file with a name, such as loss."
        )
    first = int(names[0]) if names[0].isdecimal() and len(names[0]) < 9 else -1
    counted = first >= 0 and names == [str(first + k) for k in range(len(names))]
    if not counted or (len(names) == 1 and rows[top] != ["", "0"]):
        return False
    if named := fractions or not 0 < first < _FIRST_YEAR or len(names) < len(rows[top]):
        _log.warning("%s: the first row's %s to %s name the columns.", source, first, names[-1])
    return named


def trim(header: Row, cells: pd.DataFrame, keep_empty: bool) -> pd.DataFrame:
    """Name the columns, and leave out the empty ones, the empty rows, the totals and the notes."""
    # numpy.savetxt writes its header as a comment.
    given = [" ".join(name.split()).removeprefix("# " * (len(header) == 1)) for name in header]
    names = [name or f"Unnamed: {k}" for k, name in enumerate(given)] or numbered(cells.shape[1])
    kept = [
        k for k in range(len(names)) if any(given[k : k + 1]) or not _all_blank(cells.iloc[:, k])
    ]
    cells.columns = names
    whole = cells if len(kept) == len(names) else cells.iloc[:, kept]
    # In a single column, an empty row is a missing value.
    frame = whole[~empty] if len(kept) > 1 and (empty := empty_rows(whole)).any() else whole
    seen = frame if len(kept) <= _SEEN_COLUMNS else frame.iloc[:, :_SEEN_COLUMNS]
    if not frame.empty and (end := _end_of_data(seen)) < len(frame):
        _log.warning(
            "%s: this total or note and all below it are left out.", columns.place(frame, end)
        )
        frame = frame.iloc[:end]
    if keep_empty and len(kept) > 1 and not frame.empty:
        frame = whole.loc[: frame.index[-1]]
        frame.attrs["empty_rows"] = True
    return frame


def _blank(cells: pd.Series) -> NDArray[np.bool_]:
    if cells.dtype.kind in "if":
        return np.array(cells.isna(), bool)
    text = pa.array(cells.astype("string[pyarrow]").array)
    return np.array(pc.or_(pc.utf8_is_space(text), pc.equal(text, "")).fill_null(True), bool)


def _all_blank(cells: pd.Series) -> bool:
    return bool(_blank(cells.iloc[:1]).all() and _blank(cells).all())


def empty_rows(frame: pd.DataFrame) -> NDArray[np.bool_]:
    """Tell which rows have nothing in any cell."""
    empty = _blank(frame.iloc[:, 0])
    for k in range(1, frame.shape[1]):
        if not empty.any():
            break
        empty[empty] = _blank(frame.iloc[empty, k])
    return empty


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


def _is_note(row: Row) -> bool:
    return (" " in row[0] or row[0] == "```") and _is_text(row[0]) and not any(row[1:])


def _summary_label(row: Row) -> re.Match[str] | None:
    words = list(filter(_is_text, row))
    return _SUMMARY.fullmatch(words[0]) if len(words) == 1 else None


def _is_summary(row: Row, frame: pd.DataFrame, top: int) -> bool:
    """Tell by its figures whether the last row sums up the ``top`` rows, and refuse a doubt."""
    label, agreed = _summary_label(row), False
    if (
        (frame.iloc[:top, row.index(label[0])] == label[0]).any()
        if label
        else any(map(_is_text, row))
    ):
        return False
    mean = bool(label and label["mean"])
    for k in (k for k, cell in enumerate(row) if is_number(cell)):
        values = columns.parse_column(frame.iloc[:, [k]], frame.columns[k]).values
        above, claimed = values[:top], values[-1]
        above = above if np.isfinite(above).all() else above[np.isfinite(above)]
        # A labelled figure may have been rounded, or computed before the cells above it were.
        decimals = len(["", *re.findall(r"[.,](\d+)", row[k])][-1])
        slack = max(0.5 * 10.0**-decimals, 1e-3 * abs(claimed)) if label else 1e-6 * abs(claimed)
        enough = len(above) > 2 * mean if label else np.count_nonzero(above != 0) >= 5 and slack
        agreed = bool(enough and abs((above.mean() if mean else above.sum()) - claimed) <= slack)
        # One column confirms a label. Without a label, every column must agree.
        if agreed == bool(label):
            break
    # A full row that says Average beside whole numbers may well be a rating.
    if mean and all(row) and not re.search(r"\d[.,]\d", " ".join(row)):
        if agreed:
            _log.warning("%s: the row %r is kept as data.", columns.place(frame, -1), " ".join(row))
        return False
    if (agreed and all(row) and not label) or (label and not mean and not agreed):
        doubt = f"says {label[0]!r} but does not add up" if label else "equals the sum of"
        raise RiskzooError(
            f"{columns.place(frame, -1)}: the row {doubt} the rows above. Remove it if it is a "
            "total, or move it up if it is data."
        )
    return agreed
