"""Finding the header among the first rows of a sheet, below any titles and comments."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from riskzoo_core import RiskzooError
from riskzoo_tables.numerals import MISSING_NUMBERS, is_number, is_text

HEAD_ROWS = 60
"""The most rows in which the header is looked for."""

_SEEN_COLUMNS, _VOTING_ROWS, _FIRST_YEAR = 100, 12, 1900
_COMMENTS = ("#", "sep=")

Row = Sequence[str]

_log = logging.getLogger(__name__)


def find_header(head: Sequence[Row], source: str) -> tuple[Row, int]:
    """Return the header, which is empty if there is none, and the position of the first data."""
    rows = [list(map(str.strip, row[:_SEEN_COLUMNS])) for row in head]
    sizes = list(map(_size, rows))
    filled = [position for position, size in enumerate(sizes) if size]
    if not filled:
        return [], len(head)
    # The lower half is data, whatever stands above the table.
    lower = filled[len(filled) // 2 :]
    usual = sorted(sizes[position] for position in lower)[len(lower) // 2]
    votes = _votes_for_numbers([rows[position] for position in lower[:_VOTING_ROWS]])
    top = start = next(position for position in filled if 2 * sizes[position] > usual)
    if (
        not any(map(is_number, rows[top]))
        or _names_numbers(rows[top], votes)
        or _is_numbering(rows, top, source)
    ):
        start += 1
        for k in filled[filled.index(top) + 1 :]:
            if any(map(is_number, rows[k])):
                break
            if not _names_numbers(rows[k], votes):
                continue
            # What looked like the header was a title, if this row is fuller or set apart from it.
            apart = not sizes[k - 1] or rows[top][0].startswith(_COMMENTS)
            if sizes[k] + apart > sizes[top]:
                top, start = k, k + 1
            elif k == top + 1 and _holds_units(rows[k], votes):
                start = k + 1
    skipped = [rows[k] for k in filled if k < start and k != top]
    if titles := [row for row in skipped if not row[0].startswith(_COMMENTS)]:
        _log.warning("%s: %r is left out as a title.", source, " ".join(titles[-1]).strip()[:60])
    return head[top] if start > top else [], start


def _size(row: Row) -> int:
    """Count the filled cells. A table saved with its index has no name in its first one."""
    return len(row) - row.count("") + (len(row) > 1 and not row[0] and bool(row[1]))


def _votes_for_numbers(rows: Sequence[Row]) -> NDArray[np.float64]:
    """Return by how many cells the numbers of each column outnumber its text."""
    votes = np.zeros(_SEEN_COLUMNS)
    for row in rows:
        votes[: len(row)] += [is_number(cell) or -(cell not in MISSING_NUMBERS) for cell in row]
    return votes


def _names_numbers(row: Row, votes: NDArray[np.float64]) -> bool:
    return any(votes[k] > 0 and is_text(cell) for k, cell in enumerate(row))


def _holds_units(row: Row, votes: NDArray[np.float64]) -> bool:
    """A row of units has nothing in the columns of text."""
    above_text = [cell for k, cell in enumerate(row) if votes[k] < 0]
    return votes.min() < 0 and all(cell in MISSING_NUMBERS for cell in above_text)


def _is_numbering(rows: Sequence[Row], top: int, source: str) -> bool:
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
