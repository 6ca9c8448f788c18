"""The one result format: flat records, as JSON, CSV or a DataFrame."""

import math
from collections.abc import Mapping
from typing import Any

Record = dict[str, Any]

HEAVY_TAIL = "tail too heavy"
"""The reason for an end that is missing although there are enough rows."""


class _Annotated(Record):
    """A record with what only its display needs, so that all records have one shape."""

    reason: str | None
    column: str | None
    direction: int | None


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
    column: str | None = None,
    direction: int | None = None,
) -> Record:
    """Build a record. ``group`` is None for all rows, and an undefined number becomes None.

    Args:
        reason: Why an end of the interval is missing.
        column: The column that ``group`` is a label of.
        direction: 1 if higher is better here, -1 if lower is, and 0 if neither.
    """
    made = {"model": model, "split": split, "group": group, "metric": metric}
    numbers = {"value": defined(value), "low": defined(low), "high": defined(high), "n": int(n)}
    row = made | numbers | ({} if versus is None else {"versus": versus})
    if (reason, column, direction) != (None, None, None):
        row = _Annotated(row)
        row.reason, row.column, row.direction = reason, column, direction
    return row


def reason_of(row: Mapping[str, Any]) -> str | None:
    """Say why a record that an assessment made lacks one end of its interval, or both."""
    return getattr(row, "reason", None)


def explained(reason: str) -> str:
    """Put a reason in words that a sentence can use."""
    return "a few extreme rows make the tail too heavy to bound" if reason == HEAVY_TAIL else reason


def ends_of(row: Mapping[str, Any]) -> tuple[float, float]:
    """Return a record's interval, with a missing end as infinite."""
    low, high = row["low"], row["high"]
    return -math.inf if low is None else low, math.inf if high is None else high


def has_interval(row: Mapping[str, Any]) -> bool:
    """Whether a record has at least one end of an interval."""
    return row["low"] is not None or row["high"] is not None


def defined(number: float | None) -> float | None:
    """Return a number as records hold it, which is None unless it is finite."""
    return float(number) if number is not None and math.isfinite(number) else None
