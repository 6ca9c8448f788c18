"""Writing results with the digits that their intervals justify."""

import math
from collections.abc import Mapping
from typing import Any

from riskzoo_assessment.records import ends_of, has_interval, reason_of

_MOST_DIGITS = 9


def write_number(value: float | None, digits: int = 4, scale: float | None = None) -> str:
    """Write significant digits, counted from the first of ``scale``, and every whole unit.

    >>> [write_number(x) for x in (0.8, 12345.6, 2.6e7, -1.234e-7, None)]
    ['0.8000', '12346', '2.600e7', '-1.234e-7', 'undefined']
    """
    if value is None or not math.isfinite(value):
        return "undefined"
    size, value = abs(scale or value), value + 0.0
    if size and not 1e-4 <= size < 1e6:
        mantissa, _, exponent = f"{value:.{digits - 1}e}".partition("e")
        return f"{mantissa}e{int(exponent)}" if value else "0"
    return f"{value:.{max(digits - 1 - math.floor(math.log10(size or 1)), 0)}f}"


def write_record(row: Mapping[str, Any]) -> tuple[str, str, str]:
    """Write a record's value and bounds. The bounds are empty where it has none.

    >>> write_record({"value": 1000.123, "low": 1000.08, "high": 1000.17})
    ('1000.12', '1000.08', '1000.17')
    >>> write_record({"value": 12.34, "low": 5.678, "high": None})
    ('12.3', '5.7', 'inf')
    """
    value, (low, high) = row["value"], ends_of(row)
    if value is None or not has_interval(row):
        return write_number(value, *precision_of(row)), "", ""
    middle, below, above = (
        str(x) if math.isinf(x) else write_number(x, *precision_of(row)) for x in (value, low, high)
    )
    return middle, below, above


def precision_of(row: Mapping[str, Any]) -> tuple[int, float | None]:
    """Return the digits and the scale to write a record with. They tell it from any ``limit``."""
    value, (low, high) = row["value"], ends_of(row)
    if value is None or not has_interval(row):
        return 3 if reason_of(row) else 4, None
    half_width = min(value - low, high - value) or high - low
    half_width = half_width if math.isfinite(half_width) else 0.0
    scale, digits = max(abs(value), half_width), 3
    if half_width > 1e-12 * scale:
        needed = math.floor(math.log10(scale)) - math.floor(math.log10(half_width)) + 1
        digits = min(max(digits, needed), _MOST_DIGITS)
    if (limit := row.get("limit")) is not None:
        others = [x for x in (value, low, high) if not math.isclose(x, limit)]
        while digits < _MOST_DIGITS and write_number(limit, digits, scale) in (
            write_number(x, digits, scale) for x in others
        ):
            digits += 1
    return digits, scale


def write_count(count: int, noun: str) -> str:
    """Write a count with its noun.

    >>> write_count(1, "row"), write_count(1200, "loss")
    ('1 row', '1,200 losses')
    """
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def write_share(share: float) -> str:
    """Write a percentage that is 0% or 100% only when it is exactly so.

    >>> [write_share(x) for x in (0.256, 0.031, 0.0002, 0.998, 1)]
    ['26%', '3.1%', '0.02%', '99.8%', '100%']
    """
    # Two sums of the same rows must not round to different sides of 76.5%.
    share = round(share, 12)
    rest = min(abs(share), abs(1 - share))
    if rest < 1e-9 or rest >= 0.1:
        return f"{share:.0%}"
    return f"{share:.{max(1, -math.floor(math.log10(100 * rest)))}%}"
