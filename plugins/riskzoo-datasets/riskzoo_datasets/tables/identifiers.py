"""Columns that tell the order of the rows, and so give away a target that they are sorted by."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from riskzoo_tables import columns

SAVED_INDEX = "Unnamed: 0"
"""The name of the index that pandas saves."""

_LONG_RUN = 20

_log = logging.getLogger(__name__)


def id_columns(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Return the columns that are named like an id, hold no fraction and differ in every row."""
    found = []
    for name in filter(columns.ID_NAME.fullmatch, names):
        cells, values = frame[name].dropna(), columns.parse_column(frame, name).values
        if len(cells) > 1 and cells.is_unique and not (np.floor(values) < values).any():
            _log.warning("%r names the rows, so it is not a feature.", name)
            found.append(name)
    return found


def warn_of_counters(frame: pd.DataFrame, features: Sequence[str]) -> None:
    """Name a count of the rows under another name. It stays a feature, as it may be a time."""
    runs = [[str(first + k) for k in range(_LONG_RUN)] for first in (0, 1)]
    for name, cells in zip(frame.columns, frame.iloc[:_LONG_RUN].to_numpy(object).T, strict=True):
        if list(map(str, cells)) in runs and name in features:
            _log.warning("%r counts the rows. If it only names them, pass --id %r.", name, name)
