"""A column's cells, and naming one of them in a message.

A frame that was read from a file has its lines as its index, so that an error can name the line.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_core import RiskzooError

UNSAVED = "(a formula)"
"""Stands for a workbook's formula that has no saved value."""


def factorized(column: pd.Series) -> tuple[NDArray[np.intp], pd.Index]:
    """Return each cell's position among the distinct values, which is -1 for a missing one."""
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise RiskzooError(
            f"The column {column.name!r} holds lists or records. Give each item its own column."
        ) from None
    if column.dtype == object and UNSAVED in distinct:
        reason = (
            "its value was never saved. Open the workbook in a spreadsheet program and save it."
        )
        refuse(column.to_frame(), str(column.name), codes == distinct.get_loc(UNSAVED), reason)
    return codes, distinct


def refuse(frame: pd.DataFrame, name: str, wrong: NDArray[np.bool_], reason: str) -> None:
    """Raise for the first cell of a column that is ``wrong``, if any, naming its line and value."""
    if wrong.any():
        rows = np.flatnonzero(wrong)
        cell = frame[name].iloc[rows[0]]
        text = "" if pd.isna(cell) is True else str(cell).strip()
        holds = f"holds {text[:60]!r}" if text else "is empty"
        others = f" {len(rows):,} cells of the column are so." if len(rows) > 1 else ""
        raise RiskzooError(f"{place(frame, rows[0])}: {name!r} {holds}, but {reason}{others}")


def place(frame: pd.DataFrame, position: int) -> str:
    """Name a row in a message."""
    return f"{source_of(frame)}, {frame.attrs.get('unit', 'row')} {frame.index[position]}"


def source_of(frame: pd.DataFrame) -> str:
    """Name a table in a message."""
    return str(frame.attrs.get("source", "the table"))
