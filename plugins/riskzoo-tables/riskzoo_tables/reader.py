"""The one reader of users' files."""

import csv
import gzip
import io
import json
import zlib
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa

from riskzoo_core import RiskzooError
from riskzoo_tables.delimited import read_delimited
from riskzoo_tables.header import numbered

MAX_TEXT_BYTES = 2 * 2**30
MAX_PARQUET_CELLS = 10**9

_FORMATS = "CSV, TSV, xlsx, Parquet, JSON Lines or npy"
_UNREADABLE = {".xls", ".xlsb", ".ods", ".zip", ".npz", ".pkl", ".pickle", ".pt", ".feather"}
_DAMAGE = (BadZipFile, EOFError, KeyError, SyntaxError, ValueError, csv.Error, zlib.error)


def read_table(path: str | Path) -> pd.DataFrame:
    """Read CSV or TSV (gzipped too), xlsx, Parquet, JSON Lines or npy, by the file's suffix.

    Titles, empty rows and totals are left out. Columns of plain numbers are converted; read any
    column through :mod:`riskzoo_tables.columns`, which checks its cells. The index holds each
    row's line in the file. ``book.xlsx#Costs`` names a sheet.
    """
    path, sheet = Path(path).expanduser(), None
    if ".xlsx#" in path.name and not path.exists():
        stem, _, sheet = path.name.partition(".xlsx#")
        path = path.with_name(f"{stem}.xlsx")
    try:
        frame = _read(path, sheet)
    except RiskzooError:
        raise
    except UnicodeDecodeError as error:
        raise RiskzooError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except OSError as error:
        raise RiskzooError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (*_DAMAGE, pa.ArrowException, RecursionError) as error:
        raise RiskzooError(
            f"Cannot read {path}, which is damaged or not what its suffix says: {error}"
        ) from error
    if frame.empty:
        raise RiskzooError(f"{path} has no rows of data.")
    if not frame.attrs.get("unit"):
        frame.index = pd.RangeIndex(1, len(frame) + 1)
    frame.attrs = {"unit": "row", **frame.attrs, "source": str(path)}
    return frame


def _read(path: Path, sheet: str | None) -> pd.DataFrame:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _UNREADABLE:
        raise RiskzooError(f"{path} is in a format that cannot be read. Save it as {_FORMATS}.")
    if suffix in (".xlsx", ".xlsm"):
        from riskzoo_tables.workbook import read_workbook

        return read_workbook(path, sheet)
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path)
    if suffix == ".npy":
        return _read_array(path)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _read_json_lines(_content(path), path)
    return read_delimited(_content(path), str(path))


def _content(path: Path) -> bytes:
    too_large = RiskzooError(f"{path} holds more than 2 GiB of text. Save it as Parquet.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise too_large
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    content = io.BytesIO()
    with gzip.open(path) as file:
        while piece := file.read(2**24):
            content.write(piece)
            if content.tell() > MAX_TEXT_BYTES:
                raise too_large
    return content.getvalue()


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    with path.open("rb") as handle:
        file = parquet.ParquetFile(handle)
        if file.metadata.num_rows * file.metadata.num_columns > MAX_PARQUET_CELLS:
            raise RiskzooError(f"{path} has over {MAX_PARQUET_CELLS:,} cells. Use fewer rows.")
        table = file.read()
    # pandas stores an index that has no name under this one.
    return _from_arrow(
        table.drop_columns(
            [name for name in table.column_names if name.startswith("__index_level")]
        )
    )


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    """Whole numbers stay whole beside a missing cell: floats would merge long identifiers."""
    return table.to_pandas(ignore_metadata=True, integer_object_nulls=True)


def _read_array(path: Path) -> pd.DataFrame:
    array = np.lib.format.open_memmap(path, mode="r")
    if array.ndim not in (1, 2) or array.dtype.kind == "c":
        raise RiskzooError(
            f"{path} holds {array.dtype} of shape {array.shape}. Save a vector or a matrix."
        )
    frame = pd.DataFrame(array.astype(array.dtype.newbyteorder("="), subok=False), copy=False)
    if array.dtype.names is None:
        frame.columns = numbered(frame.shape[1])
    return frame


def _require_shared_keys(content: bytes, path: Path) -> None:
    """Lines that each bring new keys, such as {"id7": 0.5}, would make a vast, empty table."""
    starts = range(0, len(content), max(len(content) // 200, 1))
    seen: set[str] = set()
    widest = 0
    for start in {content.rfind(b"\n", 0, position) + 1 for position in starts}:
        end = content.find(b"\n", start)
        with suppress(ValueError, TypeError):
            keys = set(json.loads(content[start : end if end >= 0 else None]))
            seen |= keys
            widest = max(widest, len(keys))
    if len(seen) > 50 * widest:
        raise RiskzooError(
            f"The lines of {path} do not share their keys. Use one key for each column, as in "
            '{"id": 7, "loss": 0.5}.'
        )


def _read_json_lines(content: bytes, path: Path) -> pd.DataFrame:
    from pyarrow import json as arrow_json

    _require_shared_keys(content, path)
    with suppress(pa.ArrowException):
        table = arrow_json.read_json(pa.BufferReader(content))
        if len(table) == content.count(b"\n") + (not content.endswith(b"\n")):
            frame = _from_arrow(table)
            frame.index, frame.attrs = pd.RangeIndex(1, len(frame) + 1), {"unit": "line"}
            return frame
    # Arrow takes no column of mixed types, and counts no lines.
    records = {}
    for number, line in enumerate(content.decode("utf-8-sig").split("\n"), 1):
        if line.strip():
            with suppress(json.JSONDecodeError):
                records[number] = json.loads(line)
            if not isinstance(records.get(number), dict):
                raise RiskzooError(
                    f"{path}, line {number}: {line.strip()[:60]!r} is not a JSON object. Write "
                    'one on each line, as in {"loss": 0.5}.'
                )
    frame = pd.DataFrame(list(records.values()), index=list(records), dtype=object)
    frame.attrs = {"unit": "line"}
    return frame
