"""The one result format: flat records, as JSON, CSV or a DataFrame."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame

Record = dict[str, Any]

_FORMULA_START = r"^(?=\s*[=+\-@]|[\t\r])(?![+-]?\d+(?:\.\d+)?$)"


class _Withheld(Record):
    """A record without an interval. The reason rides along, so that every record has one shape."""

    reason: str


def record(
    model: str | None,
    split: str | None,
    group: str | None,
    metric: str,
    value: float | None,
    low: float | None = None,
    high: float | None = None,
    *,
    n: int,
    versus: str | None = None,
    reason: str | None = None,
) -> Record:
    """Build a record. ``group`` is None for all rows, and an undefined number becomes None."""
    made = {"model": model, "split": split, "group": group, "metric": metric}
    numbers = {"value": _defined(value), "low": _defined(low), "high": _defined(high), "n": int(n)}
    row = made | numbers | ({} if versus is None else {"versus": versus})
    if reason is not None:
        row = _Withheld(row)
        row.reason = reason
    return row


def reason_of(row: Mapping[str, Any]) -> str | None:
    """Say why a record that an assessment made has no interval."""
    return row.reason if isinstance(row, _Withheld) else None


def _defined(number: float | None) -> float | None:
    return float(number) if number is not None and math.isfinite(number) else None


def to_json(records: Iterable[Mapping[str, Any]]) -> str:
    """Write strict JSON, one record a line."""
    return "[\n" + ",\n".join(json.dumps(row, allow_nan=False) for row in records) + "\n]"


def to_frame(records: Iterable[Mapping[str, Any]]) -> DataFrame:
    """Return the records as a DataFrame."""
    import pandas as pd

    return pd.DataFrame(list(records))


def to_csv(frame: DataFrame) -> str:
    """Write CSV in which an apostrophe precedes text that a spreadsheet would run as a formula."""
    safe = frame.copy()
    for column in safe.select_dtypes(exclude=["number", "bool", "datetime"]):
        safe[column] = safe[column].astype(object).replace(_FORMULA_START, "'", regex=True)
    safe.columns = (
        safe.columns.astype(str).astype(object).str.replace(_FORMULA_START, "'", regex=True)
    )
    text: str = safe.to_csv(index=False, lineterminator="\n")
    return text
