"""Building the arrays of inputs and targets that a fitted encoder describes."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_core import RiskzooError
from riskzoo_tables import columns
from riskzoo_tables.dates import days
from riskzoo_tables.features import Category, Number

MAX_MATRIX_BYTES = 4 * 2**30

_log = logging.getLogger(__name__)


def input_matrix(
    frame: pd.DataFrame, numbers: Sequence[Number], categories: Sequence[Category], native: bool
) -> NDArray[Any]:
    """Return the numbers, the marks of the missing ones, and the levels of the categories."""
    names = columns.find_columns(
        frame,
        [f.name for f in numbers] + [f.name for f in categories],
        need="It is an input of the model: add it under that name, or train with --drop.",
    )
    block = number_block(frame, names[: len(numbers)], [number.kind for number in numbers])
    if native:
        named = zip(categories, names[len(numbers) :], strict=True)
        codes = [_positions(frame, name, category.levels) for category, name in named]
        block = np.vstack([block, *(np.where(found < 0, np.nan, found) for found in codes)])
        return np.ascontiguousarray(_narrowed(block).T)
    missing = np.isnan(block)
    np.copyto(block, np.array([number.fill for number in numbers])[:, None], where=missing)
    block = _narrowed(block)
    flags = missing[np.array([number.flag_missing for number in numbers], bool)]

    start = len(block) + len(flags)
    width = start + sum(len(category.levels) for category in categories)
    if categories and len(frame) * width * block.itemsize > MAX_MATRIX_BYTES:
        widest = max(categories, key=lambda category: len(category.levels))
        raise RiskzooError(
            f"{len(frame):,} rows of {width:,} inputs would take more than "
            f"{MAX_MATRIX_BYTES >> 30} GiB. Use fewer rows, or --drop {widest.name!r}, which alone "
            f"makes {len(widest.levels):,} inputs."
        )
    matrix = np.zeros((len(frame), width), block.dtype)
    matrix[:, : len(block)] = block.T
    matrix[:, len(block) : start] = flags.T
    for category, name in zip(categories, names[len(numbers) :], strict=True):
        _set_levels(matrix[:, start : start + len(category.levels)], frame, name, category)
        start += len(category.levels)
    return matrix


def number_block(
    frame: pd.DataFrame, names: Sequence[str], kinds: Sequence[str]
) -> NDArray[np.float64]:
    """Return one row for each of the columns, with NaN for its missing cells."""
    block = np.empty((len(names), len(frame)))
    stored = stored_as_numbers(frame)
    # pandas is slow to hand out thousands of columns one at a time.
    plain = [k for k, name in enumerate(names) if name in stored and kinds[k] == "number"]
    part = frame.iloc[:, frame.columns.get_indexer([names[k] for k in plain])]
    block[plain] = part.to_numpy(np.float64, na_value=np.nan).T
    for k in sorted(set(range(len(names))) - set(plain)):
        block[k] = days(frame, names[k]) if kinds[k] == "date" else _numbers(frame, names[k])
    for k in np.flatnonzero(np.isinf(block).any(axis=1)).tolist():
        finite(frame, names[k], block[k])
    return block


def stored_as_numbers(frame: pd.DataFrame) -> set[str]:
    """Return the columns that need no parsing."""
    pairs = zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True)
    return {name for name, dtype in pairs if dtype.kind in "biuf"}


def target_vector(frame: pd.DataFrame, target: str, classes: Sequence[str] | None) -> NDArray[Any]:
    """Return class numbers, or the target's own numbers."""
    name = columns.find_column(frame, target)
    if classes is None:
        return _narrowed(np.array(finite(frame, name, columns.numbers(frame, name))))
    found = _positions(frame, name, classes)
    if (found < 0).any():
        columns.labels(frame, name, allow_missing=False)
        known = ", ".join(map(repr, classes[:10])) + (", ..." if len(classes) > 10 else "")
        reason = f"the training rows have only the classes {known}. Correct or remove the row."
        columns.refuse(frame, name, found < 0, reason)
    return found


def finite(frame: pd.DataFrame, name: str, values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the values of a column, none of which may be infinite."""
    columns.refuse(frame, name, np.isinf(values), "a model needs finite numbers. Correct the cell.")
    return values


def _numbers(frame: pd.DataFrame, name: str) -> NDArray[np.float64]:
    parsed = columns.parse_column(frame, name)
    return columns.checked(frame, name, parsed, "Correct or empty the cell.")


def _narrowed(values: NDArray[np.float64]) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    return single if np.array_equal(single, values, equal_nan=True) else values


def _positions(frame: pd.DataFrame, name: str, levels: Sequence[str]) -> NDArray[np.int64]:
    """Number each cell by its level, or by one that differs only in case, or else give -1."""
    codes, names = columns.coded_labels(frame, name)
    exact = {level: position for position, level in enumerate(levels)}
    folded = {level.casefold(): position for level, position in exact.items()}
    found = [exact.get(label, folded.get(label.casefold(), -1)) for label in names.tolist()]
    return np.array(found, np.int64)[codes]


def _set_levels(block: NDArray[Any], frame: pd.DataFrame, name: str, category: Category) -> None:
    found = _positions(frame, name, category.levels)
    block[np.arange(len(found)), found] = 1
    unseen = np.flatnonzero(found < 0)
    if len(unseen):
        block[unseen] = category.shares
        _log.warning(
            "%r has a value that training never saw, such as %r, in %d of %d rows. "
            "It counts as the average category.",
            name,
            columns.labels(frame.iloc[unseen[:1]], name).item(),
            len(unseen),
            len(found),
        )
