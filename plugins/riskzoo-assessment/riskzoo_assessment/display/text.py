"""Tables as lines of text, with no number cut short and no text read as markup."""

from collections.abc import Iterator, Sequence

from rich.align import Align
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from riskzoo_assessment.display.layout import DisplayCell, DisplayTable
from riskzoo_assessment.records import HEAVY_TAIL, explained
from riskzoo_core import printable

_GAP = 2
_UNLIMITED = 100_000
_STYLES = {"better": "green", "worse": "red", "worst": "yellow"}


def text_table(
    rows: Sequence[Sequence[str]], left: Sequence[int] = (0,), gap: int = 2
) -> list[str]:
    """Return the rows as lines, flush right except for the columns in ``left``.

    >>> text_table([["model", "loss"], ["[b]x", "1.5"]])
    ['model  loss', '[b]x    1.5']
    """
    cells = [
        [Align(_text(cell), "left" if at in left else "right") for at, cell in enumerate(row)]
        for row in rows
    ]
    return [line.plain for line in _render(cells, gap)]


def as_lines(tables: Sequence[DisplayTable], confidence: float | None, width: int) -> list[Text]:
    """Give the tables, then a key to their brackets and marks."""
    blocks = [block for table in tables for block in _blocks(table, width)]
    cells = [
        cell for t in tables for row in t.rows for cell in row if isinstance(cell, DisplayCell)
    ]
    key = []
    if confidence and any(cell.detail.startswith("[") for cell in cells):
        key.append(f"[ ] {100 * confidence:g}% interval")
    if any("inf" in cell.detail for cell in cells if cell.detail.startswith("[")):
        key.append(f"inf: {explained(HEAVY_TAIL)}")
    if any(cell.mark == "worst" for cell in cells):
        key.append("* worst group")
    if key:
        line = "   ".join(key)
        blocks.append([Text(part, "dim") for part in ([line] if len(line) <= width else key)])
    return [line for block in blocks for line in (Text(), *block)][1:]


def _blocks(table: DisplayTable, width: int) -> Iterator[list[Text]]:
    """Labels wrap, and columns that still do not fit move to a further block."""
    labels = [_text(table.header[0], "bold")]
    labels += [_text(name, "" if str(name).startswith(" ") else "cyan") for name, *_ in table.rows]
    longest = max(label.cell_len for label in labels)
    columns = [_column(table, place) for place in range(1, len(table.header))]
    while columns:
        block: list[list[Text]] = []
        room = width
        while columns:
            needed = _GAP + max(cell.cell_len for cell in columns[0])
            if block and room - needed < min(longest, width // 4):
                break
            block.append(columns.pop(0))
            room -= needed
        rows = zip([table.header, *table.rows], zip(labels, *block, strict=True), strict=True)
        shown = [
            row for whole, row in rows if len(whole) == 1 or any(c.plain.strip() for c in row[1:])
        ]
        yield _render(shown, _GAP, max(room, width // 4))


def _column(table: DisplayTable, place: int) -> list[Text]:
    """Return the heading and the cells, with the values flush right."""
    found = [row[place] if place < len(row) else "" for row in table.rows]
    cells = [cell if isinstance(cell, DisplayCell) else DisplayCell(cell) for cell in found]
    digits = max(len(cell.value) for cell in cells)
    starred = any(cell.mark == "worst" for cell in cells)
    texts = [_text(table.header[place], "bold")]
    for cell in cells:
        star, style = "*" if cell.mark == "worst" else " " * starred, _STYLES.get(cell.mark, "")
        verdict = cell.mark if cell.mark in ("better", "worse") else ""
        parts = (cell.value.rjust(digits) + star, style), (cell.detail, "dim"), (verdict, style)
        texts.append(Text(" ").join(_text(*part) for part in parts if part[0]))
    return texts


def _render(
    rows: Sequence[Sequence[Text | Align]], gap: int, label_width: int | None = None
) -> list[Text]:
    """The console is so wide that rich never shortens a cell."""
    grid = Table.grid(Column(max_width=label_width, overflow="fold"), padding=(0, gap, 0, 0))
    for row in rows:
        grid.add_row(*row)
    lines = []
    for segments in Console(width=_UNLIMITED).render_lines(grid, pad=False):
        lines.append(Text.assemble(*((part.text, part.style or "") for part in segments)))
        lines[-1].rstrip()
    return lines


def _text(text: object, style: str = "") -> Text:
    return Text(printable(text).replace("\n", "\\n"), style)
