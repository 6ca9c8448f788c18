"""The columns that label a table's rows: their ids, clusters and groups."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_tables import as_frame, columns, read_groups


def ids(frame: pd.DataFrame, column: str | None) -> NDArray[Any]:
    """Return what names each row, which by default is its position."""
    if column is None:
        return np.arange(len(frame))
    name = columns.find_column(frame, column)
    found = columns.labels(frame, name, allow_missing=False, keep_case=True)
    reason = "an earlier row has that id. Use --cluster for a column that rows share."
    columns.refuse(frame, name, pd.Index(found, dtype=object).duplicated(), reason)
    return found


def clusters(frame: pd.DataFrame, column: str | None) -> NDArray[Any] | None:
    """Return each row's cluster, if a column gives it."""
    if column is None:
        return None
    return columns.labels(frame, column, allow_missing=False, keep_case=True)


def groups(
    frames: Mapping[str, pd.DataFrame], bands: Sequence[str], respell: bool
) -> dict[str, dict[str, NDArray[np.str_]]]:
    """Return each group column's labels in each frame. ``respell`` gives all one spelling."""
    by_frame = [read_groups(frame, bands) for frame in frames.values()]
    found = {}
    for name, *each in zip(by_frame[0], *(read.values() for read in by_frame), strict=True):
        if len(each) > 1 and respell:
            joined = columns.labels(as_frame({name: np.concatenate(each)}), name)
            each = np.split(joined, np.cumsum(list(map(len, each)))[:-1])
        found[name] = dict(zip(frames, each, strict=True))
    return found
