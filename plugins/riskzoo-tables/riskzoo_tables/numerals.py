"""Numbers as people write them: ``1.5``, ``1,5``, ``1,234.5``, ``$12``, ``(12)``, ``40%``."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

MISSING_WORDS = ("", "?", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
"""Missing in any column."""

MISSING_NUMBERS = (*MISSING_WORDS, "NA", "na", "n.a.", "NAN", "None", "-", "--", "\u2014", ".")
"""Missing among numbers. Among text, NA may be Namibia and None a category."""

EITHER_MARK = "either"
"""Stands for the decimal mark of a file in which ``1.234`` could be a thousand and more."""

_LARGEST_EXACT = 2**53
_PLAIN = re.compile(r"[-+\u2212]?([\d.,][-+\d.,eE\s'\u2019]*|inf|Inf|Infinity)")
_UNITS = r"^[-+(]?\s*([$€£¥₹])|([$€£¥₹%])\)?$"
_GAPS = " '\u2019\u00a0\u202f"
_AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[%s]\d{3}$"


def _pattern(mark: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{_GAPS}]\d{{3}})+)"
    return rf"(?i)^[-+]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)$"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class Parsed(NamedTuple):
    """What each cell holds.

    Attributes:
        values: The numbers, with NaN for every other cell.
        text: True where a cell is neither a number nor missing.
        ambiguous: True where nothing tells a decimal mark from a thousands separator.
    """

    values: NDArray[np.float64]
    text: NDArray[np.bool_]
    ambiguous: NDArray[np.bool_]


def matches(cells: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Tell which cells match a regular expression."""
    found = pc.match_substring_regex(cells, pattern).fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def trimmed(cells: pa.Array, missing: tuple[str, ...] = ("",)) -> pa.Array:
    """Strip the spaces around each cell, and make null the ones that then say ``missing``."""
    cells = pc.utf8_trim_whitespace(cells)
    absent = pc.is_in(cells, pa.array(missing, cells.type))
    return pc.if_else(absent, None, cells) if pc.any(absent).as_py() else cells


def decimal_mark(cells: pa.Array) -> str | None:
    """Return the mark that most cells call for, or None where they read well with either."""
    point, comma = (int(matches(cells, _PATTERNS[mark]).sum()) for mark in ".,")
    return None if point == comma else "." if point > comma else ","


def parse(cells: pa.Array, file_mark: str | None, decorated: bool = True) -> Parsed:
    """Read a column of text. The file's decimal mark counts where the column's cells show none."""
    cells = trimmed(cells, MISSING_NUMBERS)
    present = np.asarray(cells.is_valid().to_numpy(zero_copy_only=False))
    cells = pc.replace_substring(cells, "\u2212", "-")
    divisor = 1
    if decorated:
        cells, divisor = _without_unit(cells)
        # Accountants write a negative number as (12), and some ledgers as 12-.
        cells = pc.replace_substring_regex(cells, r"^\((.+)\)$|^([\d.,]+)-$", r"-\1\2")
    fits = {mark: matches(cells, pattern) for mark, pattern in _PATTERNS.items()}
    lead = int(fits["."].sum()) - int(fits[","].sum())
    mark = "." if lead > 0 else "," if lead < 0 else file_mark
    ambiguous = np.zeros(len(cells), bool)
    if mark not in _PATTERNS:
        ambiguous = matches(cells, _AMBIGUOUS % (".," if mark == EITHER_MARK else ","))
        mark = "."
    digits = pc.if_else(pa.array(fits[mark] & ~ambiguous), cells, None)
    for separator in _GAPS + ("," if mark == "." else "."):
        if pc.any(pc.match_substring(digits, separator)).as_py():
            digits = pc.replace_substring(digits, separator, "")
    values = pc.replace_substring(digits, ",", ".").cast(pa.float64())
    return Parsed(values.to_numpy(zero_copy_only=False) / divisor, present & ~fits[mark], ambiguous)


def _without_unit(cells: pa.Array) -> tuple[pa.Array, int]:
    """Remove a currency or per cent sign, if most cells have the same. Other cells stay text."""
    marked = matches(cells, _UNITS)
    if 2 * marked.sum() <= len(cells) - cells.null_count:
        return cells, 1
    unit = next(sign for sign in cells[int(marked.argmax())].as_py() if sign in "$€£¥₹%")
    bare = pc.replace_substring_regex(cells, f"[{_GAPS}]*[{unit}][{_GAPS}]*", "")
    if unit != "%":
        return bare, 1
    # Beside 40%, a bare 5 could be either 5 or 0.05.
    return pc.if_else(pa.array(marked), bare, pc.utf8_replace_slice(cells, 0, 0, "%")), 100


def converted(cells: pa.Array, file_mark: str | None) -> pa.Array:
    """Convert a column of plain numbers, unless that would lose what tells ``007`` from ``7``."""
    if not pa.types.is_string(cells.type):
        return cells
    head = [(cell or "").strip() for cell in cells[:4].to_pylist()]
    if all(_PLAIN.fullmatch(cell) or cell in MISSING_NUMBERS for cell in head):
        whole = all(cell.lstrip("-").isdigit() or cell in MISSING_NUMBERS for cell in head)
        values = _plain_numbers(cells, whole, file_mark)
        if values is not None:
            return values
    return pc.ascii_trim_whitespace(cells)


def _plain_numbers(cells: pa.Array, whole: bool, file_mark: str | None) -> pa.Array | None:
    kinds = [pa.int64()] * whole + [pa.float64()] * (file_mark in (".", None))
    values = _cast(cells, kinds)
    if values is None:
        cells = trimmed(cells, MISSING_NUMBERS)
        values = _cast(cells, kinds)
    if values is None:
        parsed = parse(cells, file_mark, decorated=False)
        if parsed.text.any() or parsed.ambiguous.any():
            return None
        values = pa.array(parsed.values)
    if cells.null_count == len(cells) or (whole and _loses_digits(cells, values)):
        return None
    return values


def _cast(cells: pa.Array, kinds: list[pa.DataType]) -> pa.Array | None:
    for kind in kinds:
        with suppress(pa.ArrowInvalid):
            # A cast is slow for each cell that it fails on, so the first are tried alone.
            if len(cells) > 2000:
                cells[:200].cast(kind)
            return cells.cast(kind)
    return None


def _loses_digits(cells: pa.Array, numbers: pa.Array) -> bool:
    """Look for leading zeros and long identifiers, by counts first as patterns are slow."""
    size = np.abs(numbers.to_numpy(zero_copy_only=False))
    suspect = pc.sum(pc.starts_with(cells, "0")).as_py() > np.count_nonzero(size < 1)
    suspect |= size.dtype.kind == "f" and (size >= _LARGEST_EXACT).any()
    return bool(suspect and matches(cells, r"^(0[\dxX]|-?\d{16,}$)").any())
