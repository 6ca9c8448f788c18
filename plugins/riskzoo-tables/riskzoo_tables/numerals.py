"""Numbers as people write them: ``1.5``, ``1,5``, ``1,234.5``, ``$12``, ``(12)``, ``40%``."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

MISSING_WORDS = ("", "?", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
"""Missing in any column."""

MISSING_NUMBERS = (*MISSING_WORDS, "NA", "na", "n.a.", "NAN", "None", "-", "--", "\u2014", ".")
"""Missing among numbers. Among text, NA may be Namibia and None a category."""

_FIRST_CELLS = 20
_UNITS = "$€£¥₹%"
_GAPS = " '\u2019\u00a0\u202f"
_AROUND = f"{_UNITS}{_GAPS}()-+\u2212\t"
_PATTERNS = {
    mark: rf"(?i)^[-+]?(((\d+|[1-9]\d{{0,2}}([{thousands}{_GAPS}]\d{{3}})+)([{mark}]\d*)?"
    rf"|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)$"
    for mark, thousands in (".,", ",.")
}
_ROUGH_NUMBER = re.compile(
    r"[-+\u2212(]?[$€£¥₹]? ?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?\s?[%€)]?|[-+]?inf"
)


class Parsed(NamedTuple):
    """What each cell holds, and how the column is spelt.

    Attributes:
        values: The numbers, with NaN for every other cell.
        text: True where a cell is neither a number nor missing.
        ambiguous: True where nothing tells a decimal mark from a thousands separator.
    """

    values: NDArray[np.float64]
    text: NDArray[np.bool_]
    ambiguous: NDArray[np.bool_]
    decimal: str | None = None
    unit: str = ""


def is_number(cell: str) -> bool:
    """Tell roughly whether a cell is a number in anyone's notation."""
    return _ROUGH_NUMBER.fullmatch(cell.strip()) is not None


def is_text(cell: str) -> bool:
    """Tell whether a cell is neither a number nor missing."""
    return cell not in MISSING_NUMBERS and not is_number(cell)


def decimal_mark(rows: Iterable[Sequence[str]]) -> str | None:
    """Return the mark that most cells call for, or None where they read well with either."""
    cells = [c.strip(_AROUND) for row in rows for c in row[:100] if "." in c or "," in c]
    points, commas = (len(re.findall(_PATTERNS[mark], "\n".join(cells), re.M)) for mark in ".,")
    return "." if points > commas else "," if commas > points else None


def plain(cells: Any, mark: str | None, semicolons: bool) -> Parsed | None:
    """Read quickly a column that holds just digits, signs and the file's decimal mark."""
    point = mark == "." or not (mark or semicolons)
    # A cast is slow for each cell that it fails on, so the first are tried alone.
    with suppress(pa.ArrowInvalid):
        for part in (cells[:_FIRST_CELLS], cells):
            if not point and pc.any(pc.match_substring(part, ".")).as_py():
                return None
            numbers = (pc.replace_substring(part, ",", ".") if mark == "," else part).cast("f8")
        values, nowhere = np.asarray(numbers), np.zeros(len(cells), bool)
        shown = mark or ("." if (np.floor(values) < values).any() else None)
        return Parsed(values, nowhere, nowhere, shown)
    return None


def converted(cells: Any, mark: str | None, semicolons: bool) -> NDArray[Any] | None:
    """Return the values of a column of plain numbers, unless they are codes or long ids."""
    head = {cell.strip(" \t-\u2212") for cell in cells[:4].to_pylist() if cell} - {*MISSING_NUMBERS}
    if not all(any(re.match(pattern, cell) for pattern in _PATTERNS.values()) for cell in head):
        return None
    found = plain(cells, mark, semicolons) or parse(cells.fill_null(""), mark, semicolons)
    values = found.values
    if found.unit or found.text.any() or found.ambiguous.any() or np.isnan(values).all():
        return None
    if not all(map(str.isdigit, head)):
        return values
    if _are_codes(cells, values):
        return None
    return values.astype(np.int64) if (np.floor(values) == values).all() else values


def as_integers(cells: Any) -> Any:
    """Convert a column of text if every cell is a whole number, and it is neither code nor id."""
    with suppress(pa.ArrowInvalid):
        if not cells.null_count:
            values = cells.cast(pa.int64())
            return cells if _are_codes(cells, np.asarray(values)) else values
    return cells


def _are_codes(cells: Any, values: NDArray[Any]) -> bool:
    """Numbers would lose leading zeros, and floats the last digits of a long id."""
    size, zeros = np.abs(values), pc.sum(pc.starts_with(cells, "0"), min_count=0).as_py()
    return bool(zeros > np.count_nonzero(size < 1) or (size >= 2**53).any())


def parse(cells: Any, mark: str | None = None, semicolons: bool = False) -> Parsed:
    """Read a column of text by its own decimal mark, or by ``mark`` if its cells show none."""
    cells = pc.utf8_trim_whitespace(pc.replace_substring(cells, "\u2212", "-"))
    present = ~np.asarray(pc.is_in(cells, pa.array(MISSING_NUMBERS, cells.type)))
    # Most columns of text hold words, which one pattern rules out.
    if present.any() and not _matches(cells, r"(?i)^([^a-z]|inf|true$|false$)")[present].any():
        return Parsed(np.full(len(cells), np.nan), present, np.zeros_like(present), mark)
    has_unit, unit = _matches(cells, rf"^[-+(]?\s*[{_UNITS}]|[{_UNITS}]\)?$"), ""
    if 2 * has_unit.sum() > present.sum():
        unit = next(sign for sign in cells[int(has_unit.argmax())].as_py() if sign in _UNITS)
        cells = pc.replace_substring_regex(cells, f"[{_GAPS}]*[{unit}][{_GAPS}]*", "")
    # Accountants write a negative number as (12), and some ledgers as 12-.
    cells = pc.replace_substring_regex(cells, r"^\((.+)\)$|^([\d.,]+)-$", r"-\1\2")
    # Beside 40%, a bare 5 could be either 5 or 0.05.
    allowed = has_unit | (unit != "%")
    fits = {each: _matches(cells, pattern) & allowed for each, pattern in _PATTERNS.items()}
    points, commas = fits["."].sum(), fits[","].sum()
    mark = "." if points > commas else "," if commas > points else mark
    doubtful = rf"^[-+]?[1-9]\d{{0,2}}[,{'.' * semicolons}]\d{{3}}$"
    ambiguous = np.zeros(len(cells), bool) if mark else _matches(cells, doubtful)
    numeric, thousands = fits[mark or "."], "." if mark == "," else ","
    digits = pc.if_else(numeric & ~ambiguous, cells, None)
    digits = pc.replace_substring_regex(digits, f"[{_GAPS}{thousands}]", "")
    values = np.array(pc.replace_substring(digits, ",", ".").cast("f8"))
    values, text = values / (100 if unit == "%" else 1), present & ~numeric
    true, false = _matches(cells, "(?i)^true$"), _matches(cells, "(?i)^false$")
    if (text == true | false).all() and not (np.abs(values) > 1).any():
        values, text = np.where(text, true, values), np.zeros_like(text)
    return Parsed(values, text, ambiguous, mark, unit)


def _matches(cells: Any, pattern: str) -> NDArray[np.bool_]:
    return np.array(pc.match_substring_regex(cells, pattern), bool)
