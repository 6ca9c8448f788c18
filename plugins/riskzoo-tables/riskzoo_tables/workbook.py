"""Reading a sheet of an xlsx workbook."""

import warnings
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa

from riskzoo_core import RiskzooError, unknown
from riskzoo_tables.columns import label_of
from riskzoo_tables.header import HEAD_ROWS, find_header, is_number
from riskzoo_tables.sheet import build_frame

MAX_UNPACKED_BYTES = 2**30
MAX_CELLS = 20_000_000


def read_workbook(path: Path, sheet_name: str | None) -> pd.DataFrame:
    """Read the named sheet, or the only one that holds a table."""
    with ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise RiskzooError(f"{path} unpacks to more than 1 GiB. Save it as CSV or Parquet.")
    # openpyxl warns of styles and extensions, which have no bearing on the values.
    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore")
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        rows = _rows(_choose(book.worksheets, sheet_name, path), path)
    while rows and not any(rows[-1]):
        rows.pop()
    position, start = find_header(rows[:HEAD_ROWS])
    header = None if position is None else rows[position]
    columns = zip_longest(header or [], *rows[start:], fillvalue="")
    cells = [pa.array(column[1:], pa.string()) for column in columns]
    attrs = {"source": str(path), "unit": "row", "decimal": None}
    return build_frame(header, cells, np.arange(start + 1, len(rows) + 1), attrs)


def _choose(sheets: list[Any], name: str | None, path: Path) -> Any:
    for sheet in sheets:
        # Some programs record a wrong size, which would cut the table short.
        sheet.reset_dimensions()
    if name is not None:
        for sheet in sheets:
            if sheet.title == name:
                return sheet
        raise unknown(f"sheet of {path}:", name, (sheet.title for sheet in sheets))
    shown = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    tables = [sheet for sheet in shown if _holds_table(sheet)] or shown[:1]
    if len(tables) > 1:
        raise RiskzooError(
            f"{path} has tables on the sheets {', '.join(repr(sheet.title) for sheet in tables)}. "
            f"Name one, as in {f'{path}#{tables[0].title}'!r}."
        )
    return tables[0]


def _holds_table(sheet: Any) -> bool:
    head = islice(sheet.iter_rows(values_only=True), HEAD_ROWS)
    return sum(any(is_number(str(cell)) for cell in row) for row in head) > 1


def _rows(sheet: Any, path: Path) -> list[list[str]]:
    rows: list[list[str]] = []
    width = 1
    for row in sheet.iter_rows(values_only=True):
        cells = [
            "" if cell is None else cell if type(cell) is str else label_of(cell) for cell in row
        ]
        while cells and not cells[-1]:
            cells.pop()
        rows.append(cells)
        width = max(width, len(cells))
        if width * len(rows) > MAX_CELLS:
            raise RiskzooError(f"{path} has over {MAX_CELLS:,} cells. Save it as CSV or Parquet.")
    return rows
