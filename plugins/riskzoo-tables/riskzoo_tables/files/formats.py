"""Tables whose cells have types of their own: binary files, JSON and objects in memory."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from riskzoo_core import RiskzooError
from riskzoo_tables.files.sheet import count_lines, numbered, require_size

_TYPED_LINES = 500
_JSON_TYPES = (pa.int64(), pa.float64(), pa.bool_())


def from_memory(table: Any) -> pd.DataFrame:
    """Convert any library's data frame, a dict of columns or a list of dicts."""
    try:
        if isinstance(table, Mapping):
            table = pd.DataFrame(dict(table))
        elif isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
            table = pd.DataFrame(list(table), dtype=object)
        elif not isinstance(table, pd.DataFrame):
            import narwhals

            table = _from_arrow(narwhals.from_native(table).lazy().collect().to_arrow())
    except (TypeError, ValueError) as error:
        raise RiskzooError(
            f"A table is a file, a data frame, a dict of columns or a list of dicts. {error}"
        ) from error
    return table.rename(columns=str)


def read_arrow(path: Path) -> pd.DataFrame:
    """Read Feather, Parquet, or a folder of Parquet files with its partitions as columns."""
    from pyarrow import dataset

    path.stat()
    kind = "ipc" if path.suffix.lower() in (".feather", ".arrow") else "parquet"
    files = dataset.dataset(path, format=kind, partitioning="hive" if path.is_dir() else None)
    require_size(files.count_rows(), len(files.schema), str(path))
    return _from_arrow(files.to_table())


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    # Whole numbers stay whole beside a missing cell, as floats would merge long identifiers.
    frame = table.to_pandas(integer_object_nulls=True).rename(columns=str)
    named = [name for name in frame.index.names if name not in (None, *frame)]
    return frame.reset_index(named)[[*frame, *named]] if named else frame


def _read_array(path: Path) -> pd.DataFrame:
    array = np.lib.format.open_memmap(path, mode="r")
    if array.ndim not in (1, 2) or array.dtype.kind == "c":
        raise RiskzooError(
            f"{path} holds {array.dtype} of shape {array.shape}. Save a vector or a matrix."
        )
    frame = pd.DataFrame(array.astype(array.dtype.newbyteorder("="), subok=False), copy=False)
    return frame if array.dtype.names else frame.set_axis(numbered(frame.shape[1]), axis=1)


READERS: dict[str, Callable[[Path], pd.DataFrame]] = {
    **dict.fromkeys((".parquet", ".pq", ".feather", ".arrow"), read_arrow),
    ".npy": _read_array,
    ".dta": pd.read_stata,
}


def read_json(content: bytes, source: str) -> pd.DataFrame:
    """Read one object a line, an array of objects, or an object of columns."""
    with suppress(pa.ArrowException):
        if (frame := _regular_json_lines(content)) is not None:
            return frame
    whole = None
    with suppress(json.JSONDecodeError):
        whole = json.loads(content)
    if isinstance(whole, dict) and all(isinstance(cells, list | dict) for cells in whole.values()):
        return pd.DataFrame(whole, dtype=object)
    rows = whole if isinstance(whole, list) else map(bytes.decode, content.splitlines())
    unit, records = "row" if rows is whole else "line", {}
    for number, row in enumerate(rows, 1):
        with suppress(json.JSONDecodeError):
            row = row if rows is whole else json.loads(row)
        if isinstance(row, dict):
            records[number] = row
        elif text := str(row).strip():
            raise RiskzooError(
                f'{source}, {unit} {number}: {text[:60]!r} is not a JSON object like {{"loss": 1}}.'
            )
    # Rows that each bring new keys, such as {"id7": 0.5}, would make a vast, empty table.
    if len(set().union(*records.values())) > 50 * max(map(len, records.values()), default=0):
        raise RiskzooError(f"The rows of {source} do not share their keys. Use one a column.")
    frame = pd.DataFrame(list(records.values()), index=list(records), dtype=object)
    frame.attrs = {"unit": unit}
    return frame


def _regular_json_lines(content: bytes) -> pd.DataFrame | None:
    """Arrow is ten times as fast, where every line keeps to the keys and types of the first few."""
    head = arrow_json.read_json(BytesIO(b"".join(islice(BytesIO(content), _TYPED_LINES))))
    count = count_lines(content)
    if count * head.num_columns > len(content) or any(map(pa.types.is_nested, head.schema.types)):
        return None
    # Dates stay as they were written.
    types = {f.name: f.type if f.type in _JSON_TYPES else "string" for f in head.schema}
    options = arrow_json.ParseOptions(pa.schema(types), unexpected_field_behavior="error")
    table = arrow_json.read_json(pa.BufferReader(content), parse_options=options)
    # Floats would merge long identifiers.
    sizes = (pc.max(pc.abs(column)).as_py() or 0 for column in table if column.type == pa.float64())
    if len(table) != count or max(sizes, default=0) >= 2**53:
        return None
    frame = _from_arrow(table).set_axis(pd.RangeIndex(1, count + 1))
    frame.attrs = {"unit": "line"}
    return frame
