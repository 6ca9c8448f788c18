"""Numbers and columns as plain text."""

from collections.abc import Sequence

from riskzoo_core.cli.terminal import printable


def number(value: float | None) -> str:
    """Write three significant digits, or whole units up to 100,000.

    >>> [number(x) for x in (0.8, 1234.5, 2.6e6, 1.234e-7, None)]
    ['0.800', '1,234', '2.60e6', '1.23e-7', 'undefined']
    """
    if value is None:
        return "undefined"
    if 99.95 <= abs(value) < 1e5:
        return f"{value:,.0f}"
    digits, _, exponent = f"{value:#.3g}".partition("e")
    return f"{digits}e{int(exponent)}" if exponent else digits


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
