"""Writing records as a DataFrame, or as CSV that is safe in a spreadsheet."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from riskzoo_core import atomic

if TYPE_CHECKING:
    from pandas import DataFrame

_FORMULA_START = r"^(?=\s*[=+\-@]|[\t\r])(?! *[+-][\d., ]*(?:\d[eE][+-]?\d+|\d ?%)?$)"


def to_frame(records: Iterable[Mapping[str, Any]]) -> DataFrame:
    """Return the records as a DataFrame."""
    import pandas as pd

    return pd.DataFrame(list(records))


def to_csv(frame: DataFrame) -> str:
    """Write CSV in which an apostrophe precedes text that a spreadsheet would run as a formula."""
    safe = frame.copy()
    for column in safe.select_dtypes(exclude=["number", "bool", "datetime"]):
        # Arrow rules out a column at once, and Python would go through its cells.
        if safe[column].astype("string[pyarrow]").str.match(r"\W").any():
            safe[column] = safe[column].astype(object).replace(_FORMULA_START, "'", regex=True)
    safe.columns = (
        safe.columns.astype(str).astype(object).str.replace(_FORMULA_START, "'", regex=True)
    )
    text: str = safe.to_csv(index=False, lineterminator="\n")
    return text


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file atomically."""
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")
