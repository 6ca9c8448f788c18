"""Putting a column's values into a few bins, from which conditions are made."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_assessment.statistics.measures import Codes, Floats
from riskzoo_core import RiskzooError
from riskzoo_tables import OrderedColumn, columns

_MOST_LEVELS = 200
_PEEK = 30
_SECONDS_A_DAY = 86_400
_CODE = re.compile(r"\s*0\d+\s*")


@dataclass(frozen=True, eq=False)
class BinnedColumn:
    """A column, and the bin of each row that is searched.

    Numbers and dates have a bin below each cut, one above the last, and one for blanks. A category
    has a bin for each level and, if it is ``open``, a last one for all rarer levels.

    Attributes:
        values: Of the searched rows, with dates as days since 1970. None for a category.
        levels: Each level's label, and the ways in which the cells spell it.
    """

    cells: pd.Series
    bins: Codes
    values: NDArray[np.floating[Any]] | None = None
    holds_dates: bool = False
    cuts: Floats = field(default_factory=lambda: np.empty(0))
    levels: dict[str, list[Any]] = field(default_factory=dict)
    open: bool = False

    @property
    def size(self) -> int:
        """The number of bins."""
        return len(self.levels) + self.open if self.values is None else len(self.cuts) + 2


def binned(cells: pd.Series, rows: Codes, most_cuts: int) -> BinnedColumn | None:
    """Choose bins from the given rows, or return None if they offer no condition."""
    if cells.dtype.kind in "iufmM":
        return _ordered(cells, *ordered_values(cells.iloc[rows]), most_cuts)
    try:
        codes, distinct = columns.factorized(cells.iloc[rows])
    except RiskzooError:
        return None
    if not isinstance(cells.dtype, pd.CategoricalDtype) and _may_be_ordered(distinct):
        with suppress(RiskzooError):
            # Most text that is no number fails here, before the whole column is read.
            ordered_values(cells.iloc[rows[np.unique(codes, return_index=True)[1]]])
            values, holds_dates = ordered_values(cells)
            return _ordered(cells, values[rows], holds_dates, most_cuts)
    return _category(cells, codes, distinct)


def ordered_values(cells: pd.Series) -> tuple[NDArray[np.floating[Any]], bool]:
    """Read numbers or dates, and tell whether they are dates. Other text is refused."""
    read = OrderedColumn.read(cells.to_frame("cells"), "cells")
    # A rule compares single-precision cells with a number that is rounded likewise.
    single = str(cells.dtype).lower() in ("float32", "float[pyarrow]")
    return read.values.astype(np.float32) if single else read.values, read.holds_dates


def as_date(days: float) -> np.datetime64:
    """Turn days since 1970 into a date, to the second."""
    return np.datetime64(round(days * _SECONDS_A_DAY), "s")


def _may_be_ordered(distinct: pd.Index) -> bool:
    """Digits with leading zeros are codes, such as postcodes."""
    texts = list(map(str, distinct[:_PEEK].tolist()))
    with_digits = sum(any(map(str.isdigit, text)) for text in texts)
    return 2 * with_digits > len(texts) and not any(map(_CODE.fullmatch, texts))


def _ordered(
    cells: pd.Series, searched: NDArray[Any], holds_dates: bool, most_cuts: int
) -> BinnedColumn | None:
    ordered = np.sort(searched[np.isfinite(searched)])
    if not len(ordered):
        return None
    marks = ordered[np.append(True, ordered[1:] > ordered[:-1])]
    if len(marks) > most_cuts:
        marks, counts = np.unique(
            ordered[np.linspace(0, len(ordered) - 1, most_cuts).astype(int)], return_counts=True
        )
        # A value that many rows share, such as 0, gets a bin of its own.
        shared = marks[counts > 1]
        beside = [ordered.searchsorted(shared) - 1, ordered.searchsorted(shared, "right")]
        marks = np.union1d(marks, ordered.take(beside, mode="clip"))
    roundest = _roundest_date if holds_dates else _roundest
    cuts = np.unique(list(map(roundest, marks[:-1].tolist(), marks[1:].tolist())))
    bins = cuts.astype(searched.dtype).searchsorted(searched, "right")
    bins[np.isnan(searched)] = len(cuts) + 1
    return BinnedColumn(cells, bins, searched, holds_dates, cuts) if np.ptp(bins) else None


def _roundest(low: float, high: float) -> float:
    """Return the number with the fewest digits that is above ``low`` and at most ``high``.

    >>> [_roundest(*ends) for ends in [(0.46, 0.53), (1210, 1890), (-3, 2), (3, 4)]]
    [0.5, 1500.0, 0.0, 4.0]
    """
    first = -math.floor(math.log10(max(abs(low), abs(high)))) - 1
    for digits in range(max(first, -300), min(first + 16, 300)):
        for step in (10.0**-digits, 0.5 * 10.0**-digits):
            if low < (cut := round(math.floor(high / step + 1e-6) * step, digits + 1)) <= high:
                return cut
    return high


def _roundest_date(low: float, high: float) -> float:
    for unit in "YMDhms":
        seconds = as_date(high).astype(f"M8[{unit}]").astype("M8[s]").astype(np.int64)
        if (cut := int(seconds) / _SECONDS_A_DAY) > low:
            break
    return cut


def _category(cells: pd.Series, codes: Codes, distinct: pd.Index) -> BinnedColumn | None:
    """Levels that differ only in case or spaces are one, under the commonest spelling."""
    codes = np.where(codes < 0, len(distinct), codes)
    counts = np.bincount(codes)
    common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    found = iter(distinct[common[common < len(distinct)]].tolist())
    places: dict[str, tuple[int, str]] = {}
    levels: dict[str, list[Any]] = {}
    bins = np.full(len(counts), -1)
    for code in common:
        cell = next(found) if code < len(distinct) else None
        label = columns.MISSING if cell is None else columns.label_of(cell)
        bins[code], label = places.setdefault(label.casefold(), (len(places), label))
        levels.setdefault(label, []).append(cell)
    bins[bins < 0] = len(levels)
    if len(levels) < 2 or counts.max() < 2:
        return None
    return BinnedColumn(cells, bins[codes], levels=levels, open=len(counts) > len(common))
