"""Columns of dates, which a model takes as numbers."""

import re
import warnings

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_tables import columns
from riskzoo_tables.numerals import MISSING_NUMBERS

_SAMPLE = 500
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_DATE = (
    r"(?i)^\s*(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(\d{{4}}[-/.](?:\d\d?|{_MONTH})[-/.]\d\d?"
    rf"|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|[0-3]\d\.[01]\d\.\d\d"
    rf"|{_DAY}[-/ ]?{_MONTH}[-/, ]*\d{{2,4}}|{_MONTH}[- ]{_DAY}[-, ]+\d{{2,4}})(?:[ T,]+(.*))?$"
)
_CLEAR = ("%Y %m %d", "%Y %b %d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y")


def holds_dates(column: pd.Series) -> bool:
    """Tell whether a column's first values are mostly dates, in any usual notation."""
    if column.dtype.kind != "O":
        return bool(column.dtype.kind == "M")
    first = column.array[column.notna().to_numpy().nonzero()[0][:_SAMPLE]].tolist()
    found = [bool(re.match(_DATE, cell)) for cell in {*map(str, first)} - {*MISSING_NUMBERS}]
    return 2 * sum(found) > len(found)


def days(
    frame: pd.DataFrame, name: str, day_first: bool | None = None
) -> tuple[NDArray[np.float64], bool | None]:
    """Return days since 1970, and whether the day came first.

    ``day_first`` counts only where the column's own dates read well either way round.
    """
    if frame[name].dtype.kind == "M":
        return _days(frame[name], None), None
    codes, distinct = columns.factorized(frame[name])
    cells = pd.Series([*distinct.astype(str), ""], dtype=object).str.strip()
    present, iso = ~cells.isin(MISSING_NUMBERS).to_numpy(), _days(cells, "ISO8601")
    readings = {True: iso, False: iso.copy()}
    if (rest := present & np.isnan(iso)).any():
        readings[True][rest], readings[False][rest] = _both_ways(cells[rest])
    lead = np.isnan(readings[False]).sum() - np.isnan(readings[True]).sum()
    day_first = bool(lead > 0) if lead else day_first
    values, fix = (
        readings[bool(day_first)],
        f"Write dates like 2024-01-31, or pass --drop {name!r}.",
    )
    unread = present & np.isnan(values)
    columns.refuse(frame, name, unread[codes], f"it cannot be read as a date. {fix}")
    if day_first is None:
        differ = (present & (readings[True] != values))[codes]
        columns.refuse(frame, name, differ, f"day and month could be either way round. {fix}")
    return values[codes], day_first


def _both_ways(cells: pd.Series) -> list[NDArray[np.float64]]:
    """Dates and times of day are parsed apart, as each has few distinct values."""
    parts = cells.str.extract(_DATE)
    (at_date, dates), (at_time, times) = (pd.factorize(parts[k].fillna("")) for k in (0, 1))
    time = _days("1970-01-01 " + pd.Series(times, dtype=object), "mixed")[at_time]
    words = pd.Series(dates, dtype=object).str.findall(r"(?i)\d+|\b[a-z]{3}|(?<=\d)[a-z]{3}")
    words = words.str.join(" ")
    # With points, the day always comes first.
    dotted = np.array(["." in date for date in dates])
    clear = [_days(words, notation) for notation in _CLEAR]
    day, month = (
        np.fmax.reduce([*clear, _days(words, f"{order} %Y"), _days(words, f"{order} %y")])
        for order in ("%d %m", "%m %d")
    )
    return [day[at_date] + time, np.where(dotted, day, month)[at_date] + time]


def _days(cells: pd.Series, notation: str | None) -> NDArray[np.float64]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        moments = pd.to_datetime(cells, format=notation, utc=True, errors="coerce")
    since = moments.dt.tz_localize(None).to_numpy() - np.datetime64(0, "s")
    return np.asarray(since / np.timedelta64(1, "D"))
