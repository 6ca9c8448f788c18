"""Reading CSV and its kin, whatever the separator."""

import csv
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from riskzoo_core import RiskzooError
from riskzoo_tables import columns, numerals
from riskzoo_tables.files import sheet
from riskzoo_tables.files.footer import FOOT_ROWS
from riskzoo_tables.files.layout import (
    MAX_LINE_LENGTH,
    Layout,
    find_separator,
    first_lines,
    lines_of,
)

_TYPED_ROWS, _WIDE = 12, 50
_TEXT = pd.StringDtype("pyarrow")


def read_delimited(
    content: bytes, source: str, keep_empty: bool, text: Collection[str] | None
) -> pd.DataFrame:
    """Read UTF-8 text, with the arguments of :func:`~riskzoo_tables.as_frame`."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    content = content.rstrip(b"\r\n ") if content.endswith((b"\n\n", b"\n\r\n", b" ")) else content
    lines = first_lines(content, source)
    separator = find_separator(lines)
    if separator == " " or any(f'{separator} "' in line for line in lines):
        # Arrow cannot skip the spaces that pad a cell.
        padding = rf'(?m)("[^"]*")|(?:^|(?<=[{re.escape(separator)}])) +| +(?=\r?$)'
        content = re.sub(padding.encode(), rb"\1", content)
        lines = first_lines(content, source)
    layout = Layout.of(lines, separator, source)
    if not _has_data(content, layout):
        return pd.DataFrame()
    cells, short = _cells(content, layout, text)
    cells.attrs = {"source": source, "unit": "line", "decimal": layout.mark}
    cells.attrs["separator"] = separator if layout.width > 1 else None
    frame = sheet.trim(layout.header, cells, keep_empty)
    if keep_empty and layout.width > 1 and len(empty := frame.index[sheet.empty_rows(frame)]):
        written = content.splitlines()
        frame = frame.drop([line for line in empty if not written[line - 1].strip()])
    for line, error in short.items():
        if line in frame.index:
            raise error
    return frame


def _has_data(content: bytes, layout: Layout) -> bool:
    """Also refuse a table that is too large. Lines are counted only where that is in doubt."""
    width = layout.width
    if layout.first_rows and width <= _WIDE and width * len(content) <= sheet.MAX_CELLS:
        return True
    count = sheet.count_lines(content)
    sheet.require_size(count, width, layout.source)
    if width > _WIDE and width * count > 10 * len(content) + 10**7:
        raise RiskzooError(f"{layout.source} is mostly empty or short lines. Remove them.")
    return width > 0 and count > layout.skipped


@dataclass
class _UnevenRows:
    """Collects the rows that have too few or too many cells, by their position in the data.

    Attributes:
        cells: Each such row, cut or padded to the table's width.
        sizes: The number of cells in those of them that differ by more than empty ones.
    """

    layout: Layout
    cells: dict[int, list[str]] = field(default_factory=dict)
    sizes: dict[int, int] = field(default_factory=dict)

    def add(self, row: Any) -> str:
        """Take a row from Arrow, and tell it whether to go on."""
        position, width = row.number - self.layout.skipped - 1, self.layout.width
        cells = next(csv.reader([row.text], delimiter=self.layout.separator))
        self.cells[position] = (cells + [""] * width)[:width]
        if "".join(cells[width:] or cells).strip():
            self.sizes[position] = len(cells)
        return "error" if len(self.sizes) > FOOT_ROWS else "skip"

    def errors(self, lines: Any) -> dict[int, RiskzooError]:
        """Return an error for each wrong row, by its line."""
        return {
            lines[position]: RiskzooError(
                f"{self.layout.source}, line {lines[position]}: the row has {size} cell(s) and the "
                f"table {self.layout.width} columns. Give it one cell for each, and quote any that "
                f"holds {self.layout.separator!r}."
            )
            for position, size in self.sizes.items()
        }


def _cells(
    content: bytes, layout: Layout, text: Collection[str] | None
) -> tuple[pd.DataFrame, dict[int, RiskzooError]]:
    """Return the cells by line, and an error for each short row, unless it proves to be a note."""
    whole, fractions = _numeric_columns(layout, text)
    uneven, quoted = _UnevenRows(layout), b'"' in content
    # The first way is faster, but takes no uneven or very long row and no word among fractions.
    table = _parse(content, layout, quoted, fractions, None)
    if table is None:
        table = _parse(content, layout, quoted, set(), uneven.add)
    if table is None and not uneven.sizes:
        raise RiskzooError(f"{layout.source} has a row of over {MAX_LINE_LENGTH:,} bytes.")
    last = layout.skipped + len(table or ()) + len(uneven.cells)
    lines: Any = pd.RangeIndex(layout.skipped + 1, last + 1)
    if table is None or (
        quoted and (sheet.count_lines(content) != last or content.count(b'"') % 2)
    ):
        lines = _first_line_of_rows(content, layout)
    errors = uneven.errors(lines)
    if table is None or max(uneven.sizes.values(), default=0) > layout.width:
        raise next(iter(errors.values()))
    # Whole numbers are converted apart, as Arrow would drop the leading zeros of codes.
    if whole and not uneven.cells:
        arrays = [numerals.as_integers(c) if k in whole else c for k, c in enumerate(table.columns)]
        table = pa.table(arrays, table.column_names)
    frame = table.to_pandas(types_mapper={pa.large_string(): _TEXT}.get)
    if not uneven.cells:
        frame.index = lines
        return frame, errors
    frame.index = np.delete(lines, list(uneven.cells))
    rest = pd.DataFrame([*uneven.cells.values()], lines[list(uneven.cells)], frame.columns, _TEXT)
    return pd.concat([frame, rest]).sort_index(), errors


def _numeric_columns(layout: Layout, text: Collection[str] | None) -> tuple[set[int], set[int]]:
    """Guess the columns of whole numbers and those of fractions, except any that stay text."""
    whole, fractions = set[int](), set[int]()
    if text is None:
        return whole, fractions
    is_whole = re.compile(r"-?\d+").fullmatch
    is_fraction = re.compile(rf"-?\d+[{layout.mark or '.'}]\d").match
    names, kept = layout.header or sheet.numbered(layout.width), set(map(columns.name_key, text))
    for k, (name, *cells) in enumerate(zip(names, *layout.first_rows[:_TYPED_ROWS], strict=False)):
        if not (cells := list(filter(None, cells))) or (kept and columns.name_key(name) in kept):
            continue
        if all(map(is_whole, cells)):
            whole.add(k)
        elif layout.mark and all(map(is_fraction, cells)):
            fractions.add(k)
    return whole, fractions


def _parse(
    content: bytes,
    layout: Layout,
    quoted: bool,
    fractions: Collection[int],
    on_uneven_row: Callable[[Any], str] | None,
) -> pa.Table | None:
    """Read the columns of ``fractions`` as numbers and the rest as text, if Arrow can."""
    names = sheet.numbered(layout.width)
    types = dict.fromkeys(names, pa.large_string()) | {names[k]: pa.float64() for k in fractions}
    with suppress(pa.ArrowInvalid):
        return arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(
                # Threads do not know the number of a row.
                use_threads=not on_uneven_row,
                block_size=MAX_LINE_LENGTH if on_uneven_row else max(2**20, layout.width << 12),
                skip_rows=layout.skipped,
                column_names=names,
            ),
            arrow_csv.ParseOptions(
                delimiter=layout.separator,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven_row,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                decimal_point=layout.mark or ".",
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    return None


def _first_line_of_rows(content: bytes, layout: Layout) -> NDArray[np.int64]:
    """Quotes may hold line breaks, or swallow the rest of the file if they are never closed."""
    data = islice(lines_of(content), layout.skipped, None)
    reader, ends = csv.reader(data, delimiter=layout.separator, strict=True), [0]
    try:
        ends.extend(reader.line_num for _ in reader)
    except csv.Error as error:
        raise RiskzooError(
            f"{layout.source}, line {layout.skipped + ends[-1] + 1}: {error}. Look for a quotation "
            "mark that is not closed."
        ) from error
    return np.array([layout.skipped + end + 1 for end in ends[:-1]])
