"""Reading CSV and its kin, whatever the separator."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from riskzoo_core import RiskzooError
from riskzoo_tables import numerals
from riskzoo_tables.footer import is_note, summary_label
from riskzoo_tables.header import HEAD_ROWS, find_header, is_number, numbered
from riskzoo_tables.sheet import build_frame

MAX_COLUMNS = 100_000
MAX_LINE_LENGTH = 10_000_000

_SEPARATORS = "\t;|,"
_HEAD_CHARACTERS = 2**17
_FEWEST_HEAD_LINES = 12
_NO_SEPARATOR = "\x1f"

Cells = tuple[list[pa.Array], NDArray[np.int64]]


def read_delimited(content: bytes, source: str) -> pd.DataFrame:
    """Read UTF-8 text with one row a line."""
    content = content.rstrip(b"\r\n ") if content.endswith((b"\n\n", b"\n\r\n", b" ")) else content
    lines = _first_lines(content, source)
    separator = _separator(lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    head, ends = [], [0]
    for row in reader:
        head.append(row)
        ends.append(reader.line_num)
    position, start = find_header(head)
    header = None if position is None else head[position]
    width = len(head[start] if start < len(head) else []) if header is None else len(header)
    if width > MAX_COLUMNS:
        raise RiskzooError(f"{source} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
    # A cell takes at least its separator, except on an empty line, which stands for a whole row.
    if width > 50 and width * _count_lines(content) > 10 * len(content) + 10**7:
        raise RiskzooError(f"{source} is mostly empty or short lines. Remove them.")
    if header is None and head[:1] == [["0"]] and all("." in line for line in lines[1:]):
        raise RiskzooError(
            f"{source}, line 1: '0' could be a value or the name that pandas gives a column. "
            "Start the file with a name, such as loss."
        )
    sample = [
        cell.strip() for row in head[start:] for cell in row[:100] if "." in cell or "," in cell
    ]
    mark = numerals.decimal_mark(pa.array(sample, pa.string()))
    attrs = {"source": source, "unit": "line", "decimal": mark}
    if mark is None and separator == ";":
        attrs["decimal"] = numerals.EITHER_MARK
    skipped = ends[start]
    # Arrow keeps the quotes of a cell that starts with a space.
    plain = not any(f'{separator} "' in line for line in lines)
    found = None
    if plain and width:
        floats = _float_columns(head[start:], width, attrs["decimal"])
        found = _regular_cells(content, separator, skipped, floats, attrs["decimal"])
        if found is None and any(floats):
            found = _regular_cells(content, separator, skipped, [False] * width, None)
    cells, numbers = found or _any_cells(content, separator, skipped, width, source)
    return build_frame(header, cells, numbers, attrs)


def _lines(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", newline="")


def _count_lines(content: bytes) -> int:
    ends = content.count(b"\n") or content.count(b"\r")
    return ends + (not content.endswith((b"\n", b"\r")))


def _first_lines(content: bytes, source: str) -> list[str]:
    text, size = _lines(content), 0
    lines: list[str] = []
    while len(lines) < (HEAD_ROWS if size < _HEAD_CHARACTERS else _FEWEST_HEAD_LINES):
        line = text.readline(MAX_LINE_LENGTH)
        if len(line) == MAX_LINE_LENGTH:
            raise RiskzooError(f"{source} has a line of {MAX_LINE_LENGTH:,} characters or more.")
        if not line:
            break
        lines.append(line)
        size += len(line)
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
    if len(rows[0]) == 1 and all(is_number(",".join(row)) for row in split):
        return False
    return not all(len(row) == 1 and is_number(row[0]) for row in rows[len(rows) // 2 :])


def _float_columns(rows: list[list[str]], width: int, mark: str | None) -> list[bool]:
    """Tell which columns start with fractions. Arrow converts those fastest as it reads."""
    floats = [False] * width
    fraction = re.compile(r"-?\d+,\d+" if mark == "," else r"-?\d+\.\d+").fullmatch
    for row in rows[:3] if mark != numerals.EITHER_MARK else []:
        if len(row) == width:
            floats = [
                known or bool(fraction(cell)) for known, cell in zip(floats, row, strict=True)
            ]
    return floats


def _regular_cells(
    content: bytes, separator: str, skipped: int, floats: list[bool], mark: str | None
) -> Cells | None:
    """Read a file whose every line is one whole row, or return None."""
    width = len(floats)
    names = numbered(width)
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
                column_types={
                    n: pa.float64() if f else pa.string()
                    for n, f in zip(names, floats, strict=True)
                },
                decimal_point="," if mark == "," else ".",
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    # Quotes may hold line breaks, or swallow the rest of the file if they are never closed.
    if b'"' in content and (
        _count_lines(content) != skipped + len(table) or content.count(b'"') % 2
    ):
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
                    f"{source}, line {line}: the row has {len(row)} cell(s) and the table {width} "
                    f"columns. Give it one cell for each, and quote any that holds {separator!r}."
                )
                # Below the table, a note or a total may stop short.
                if len(row) < width and (is_note(row) or summary_label(row)):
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
