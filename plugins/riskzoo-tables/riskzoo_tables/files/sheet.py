"""A sheet of cells, from text or a workbook: its size, its names and its empty parts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from riskzoo_core import RiskzooError
from riskzoo_tables.files.footer import without_footer

MAX_COLUMNS, MAX_CELLS = 100_000, 10**9


def require_size(rows: int, width: int, source: str, limit: int = MAX_CELLS) -> None:
    """Refuse a table that is past the limits, before it is built."""
    if width > MAX_COLUMNS:
        raise RiskzooError(f"{source} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
    if rows * width > limit:
        raise RiskzooError(f"{source} has over {limit:,} cells, the limit for its format.")


def count_lines(content: bytes) -> int:
    """Count the lines of a text, several times as fast as ``bytes.count`` does."""
    pieces = np.array_split(np.frombuffer(content, np.uint8), len(content) // 2**18 + 1)
    ends = sum(int(np.count_nonzero(piece == ord("\n"))) for piece in pieces)
    return (ends or content.count(b"\r")) + (not content.endswith((b"\n", b"\r")))


def numbered(count: int) -> list[str]:
    """Name the columns of a table that has no header."""
    return [f"column_{number}" for number in range(1, count + 1)]


def trim(header: Sequence[str], cells: pd.DataFrame, keep_empty: bool) -> pd.DataFrame:
    """Name the columns, and leave out the empty ones, the empty rows, the totals and the notes."""
    # numpy.savetxt writes its header as a comment.
    given = [" ".join(name.split()).removeprefix("# " * (len(header) == 1)) for name in header]
    names = [name or f"Unnamed: {k}" for k, name in enumerate(given)] or numbered(cells.shape[1])
    kept = [
        k for k in range(len(names)) if any(given[k : k + 1]) or not _all_blank(cells.iloc[:, k])
    ]
    cells.columns = names
    whole = cells if len(kept) == len(names) else cells.iloc[:, kept]
    # In a single column, an empty row is a missing value.
    frame = whole[~empty] if len(kept) > 1 and (empty := empty_rows(whole)).any() else whole
    frame = without_footer(frame)
    if keep_empty and len(kept) > 1 and not frame.empty:
        frame = whole.loc[: frame.index[-1]]
        frame.attrs["empty_rows"] = True
    return frame


def _blank(cells: pd.Series) -> NDArray[np.bool_]:
    if cells.dtype.kind in "if":
        return np.array(cells.isna(), bool)
    text = pa.array(cells.astype("string[pyarrow]").array)
    return np.array(pc.or_(pc.utf8_is_space(text), pc.equal(text, "")).fill_null(True), bool)


def _all_blank(cells: pd.Series) -> bool:
    return bool(_blank(cells.iloc[:1]).all() and _blank(cells).all())


def empty_rows(frame: pd.DataFrame) -> NDArray[np.bool_]:
    """Tell which rows have nothing in any cell."""
    empty = _blank(frame.iloc[:, 0])
    for k in range(1, frame.shape[1]):
        if not empty.any():
            break
        empty[empty] = _blank(frame.iloc[empty, k])
    return empty
