"""Reading CSV and its kin, whatever the separator."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from riskzoo_core.errors import RiskzooError
from riskzoo_core.tables import layout, numerals

MAX_COLUMNS = 100_000

_SEPARATORS = "\t;|,"
_HEAD_CHARACTERS = 2**17
_NO_SEPARATOR = "\x1f"

Cells = tuple[list[pa.Array], NDArray[np.int64]]


def read_delimited(content: bytes, source: str) -> pd.DataFrame:
    """Read UTF-8 text with one row a line."""
    content = content.rstrip(b"\r\n ") if content.endswith((b"\n\n", b"\n\r\n", b" ")) else content
    lines = _first_lines(content)
    separator = _separator(lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    head, ends = [], [0]
    for row in reader:
        head.append(row)
        ends.append(reader.line_num)
    position, start = layout.find_header(head)
    header = None if position is None else head[position]
    width = len(head[start] if start < len(head) else []) if header is None else len(header)
    if width > MAX_COLUMNS:
        raise RiskzooError(f"{source} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
    sample = [cell.strip() for row in head[start:] for cell in row[:100]]
    mark = numerals.decimal_mark(pa.array(sample, pa.string()))
    attrs = {"source": source, "unit": "line", "decimal": mark}
    if mark is None and separator == ";":
        attrs["decimal"] = numerals.EITHER_MARK
    skipped = ends[start]
    # Arrow keeps the quotes of a cell that starts with a space.
    plain = not any(f'{separator} "' in line for line in lines)
    found = _regular_cells(content, separator, skipped, width) if plain and width else None
    cells, numbers = found or _any_cells(content, separator, skipped, width, source)
    return layout.build_frame(header, cells, numbers, attrs)


def _lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", newline="")


def _first_lines(content: bytes) -> list[str]:
    lines, size = [], 0
    for line in islice(_lines(content), layout.HEAD_ROWS):
        lines.append(line)
        size += len(line)
        if size > _HEAD_CHARACTERS and len(lines) > 12:
            break
    return lines


def _separator(lines: list[str]) -> str:
    """Choose the separator that cuts the most rows into the same number of cells."""
    if lines and lines[0].lower().startswith("sep=") and len(lines[0].rstrip("\r\n")) == 5:
        return lines[0][4]
    best, most = _NO_SEPARATOR, 0
    for separator in _SEPARATORS:
        if not any(separator in line for line in lines):
            continue
        rows = [row for row in csv.reader(lines, delimiter=separator, skipinitialspace=True) if row]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        count = max(widths.values(), default=0)
        if count > most and _has_columns(rows):
            best, most = separator, count
    if best == _NO_SEPARATOR and not any("," in line for line in lines):
        return ","
    return best


def _has_columns(rows: list[list[str]]) -> bool:
    """A single column may hold commas too, in its title or as decimal marks."""
    split = [row for row in rows if len(row) > 1]
    if len(rows[0]) == 1 and all(layout.is_number(",".join(row)) for row in split):
        return False
    return not all(len(row) == 1 and layout.is_number(row[0]) for row in rows[len(rows) // 2 :])


def _regular_cells(content: bytes, separator: str, skipped: int, width: int) -> Cells | None:
    """Read a file whose every line is one whole row, or return None."""
    names = layout.numbered(width)
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(
                skip_rows=skipped,
                column_names=names,
                block_size=max(2**20, min(width << 14, 2**28)),
            ),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if b'"' in content:
        total = content.count(b"\n") + (not content.endswith(b"\n"))
        if total != skipped + len(table) or content.count(b'"') % 2:
            return None
    return table.columns, np.arange(skipped + 1, skipped + 1 + len(table))


def _any_cells(content: bytes, separator: str, skipped: int, width: int, source: str) -> Cells:
    """Read rows that span lines or differ in length, and name the line of one that is wrong."""
    lines = islice(_lines(content), skipped, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[Any] = []
    numbers, line, short = [], skipped + 1, None
    try:
        for row in reader:
            filled = sum(bool(cell.strip()) for cell in row) if len(row) != width else width
            if len(row) != width and filled:
                ragged = RiskzooError(
                    f"{source}, line {line}: the row has {len(row)} cells and the table {width} "
                    f"columns. Give it one cell for each, and quote any that holds {separator!r}."
                )
                # One cell may be a note below the table, and a total may stop at its figure.
                if len(row) < width and (len(row) == 1 or layout.summary_label(row)):
                    short = short or ragged
                elif len(row) < width or any(cell.strip() for cell in row[width:]):
                    raise ragged
            elif short and any(row):
                raise short
            rows.append(row if len(row) == width else (row + [""] * width)[:width])
            numbers.append(line)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise RiskzooError(
            f"{source}, line {line}: {error}. Look for a quotation mark that is not closed."
        ) from error
    columns = zip(*rows, strict=True) if rows else [()] * width
    return [pa.array(column, pa.string()) for column in columns], np.array(numbers, np.int64)
