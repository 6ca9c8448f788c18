"""Learning from the first lines of a text how its table is laid out."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from riskzoo_core import RiskzooError
from riskzoo_tables.files.header import HEAD_ROWS, find_header
from riskzoo_tables.numerals import decimal_mark, is_number

MAX_LINE_LENGTH = 10_000_000

_HEAD_CHARACTERS, _FEWEST_HEAD_LINES = 2**17, 12
_NO_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Layout:
    """How a table is written.

    Attributes:
        source: Its name in messages.
        header: The names of the columns, or nothing if it has none.
        skipped: The number of lines above the data.
        first_rows: The first of the data, without empty lines.
        mark: The decimal mark, if those rows show it.
    """

    source: str
    separator: str
    header: Sequence[str]
    skipped: int
    first_rows: list[list[str]]
    mark: str | None

    @classmethod
    def of(cls, lines: list[str], separator: str, source: str) -> Layout:
        """Find the header and the data among the first lines."""
        reader, head, ends = csv.reader(lines, delimiter=separator), [], [0]
        for row in reader:
            head.append(row)
            ends.append(reader.line_num)
        header, start = find_header(head, source)
        rows = [row for row in head[start:] if row]
        if header and separator == " " and header[0] == "#":
            header = header[1:]
        # R gives the rows names, and that column has no cell in the header.
        names = {row[0] for row in rows if len(row) == len(header) + 1 and row[-1]}
        if header and 0 < len(names) == len(rows) and (separator in " \t" or lines[-1][0] == '"'):
            header = ["", *header]
        return cls(source, separator, header, ends[start], rows, decimal_mark(rows))

    @property
    def width(self) -> int:
        return len(self.header or next(iter(self.first_rows), ()))


def lines_of(content: bytes) -> io.TextIOWrapper:
    """Go through UTF-8 text line by line, whatever ends its lines."""
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")


def first_lines(content: bytes, source: str) -> list[str]:
    """Return the lines in which the layout is looked for."""
    text, lines = lines_of(content), list[str]()
    while len(lines) < HEAD_ROWS and (line := text.readline(MAX_LINE_LENGTH)):
        if len(line) == MAX_LINE_LENGTH:
            raise RiskzooError(f"{source} has a line of {MAX_LINE_LENGTH:,} characters or more.")
        lines.append(line)
        if len(lines) >= _FEWEST_HEAD_LINES and sum(map(len, lines)) > _HEAD_CHARACTERS:
            break
    return lines


def find_separator(lines: list[str]) -> str:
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
        if any(map(is_number, last)) and not re.fullmatch(r"[^\W\d]+ \d+", filled[-1]):
            return " "
    return _NO_SEPARATOR if "," in counts else ","


def _even_rows(lines: Iterable[str], separator: str) -> int:
    rows = [row for row in csv.reader(lines, delimiter=separator, skipinitialspace=True) if row]
    split = [row for row in rows if len(row) > 1]
    # A single column may hold commas too, as decimal marks or in its title.
    if not split or (len(rows[0]) == 1 and all(is_number(",".join(row)) for row in split)):
        return 0
    if all(len(row) == 1 and is_number(row[0]) for row in rows[len(rows) // 2 :]):
        return 0
    return max(Counter(map(len, split)).values())
