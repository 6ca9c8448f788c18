"""Finding the header of a sheet, which may lie below titles or be absent."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from riskzoo_tables.numerals import MISSING_NUMBERS

HEAD_ROWS = 60
"""The header must lie among this many rows."""

_HEAD_COLUMNS = 100
_VOTING_ROWS = 12
_NUMBER = re.compile(r"[-+\u2212(]?[$€£¥₹]? ?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?\s?[%€)]?|[-+]?inf")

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
    for position in lower[:_VOTING_ROWS]:
        for column, cell in enumerate(rows[position]):
            votes[column] += cell not in MISSING_NUMBERS and 2 * is_number(cell) - 1

    header = None
    for position in filled:
        row, size = rows[position], sizes[position]
        found = [cell for cell in row if is_number(cell)]
        names_numbers = any(votes[k] > 0 and is_text(cell) for k, cell in enumerate(row))
        if header is None:
            if 2 * size <= usual:
                continue
            if found and not names_numbers and not _numbers_columns(row, found):
                return None, position
            header = position
        elif found:
            break
        elif names_numbers:
            # What looked like the header was a title, if this row is fuller or set apart from it.
            set_apart = not sizes[position - 1] or rows[header][0].startswith(("#", "sep="))
            header = position if size + set_apart > sizes[header] else header
    header = filled[0] if header is None else header
    return header, header + 1


def is_text(cell: str) -> bool:
    """Tell whether a cell is neither a number nor missing."""
    return cell not in MISSING_NUMBERS and not is_number(cell)


def _numbers_columns(row: Row, found: Sequence[str]) -> bool:
    """Columns may be named 0, 1, 2 or after years."""
    values = [int(cell) for cell in found if cell.isdecimal() and len(cell) < 9]
    counted = len(values) == len(found) and all(b == a + 1 for a, b in pairwise(values))
    return counted and (len(values) > 1 or list(row) == ["", "0"])


def numbered(count: int) -> list[str]:
    """Name the columns of a table that has no header."""
    return [f"column_{number}" for number in range(1, count + 1)]
