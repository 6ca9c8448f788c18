"""Columns of dates, which a model takes as numbers."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_tables import columns
from riskzoo_tables.numerals import MISSING_NUMBERS

_SAMPLE = 200
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?, \d{{4}})([ T]|$)",
    re.IGNORECASE,
)
_FORMATS = ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y")


def holds_dates(distinct: pd.Index) -> bool:
    """Tell whether a column's distinct values are mostly dates, in any usual notation."""
    cells = [str(cell) for cell in distinct[:_SAMPLE].tolist()]
    found = [bool(_DATE.match(cell)) for cell in cells if cell not in MISSING_NUMBERS]
    return 2 * sum(found) > len(found) > 0


def days(frame: pd.DataFrame, name: str) -> NDArray[np.float64]:
    """Read dates as days since 1970, unless day and month could be either way round."""
    column = frame[name]
    if column.dtype.kind != "M":
        column = column.astype("string").str.strip()
        column = column.mask(column.isin(MISSING_NUMBERS))
    present = column.notna().to_numpy()
    readings = [_read(column, "ISO8601")]
    if np.isnan(readings[0][present]).any():
        readings += [_read(column, notation) for notation in _FORMATS]
        readings.sort(key=lambda values: int(np.isnan(values).sum()))
    best, fix = readings[0], f"Write dates like 2024-01-31, or pass --drop {name!r}."
    columns.refuse(frame, name, np.isnan(best) & present, f"it cannot be read as a date. {fix}")
    if len(readings) > 1 and not np.isnan(readings[1][present]).any():
        differ = (readings[1] != best) & present
        columns.refuse(frame, name, differ, f"day and month could be either way round. {fix}")
    return best


def moments(frame: pd.DataFrame, name: str) -> NDArray[np.float64] | None:
    """Return a column of numbers or of dates as numbers, and None for any other column."""
    if frame[name].dtype.kind == "M" or holds_dates(columns.factorized(frame[name])[1]):
        return days(frame, name)
    values = columns.parse_column(frame, name).values
    return None if np.isnan(values).any() else values


def _read(column: pd.Series, notation: str) -> NDArray[np.float64]:
    dates = pd.to_datetime(column, format=notation, utc=True, errors="coerce")
    moments = dates.dt.tz_localize(None).to_numpy()
    return np.asarray((moments - np.datetime64(0, "s")) / np.timedelta64(1, "D"))
