"""Reading CSV and its kin, whatever the separator."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from riskzoo_core import RiskzooError
from riskzoo_tables import columns, numerals, sheet

MAX_LINE_LENGTH = 10_000_000

_HEAD_CHARACTERS, _FEWEST_HEAD_LINES = 2**17, 12
_NO_SEPARATOR = "\x1f"


def read_delimited(
    content: bytes, source: str, keep_empty: bool, text: Collection[str] | None
) -> pd.DataFrame:
    """Read UTF-8 text, with the arguments of :func:`~riskzoo_tables.as_frame`."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    content = content.rstrip(b"\r\n ") if content.endswith((b"\n\n", b"\n\r\n", b" ")) else content
    lines = _first_lines(content, source)
    separator = _separator(lines)
    if separator == " " or any(f'{separator} "' in line for line in lines):
        # Arrow cannot skip the spaces that pad a cell.
        padding = rf'(?m)("[^"]*")|(?:^|(?<=[{re.escape(separator)}])) +| +(?=\r?$)'
        content = re.sub(padding.encode(), rb"\1", content)
        lines = _first_lines(content, source)
    reader = csv.reader(lines, delimiter=separator)
    ends, head = zip((0, []), *((reader.line_num, row) for row in reader), strict=True)
    head = head[1:]
    header, start = sheet.find_header(head, source)
    body = [row for row in head[start:] if row]
    if not (header or body):
        return pd.DataFrame()
    if header and separator == " " and header[0] == "#":
        header = header[1:]
    # R gives the rows names, and that column has no cell in the header.
    named = {row[0] for row in body if len(row) == len(header) + 1 and row[-1]}
    if header and named and len(named) == len(body) and (separator in " \t" or lines[-1][0] == '"'):
        header = ["", *header]
    width = len(header or body[0])
    if width > 50 or width * len(content) > sheet.MAX_CELLS or not body:
        count = sheet.count_lines(content)
        sheet.require_size(count, width, source)
        if width > 50 and width * count > 10 * len(content) + 10**7:
            raise RiskzooError(f"{source} is mostly empty or short lines. Remove them.")
        if count <= ends[start]:
            return pd.DataFrame()
    mark = numerals.decimal_mark(body)
    types = _types(header or sheet.numbered(width), body, mark, text)
    cells, short = _cells(content, separator, ends[start], width, source, types, mark)
    cells.attrs = {"source": source, "unit": "line", "decimal": mark}
    cells.attrs["separator"] = separator if width > 1 else None
    frame = sheet.trim(header, cells, keep_empty)
    if keep_empty and width > 1 and len(empty := frame.index[sheet.empty_rows(frame)]):
        written = content.splitlines()
        frame = frame.drop([line for line in empty if not written[line - 1].strip()])
    for line in frame.index.intersection(list(short)) if short else ():
        raise short[line]
    return frame


def _types(
    names: sheet.Row, body: list[list[str]], mark: str | None, text: Collection[str] | None
) -> dict[int, pa.DataType]:
    """Guess from the first rows which of the columns that need not stay text hold numbers."""
    patterns = {pa.int64(): re.compile(r"-?\d+").fullmatch}
    patterns |= {pa.float64(): re.compile(rf"-?\d+[{mark}]\d").match} if mark else {}
    kept = set(map(columns.name_key, text or ()))
    return {
        k: kind
        for k, (name, *cells) in enumerate(zip(names, *body[:12], strict=False))
        if text is not None and any(cells) and not (kept and columns.name_key(name) in kept)
        for kind, fits in patterns.items()
        if all(map(fits, filter(None, cells)))
    }


