"""Tables as lines of text that fit a terminal, with no number cut short."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len, chop_cells
from rich.text import Text

from riskzoo_assessment.display.layout import Cell, Table
from riskzoo_core import printable

_GAP = 2
_STYLES = {"better": "green", "worse": "red", "worst": "yellow"}


def as_lines(tables: Sequence[Table], confidence: float | None, width: int) -> Iterator[Text]:
    """Give the tables, then a key to their brackets and marks."""
    for place, block in enumerate(block for table in tables for block in _blocks(table, width)):
        yield from [Text(), *block] if place else block
    cells = [cell for t in tables for row in t.rows for cell in row if isinstance(cell, Cell)]
    key = []
    if confidence and any(cell.detail.startswith("[") for cell in cells):
        key.append(f"[ ] {100 * confidence:g}% interval")
    if any(cell.mark == "worst" for cell in cells):
        key.append("* worst group")
    if key:
        yield from [Text(), Text("   ".join(key), "dim")]


def _blocks(table: Table, width: int) -> Iterator[list[Text]]:
    """Columns that do not fit move to a further block, and a long label to a line of its own."""
    labels = [Text(_one_line(table.header[0]), "bold")]
    for name, *_ in table.rows:
        labels.append(Text(_one_line(name), "" if str(name).startswith(" ") else "cyan"))
    filled = [True, *(len(row) > 1 for row in table.rows)]
    lengths = sorted(label.cell_len for label, used in zip(labels, filled, strict=True) if used)
    usual, longest = lengths[(len(lengths) - 1) // 2], lengths[-1]
    columns = [_column(table, place) for place in range(1, len(table.header))]
    while columns:
        widths = [_GAP + column[0].cell_len for column in columns]
        count = len(columns)
        # A further block is easier to read than one in which most labels need their own line.
        while count > 1 and min(usual, width // 2) + sum(widths[:count]) > width:
            count -= 1
        room = max(min(longest, width - sum(widths[:count])), 0)
        lines = []
        for place, label in enumerate(labels):
            cells = [column[place] for column in columns[:count]]
            if filled[place] and not any(cell.plain.strip() for cell in cells):
                continue
            if label.cell_len > room or not filled[place]:
                lines += [Text(part, label.style) for part in chop_cells(label.plain, width)]
                label = Text()
            if filled[place]:
                lines.append(Text(" " * _GAP).join([_padded(label, room), *cells]))
                lines[-1].rstrip()
        yield lines
        columns = columns[count:]


def _column(table: Table, place: int) -> list[Text]:
    """Return the heading and the cells, all of one width, with the values flush right."""
    found = [row[place] if place < len(row) else "" for row in table.rows]
    cells = [cell if isinstance(cell, Cell) else Cell(_one_line(cell)) for cell in found]
    digits = max(cell_len(cell.value) for cell in cells)
    starred = any(cell.mark == "worst" for cell in cells)
    texts = [Text(_one_line(table.header[place]), "bold")]
    for cell in cells:
        star = "*" if cell.mark == "worst" else " " * starred
        text = Text.assemble((cell.value.rjust(digits) + star, _STYLES.get(cell.mark, "")))
        if cell.detail:
            text.append(f" {cell.detail}", "dim")
        if cell.mark in ("better", "worse"):
            text.append(f" {cell.mark}", _STYLES[cell.mark])
        texts.append(text)
    width = max(text.cell_len for text in texts)
    return [_padded(text, width) for text in texts]


def _padded(text: Text, width: int) -> Text:
    return Text.assemble(text, " " * (width - text.cell_len))


def _one_line(text: object) -> str:
    return printable(text).replace("\n", "\\n")
