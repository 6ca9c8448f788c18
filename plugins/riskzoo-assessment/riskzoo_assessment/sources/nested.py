"""Fields inside the objects of a JSON log, named as ``doc.subject`` or ``scores.0``."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from riskzoo_tables import columns


def with_nested(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Add a column for each name that is a path into another column's cells."""
    found = {}
    for name in names:
        # A group's rule for bands follows a colon.
        for path in {name, name.partition(":")[0]}:
            column, *keys = path.split(".")
            if keys and column in frame.columns and not columns.has_column(frame, path):
                cells = [_at(cell, keys) for cell in frame[column]]
                if any(cell is not None for cell in cells):
                    found[path] = pd.Series(cells, frame.index, dtype=object)
    return frame.assign(**found) if found else frame


def _at(cell: Any, keys: list[str]) -> Any:
    for key in keys:
        if isinstance(cell, list | np.ndarray):
            cell = {str(place): item for place, item in enumerate(cell)}
        cell = cell.get(key) if isinstance(cell, dict) else None
    return cell
