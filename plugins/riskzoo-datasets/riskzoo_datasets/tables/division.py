"""Choosing a table's validation and test rows: by one of its columns, or at random."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_core import RiskzooError, unknown
from riskzoo_tables import OrderedColumn, as_frame, columns
from riskzoo_training import split_rows

Choice = Sequence[str] | str | float
"""The column's values in a split, the value from which it runs, or its share of the latest rows."""


class Request(NamedTuple):
    """The three ways in which a user may ask for the rows of a split."""

    has_file: bool
    values: Sequence[str]
    start: str | None


def choices_for(
    split_by: str | None, test: Request, validation: Request, test_fraction: float
) -> dict[str, Choice]:
    """Return how the column ``split_by`` chooses each split, and refuse options that disagree."""
    choices: dict[str, Choice] = {}
    for split, flag, (has_file, values, start) in (
        ("test", "--test", test),
        ("validation", "--validation-file", validation),
    ):
        ways = {flag: has_file, f"--{split}-value": values, f"--{split}-from": start}
        if len(given := [way for way, used in ways.items() if used]) > 1:
            both = " and ".join(given)
            raise RiskzooError(f"{both} each choose the {split} rows. Give only one.")
        if choice := values or start:
            if split_by is None:
                raise RiskzooError(f"Give --split-by COLUMN and {given[0]} together.")
            choices[split] = choice
    latest: dict[str, Choice] = {"test": float(test_fraction)}
    if split_by is not None and not choices:
        if test.has_file:
            raise RiskzooError("--test and --split-by each choose the test rows. Give only one.")
        if not test_fraction:
            raise RiskzooError("--split-by has nothing to choose, as --test-fraction is 0.")
        return latest
    if validation.start and test_fraction and "test" not in choices and not test.has_file:
        return latest | choices
    return choices


def draw_test_rows(
    rows: NDArray[np.int64],
    fraction: float,
    seed: int,
    clusters: NDArray[Any] | None,
    classes: NDArray[np.intp] | None,
) -> dict[str, NDArray[np.int64]]:
    """Divide some rows of a table at random. ``clusters`` and ``classes`` cover the whole table."""
    units, labels = (None if column is None else column[rows] for column in (clusters, classes))
    kept, held = split_rows(len(rows), fraction, seed, units, labels)
    return {"train": rows[kept], "test": rows[held]}


def class_codes(frame: pd.DataFrame, target: str, task: str | None) -> NDArray[np.intp] | None:
    """Number each row's class, if the target holds classes."""
    if task == "regression":
        return None
    column = frame[name := columns.find_column(frame, target)]
    if task is None and column.dtype != "category":
        parsed = columns.parse_column(frame, name)
        # The first rows mostly show that there are more than two numbers.
        many = any(len(np.unique(part)) > 2 for part in (parsed.values[:100], parsed.values))
        if many and not parsed.text.any():
            return None
    return columns.factorized(column)[0]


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
