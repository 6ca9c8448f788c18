"""Numbers and columns as plain text."""

from collections.abc import Sequence

from riskzoo_assessment import write_number
from riskzoo_core import printable


def number(value: float | None) -> str:
    """Write three significant digits, which is all that a ranking needs."""
    return write_number(value, 3)


def aligned(rows: Sequence[Sequence[str]], left: Sequence[int] = (0,), gap: int = 2) -> list[str]:
    """Pad cells into columns, to the right except for the columns in ``left``."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        (" " * gap)
        .join(
            cell.ljust(width) if place in left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        .rstrip()
        for row in cells
    ]
