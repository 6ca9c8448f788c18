"""Reading an existing model's predictions, on which a new model builds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_tables import columns
from riskzoo_tables.features import Number
from riskzoo_tables.matrix import amounts

_ROUNDING_A_CLASS = 0.005


def base_columns(frame: pd.DataFrame, base: str, classes: Sequence[str] | None) -> list[str]:
    """Return the one column ``base``, or else ``<base>_<class>`` for each class."""
    single = classes is None or (len(classes) == 2 and columns.has_column(frame, base))
    names = [base] if single else [f"{base}_{label}" for label in classes or ()]
    need = f"--base {base!r} needs the existing model's predictions there."
    return columns.find_columns(frame, names, need)


def read_base(
    frame: pd.DataFrame, base: str, classes: Sequence[str] | None, like: Number | None
) -> NDArray[np.float64]:
    """Return a number a row, or a matrix of probabilities. One column stands for the last class."""
    names = base_columns(frame, base, classes)
    values = np.stack([amounts(frame, name, like) for name in names], 1, dtype=np.float64)
    if classes is None:
        return values[:, 0]
    for name, shares in zip(names, values.T, strict=True):
        columns.refuse(frame, name, (shares < 0) | (shares > 1), "a probability is needed.")
    if len(names) == 1:
        return np.hstack([1 - values, values])
    total = values.sum(1, keepdims=True)
    off = np.abs(total[:, 0] - 1) > min(_ROUNDING_A_CLASS * len(names), 0.1) + 1e-9
    columns.refuse(frame, names[0], off, "the row's probabilities do not add up to 1.")
    return np.asarray(values / total)
