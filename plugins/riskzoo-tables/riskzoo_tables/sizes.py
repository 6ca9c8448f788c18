"""Columns that give each row a size: its weight, or its exposure."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from riskzoo_core import RiskzooError
from riskzoo_tables import columns
from riskzoo_tables.features import Number
from riskzoo_tables.matrix import amounts
from riskzoo_tables.novelty import check_exposures


def read_weights(frame: pd.DataFrame, column: Number | str) -> NDArray[np.float64]:
    """Read a column of weights. None may be blank or negative, and not all may be 0."""
    name, values = _sizes(frame, column, "weight")
    if len(values) and not values.any():
        raise RiskzooError(
            f"{columns.place(frame, 0)}: {name!r} is 0 here and in every other row of this split, "
            "so no row would count. Check --weight."
        )
    return values


def read_exposures(
    frame: pd.DataFrame, column: Number | str, targets: ArrayLike | None = None
) -> NDArray[np.float64]:
    """Read a column of exposures. None may be blank or negative, or 0 where the target is not."""
    name, values = _sizes(frame, column, "exposure")
    if targets is not None:
        reason = "the row's target is not 0, and nothing can happen without exposure. Correct it."
        columns.refuse(frame, name, (values == 0) & (np.asarray(targets) != 0), reason)
    if isinstance(column, Number):
        check_exposures(frame, name, column, values)
    return values


def _sizes(frame: pd.DataFrame, column: Number | str, role: str) -> tuple[str, NDArray[np.float64]]:
    like = Number(column) if isinstance(column, str) else column
    (name,) = columns.find_columns(frame, [like.name], f"It must hold each row's {role}.")
    values = amounts(frame, name, like).astype(np.float64)
    columns.refuse(frame, name, values < 0, f"no {role} can be negative. Correct the cell.")
    return name, values
