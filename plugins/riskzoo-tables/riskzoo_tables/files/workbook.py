"""Reading a sheet of an xlsx workbook."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from riskzoo_core import RiskzooError, unknown
from riskzoo_tables import numerals
from riskzoo_tables.columns import UNSAVED
from riskzoo_tables.files import sheet
from riskzoo_tables.files.header import HEAD_ROWS, find_header

MAX_UNPACKED_BYTES, MAX_CELLS = 2**30, 20_000_000

_FORMULA = rb'<c r="([A-Z]+)(\d+)"([^>]*)><f[^>]*?(?:/>|>[^<]*</f>)(?:<v>([^<]*))?'


def read_workbook(path: Path, name: str, keep_empty: bool) -> pd.DataFrame:
    """Read the named sheet, or the only one that holds a table."""
    try:
        sheets = _sheets(path, name)
    except CalamineError as error:
        raise ValueError(error) from error
    heads = {
        title: [["" if cell is None else str(cell) for cell in row] for row in rows[:HEAD_ROWS]]
        for title, rows in sheets.items()
    }
    tables = [title for title, head in heads.items() if _has_rows_of_numbers(head)]
    if len(tables) > 1:
        raise RiskzooError(
            f"{path} has tables on the sheets {', '.join(map(repr, tables))}. Name one, as in "
            f"{f'{path}#{tables[0]}'!r}."
        )
    title = [*tables, *sheets][0]
    rows, (header, start) = sheets[title], find_header(heads[title], str(path))
    cells = pd.DataFrame(rows[start:], range(start + 1, len(rows) + 1), dtype=object)
    mark = numerals.decimal_mark(heads[title][start:])
    cells.attrs = {"source": str(path), "unit": "row", "decimal": mark}
    return cells if cells.empty else sheet.trim(header, cells, keep_empty)


def _has_rows_of_numbers(head: list[list[str]]) -> bool:
    return sum(any(map(numerals.is_number, row)) for row in head) > 1


def _sheets(path: Path, name: str) -> dict[str, list[list[Any]]]:
    with ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise RiskzooError(f"{path} unpacks to more than 1 GiB. Save it as CSV or Parquet.")
        book = CalamineWorkbook.from_path(path)
        if name and name not in book.sheet_names:
            raise unknown(f"sheet of {path}:", name, book.sheet_names)
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        index = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {link.get("Id"): link.attrib["Target"].removeprefix("/xl/") for link in links}
        # A library that cannot calculate asks the spreadsheet program to do so on opening.
        stale = index.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
        sheets = {}
        for entry in index.iterfind("{*}sheets/{*}sheet"):
            if (title := entry.attrib["name"]) in ([name] if name else shown or book.sheet_names):
                link = next(value for key, value in entry.items() if key.endswith("}id"))
                sheets[title] = _rows(book, title, archive.read(f"xl/{targets[link]}"), stale)
        return sheets


def _rows(book: CalamineWorkbook, title: str, xml: bytes, stale: bool) -> list[list[Any]]:
    """Calamine tells neither a sheet's size before it fills it in, nor which cells are formulas."""
    width = max(map(_column, set(re.findall(rb' r="([A-Z]+)\d+"[^/>]*>', xml))), default=0)
    height = max(map(int, re.findall(rb' r="[A-Z]+(\d+)"[^/>]*>', xml)), default=0)
    sheet.require_size(height, width, str(book.path), MAX_CELLS)
    cells = book.get_sheet_by_name(title, load_merged_cells=True)
    rows: list[list[Any]] = [
        [int(c) if type(c) is float and c.is_integer() else getattr(c, "value", c) for c in row]
        for row in cells.to_python(False, preserve_errors=True, empty_as_none=True)
    ]
    formulas = re.findall(_FORMULA, xml)
    computed = {column for column, _, _, value in formulas if value not in (b"", b"0")}
    for column, row, kind, value in formulas:
        if (stale and column not in computed) or (not value and b'"str"' not in kind):
            rows += [[] for _ in range(int(row) - len(rows))]
            found = rows[int(row) - 1]
            found += [None] * (width - len(found))
            found[_column(column) - 1] = UNSAVED
    for (top, left), (bottom, _) in cells.merged_cell_ranges:
        for row in rows[top : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return [row + [None] * (width - len(row)) for row in rows]


def _column(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**k for k, letter in enumerate(reversed(letters)))
