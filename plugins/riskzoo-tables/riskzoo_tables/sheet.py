"""Making a DataFrame of the cells below a header."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from riskzoo_tables import numerals
from riskzoo_tables.footer import end_of_data
from riskzoo_tables.header import Row, numbered


def build_frame(
    header: Row | None, cells: list[pa.Array], lines: NDArray[Any], attrs: dict[str, Any]
) -> pd.DataFrame:
    """Take columns of text or of floats; drop empty rows and totals, and convert the numbers."""
    given = numbered(len(cells)) if header is None else [" ".join(name.split()) for name in header]
    # numpy.savetxt writes its header as a comment.
    given = [name.removeprefix("# ") if len(given) == 1 else name for name in given]
    given += [""] * (len(cells) - len(given))
    kept = [k for k, c in enumerate(cells) if (header and given[k]) or not _blank(c).all()]
    names = [given[k] or f"Unnamed: {k}" for k in kept]
    cells = [cells[k] for k in kept]
    if not cells:
        return pd.DataFrame()
    # In a single column, an empty row is a missing value.
    if len(cells) > 1 and (empty := _empty_rows(cells)).any():
        full = pa.array(~empty)
        cells, lines = [column.filter(full) for column in cells], lines[~empty]
    end = end_of_data(cells, lines, attrs)
    cells = [column[:end] for column in cells] if end < len(lines) else cells
    table = pa.table([numerals.converted(c, attrs["decimal"]) for c in cells], numbered(len(cells)))
    frame = table.to_pandas(types_mapper={pa.string(): pd.StringDtype("pyarrow")}.get)
    frame.columns, frame.index, frame.attrs = names, lines[:end], attrs
    return frame


def _blank(cells: pa.Array) -> NDArray[np.bool_]:
    cells = numerals.trimmed(cells) if pa.types.is_string(cells.type) else cells
    return np.asarray(cells.is_null().to_numpy(zero_copy_only=False))


def _empty_rows(cells: list[pa.Array]) -> NDArray[np.bool_]:
    if any(pa.types.is_floating(column.type) and not column.null_count for column in cells):
        return np.zeros(len(cells[0]), bool)
    empty = _blank(cells[0]).copy()
    for column in cells[1:]:
        rows = np.flatnonzero(empty)
        if not len(rows):
            break
        empty[rows] = _blank(column.take(rows))
    return empty