def _text(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")


def _first_lines(content: bytes, source: str) -> list[str]:
    text, lines = _text(content), list[str]()
    while len(lines) < sheet.HEAD_ROWS and (line := text.readline(MAX_LINE_LENGTH)):
        if len(line) == MAX_LINE_LENGTH:
            raise RiskzooError(f"{source} has a line of {MAX_LINE_LENGTH:,} characters or more.")
        lines.append(line)
        if len(lines) >= _FEWEST_HEAD_LINES and sum(map(len, lines)) > _HEAD_CHARACTERS:
            break
    return lines


def _separator(lines: list[str]) -> str:
    """Choose the separator that cuts the most rows into the same number of cells."""
    if lines and re.fullmatch(r"(?i)sep=.[\r\n]+", lines[0]):
        return lines[0][4]
    counts = {mark: _even_rows(lines, mark) for mark in "\t;|," if mark in "".join(lines)}
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    # Spaces part words too, so every line must have them, and not just as "class 1" does.
    filled = [line.strip() for line in lines if line.strip()]
    if all(" " in line for line in filled) and _even_rows(filled, " ") >= max(len(filled) - 1, 1):
        last = filled[-1].split()
        if any(map(sheet.is_number, last)) and not re.fullmatch(r"[^\W\d]+ \d+", filled[-1]):
            return " "
    return _NO_SEPARATOR if "," in counts else ","


def _even_rows(lines: Iterable[str], separator: str) -> int:
    rows = [row for row in csv.reader(lines, delimiter=separator, skipinitialspace=True) if row]
    split = [row for row in rows if len(row) > 1]
    # A single column may hold commas too, as decimal marks or in its title.
    if not split or (len(rows[0]) == 1 and all(sheet.is_number(",".join(row)) for row in split)):
        return 0
    if all(len(row) == 1 and sheet.is_number(row[0]) for row in rows[len(rows) // 2 :]):
        return 0
    return max(Counter(map(len, split)).values())


def _cells(
    content: bytes,
    separator: str,
    skipped: int,
    width: int,
    source: str,
    types: dict[int, pa.DataType],
    mark: str | None,
) -> tuple[pd.DataFrame, dict[int, RiskzooError]]:
    """Return the cells by line, and an error for each short row, unless it proves to be a note."""
    uneven: dict[int, list[str]] = {}
    wrong: dict[int, int] = {}

    def set_aside(row: Any) -> str:
        position, cells = (
            row.number - skipped - 1,
            next(csv.reader([row.text], delimiter=separator)),
        )
        uneven[position] = (cells + [""] * width)[:width]
        if "".join(cells[width:] or cells).strip():
            wrong[position] = len(cells)
        return "error" if len(wrong) > sheet.FOOT_ROWS else "skip"

    names, table, quoted = sheet.numbered(width), None, b'"' in content
    strings = dict.fromkeys(names, pa.large_string())
    typed = strings | {names[k]: kind for k, kind in types.items() if kind == pa.float64()}
    # The first way is faster, but takes no uneven or very long row and no word among fractions.
    for handler, block in ((None, max(2**20, width << 12)), (set_aside, MAX_LINE_LENGTH)):
        with suppress(pa.ArrowInvalid):
            table = arrow_csv.read_csv(
                pa.BufferReader(content),
                arrow_csv.ReadOptions(
                    use_threads=not handler, block_size=block, skip_rows=skipped, column_names=names
                ),
                arrow_csv.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=quoted,
                    ignore_empty_lines=False,
                    invalid_row_handler=handler,
                ),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    column_types=strings if handler else typed,
                    decimal_point=mark or ".",
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            break
    if table is None and not wrong:
        raise RiskzooError(f"{source} has a row of over {MAX_LINE_LENGTH:,} bytes.")
    last = skipped + len(table or ()) + len(uneven)
    lines: Any = pd.RangeIndex(skipped + 1, last + 1)
    if table is None or (
        quoted and (sheet.count_lines(content) != last or content.count(b'"') % 2)
    ):
        lines = _first_line_of_rows(content, separator, skipped, source)
    errors = {
        lines[position]: RiskzooError(
            f"{source}, line {lines[position]}: the row has {size} cell(s) and the table {width} "
            f"columns. Give it one cell for each, and quote any that holds {separator!r}."
        )
        for position, size in wrong.items()
    }
    if table is None or max(wrong.values(), default=0) > width:
        raise next(iter(errors.values()))
    # Whole numbers are converted apart, as Arrow would drop the leading zeros of codes.
    if whole := {k for k, kind in types.items() if kind == pa.int64() and not uneven}:
        arrays = [numerals.as_integers(c) if k in whole else c for k, c in enumerate(table.columns)]
        table = pa.table(arrays, names)
    text = pd.StringDtype("pyarrow")
    frame = table.to_pandas(types_mapper={pa.large_string(): text}.get)
    frame.index = np.delete(lines, list(uneven)) if uneven else lines
    if uneven:
        rest = pd.DataFrame(list(uneven.values()), lines[list(uneven)], names, text)
        frame = pd.concat([frame, rest]).sort_index()
    return frame, errors


def _first_line_of_rows(
    content: bytes, separator: str, skipped: int, source: str
) -> NDArray[np.int64]:
    """Quotes may hold line breaks, or swallow the rest of the file if they are never closed."""
    reader = csv.reader(islice(_text(content), skipped, None), delimiter=separator, strict=True)
    ends = [0]
    try:
        ends.extend(reader.line_num for _ in reader)
    except csv.Error as error:
        raise RiskzooError(
            f"{source}, line {skipped + ends[-1] + 1}: {error}. Look for a quotation mark that is "
            "not closed."
        ) from error
    return np.array([skipped + end + 1 for end in ends[:-1]])
