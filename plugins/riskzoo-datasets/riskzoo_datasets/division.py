"""Choosing a table's validation and test rows by one of its columns."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_core import RiskzooError, unknown
from riskzoo_tables import OrderedColumn, as_frame, columns

Choice = Sequence[str] | str | float
"""The column's values in a split, the value from which it runs, or its share of the latest rows."""


def choose_rows(
    frame: pd.DataFrame, column: str, choices: Mapping[str, Choice]
) -> dict[str, NDArray[np.bool_]]:
    """Mark the rows of each split, and of ``train``, which gets the rest.

    A split that runs from some value on ends where the rows of an earlier choice begin.
    """
    name, marks = columns.find_column(frame, column), dict[str, NDArray[np.bool_]]()
    free = np.ones(len(frame), bool)
    for split, choice in choices.items():
        if isinstance(choice, str | float):
            marks[split] = _from(frame, name, split, choice) & free
        else:
            marks[split] = _among(frame, name, choice)
            columns.refuse(frame, name, marks[split] & ~free, "no row can validate and test too.")
        if not marks[split].any():
            raise RiskzooError(
                f"--{split}-from {choice} leaves no {split} rows. Give an earlier one."
            )
        free &= ~marks[split]
    if not free.any():
        raise RiskzooError(f"Every {name!r} is held out; none would train.")
    return {"train": free, **marks}


def times_if_forward(
    frame: pd.DataFrame, column: str, marks: Mapping[str, NDArray[np.bool_]]
) -> NDArray[np.float64] | None:
    """Return each row's time, if all the training rows come before all the test rows."""
    with suppress(RiskzooError):
        times = OrderedColumn.read(frame, column).values
        if times[marks["train"]].max() < times[marks.get("test", ~marks["train"])].min():
            return times
    return None


def _among(frame: pd.DataFrame, name: str, values: Sequence[str]) -> NDArray[np.bool_]:
    found = columns.labels(frame, name, allow_missing=False)
    present = np.unique(found).tolist()
    levels = columns.positions(as_frame({name: values}), name, present)
    if levels.min() < 0:
        raise unknown(f"value of {name!r}:", values[int(levels.argmin())], present)
    return np.isin(found, [present[level] for level in levels])


def _from(frame: pd.DataFrame, name: str, split: str, start: str | float) -> NDArray[np.bool_]:
    try:
        column = OrderedColumn.read(frame, name)
    except RiskzooError as error:
        raise RiskzooError(f"{error} To hold out some labels, give --{split}-value.") from error
    times = column.values
    columns.refuse(frame, name, np.isnan(times), "a time is needed. Fill it in or remove the row.")
    if isinstance(start, str):
        return times >= column.parse(start, f"Correct --{split}-from.")
    # Rows of one time stay together, so the share is as near as it can be.
    distinct, counts = np.unique(times, return_counts=True)
    later = counts[::-1].cumsum()[::-1] / len(times)
    later[0] = np.inf
    return np.asarray(times >= distinct[np.abs(later - start).argmin()])
