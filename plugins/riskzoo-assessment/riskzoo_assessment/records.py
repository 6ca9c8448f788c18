"""The one result format: flat records, as JSON, CSV or a DataFrame."""

import math
from collections.abc import Mapping
from typing import Any

Record = dict[str, Any]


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
