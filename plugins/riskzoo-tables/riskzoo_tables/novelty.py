"""Telling the user where a new table is unlike the training rows."""

import logging
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_core import RiskzooError
from riskzoo_tables import columns
from riskzoo_tables.features import Number

_SMALL_EXPOSURE = 5

_log = logging.getLogger(__name__)


def check_number(frame: pd.DataFrame, name: str, number: Number, values: NDArray[Any]) -> None:
    """Warn of a column's blank cells, and of numbers far outside the range of training."""
    check_blanks(frame, name, np.isnan(values), number.flag_missing)
    warn_of(frame, name, _far_outside(number, values), "far outside the range of the training rows")


def check_exposures(frame: pd.DataFrame, name: str, number: Number, values: NDArray[Any]) -> None:
    """Warn of exposures that seem to be in another unit than in training, such as days."""
    # A larger unit moves every value towards 0, which is never far from the training range.
    all_small = len(values) > 1 and values.max() < number.fill / _SMALL_EXPOSURE
    what = f"far from its training value of about {number.fill:g}, as if in another unit,"
    warn_of(frame, name, (values > 0) & (_far_outside(number, values) | all_small), what)


def _far_outside(number: Number, values: NDArray[Any]) -> NDArray[np.bool_]:
    if number.low is None or number.high is None:
        return np.zeros(len(values), bool)
    margin = number.high - number.low + 1e-9 * abs(number.high)
    return (values < number.low - margin) | (values > number.high + margin)


def check_blanks(frame: pd.DataFrame, name: str, blank: NDArray[np.bool_], seen: bool) -> None:
    """Warn of blank cells, and refuse a column of nothing else unless training has ``seen`` one."""
    if len(blank) > 1 and blank.all() and not seen:
        raise RiskzooError(
            f"{columns.source_of(frame)}: {name!r} is blank in every row, and was in none of the "
            "training rows. Fill it in, or train with --drop."
        )
    warn_of(frame, name, blank, "blank" if seen else "blank, which it never was in training,")


def warn_of(frame: pd.DataFrame, name: str, odd: NDArray[np.bool_], what: str) -> None:
    """Count the cells that are ``odd``, if any, and name the first."""
    if odd.any():
        cell = frame[name].iloc[first := int(odd.argmax())]
        where = columns.place(frame, first) + ("" if pd.isna(cell) else f": {str(cell)[:60]!r}")
        _log.warning("%r is %s in %d of %d rows (%s).", name, what, odd.sum(), len(odd), where)
