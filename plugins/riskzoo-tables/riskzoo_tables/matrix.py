"""Building the arrays of inputs and targets that a fitted encoder describes."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from riskzoo_core import RiskzooError, Rows
from riskzoo_tables import columns, dates
from riskzoo_tables.features import Category, Number
from riskzoo_tables.sparse import MAX_MATRIX_BYTES, SparseRows

_OVERFLOW = 1e20
_SMALL_EXPOSURE = 5

_log = logging.getLogger(__name__)


def input_matrix(
    frame: pd.DataFrame,
    numbers: Sequence[Number],
    categories: Sequence[Category],
    native: bool,
    check: bool,
) -> Rows:
    """Return the inputs that :class:`~riskzoo_tables.TableEncoder` describes."""
    need = "It is an input of the model: add it under that name, or train with --drop."
    names = columns.find_columns(
        frame, [f.name for f in numbers] + [f.name for f in categories], need
    )
    if len({number.decimal for number in numbers} - {None}) > 1:
        # The columns of this table say nothing about one another's decimal mark.
        frame = frame.copy(deep=False)
        frame.attrs["decimal"] = None
    stored, block = columns.stored_numbers(frame, names), np.empty((len(numbers), len(frame)))
    for k, (number, name) in enumerate(zip(numbers, names, strict=False)):
        if number.kind == "date":
            block[k] = dates.days(frame, name, number.day_first)[0]
        else:
            block[k] = (
                stored[name]
                if name in stored and not number.unit
                else _numbers(frame, name, number)
            )
        if check:
            _check_number(frame, name, number, block[k])
    sizes = [min(max(abs(n.low or 0), abs(n.high or n.fill)) or 1, 1e280) for n in numbers]
    too_large = np.abs(block) > _OVERFLOW * np.array(sizes)[:, None]
    for k in np.flatnonzero(too_large.any(axis=1)).tolist():
        reason = "that is too large for the model. Correct or empty the cell."
        columns.refuse(frame, names[k], too_large[k], reason)
    named = list(zip(categories, names[len(numbers) :], strict=True))
    codes = [_codes(frame, name, category, check) for category, name in named]
    if native:
        block = np.vstack([block, *(np.where(found < 0, np.nan, found) for found in codes)])
        return torch.from_numpy(np.ascontiguousarray(_narrowed(block).T))
    missing = np.isnan(block)
    np.copyto(block, np.array([number.fill for number in numbers])[:, None], where=missing)
    block, flags = _narrowed(block), missing[np.array([n.flag_missing for n in numbers], bool)]
    count = sum(not category.sparse for category in categories)
    dense = _dense(block, flags, categories[:count], codes[:count])
    if count == len(categories):
        return dense
    from scipy.sparse import csr_array

    starts = np.cumsum([0, *(len(category.levels) for category in categories[count:])])
    found = np.column_stack(codes[count:])
    places, ends = (found + starts[:-1])[found >= 0], np.append(0, (found >= 0).sum(1).cumsum())
    cells = np.ones(len(places), np.float32), places, ends
    return SparseRows(dense, csr_array(cells, (len(frame), starts[-1])))


def _dense(
    block: NDArray[Any],
    flags: NDArray[np.bool_],
    categories: Sequence[Category],
    codes: Sequence[NDArray[np.int64]],
) -> torch.Tensor:
    """Join the numbers and their marks, which come transposed, and an indicator for each level."""
    height, start = block.shape[1], len(block) + len(flags)
    width = start + sum(len(category.levels) for category in categories)
    if categories and height * width * block.itemsize > MAX_MATRIX_BYTES:
        widest = max(categories, key=lambda category: len(category.levels))
        raise RiskzooError(
            f"{height:,} rows of {width:,} inputs would take more than 4 GiB. Use fewer rows, "
            f"or --drop {widest.name!r}, which alone makes {len(widest.levels):,} inputs."
        )
    matrix = np.zeros((height, width), block.dtype)
    matrix[:, : len(block)], matrix[:, len(block) : start] = block.T, flags.T
    for category, found in zip(categories, codes, strict=True):
        levels = matrix[:, start : (start := start + len(category.levels))]
        levels[np.arange(len(found)), found] = 1
        levels[found < 0] = category.shares
    return torch.from_numpy(matrix)


def amounts(frame: pd.DataFrame, name: str, like: Number | None) -> NDArray[Any]:
    """Read a column of numbers, none missing, that may be spelt like a column of training."""
    values = columns.finite(frame, name, _numbers(frame, name, like or Number(name)))
    columns.refuse(
        frame, name, np.isnan(values), "a number is needed. Fill it in or remove the row."
    )
    return _narrowed(np.array(values))


def class_numbers(frame: pd.DataFrame, name: str, classes: Sequence[str]) -> NDArray[np.int64]:
    """Number each row by its class, which must be a known one."""
    found = columns.positions(frame, name, classes)
    if (found < 0).any():
        columns.labels(frame, name, allow_missing=False)
        known = ", ".join(map(repr, classes[:10])) + (", ..." if len(classes) > 10 else "")
        reason = f"the training rows have only the classes {known}. Correct or remove the row."
        columns.refuse(frame, name, found < 0, reason)
    return found


def _numbers(frame: pd.DataFrame, name: str, number: Number) -> NDArray[np.float64]:
    parsed = columns.parse_column(frame, name, number.decimal)
    values = columns.checked(frame, name, parsed, "Correct or empty the cell.")
    if parsed.unit != number.unit and number.low is not None:
        size, trained = np.abs(values), max(abs(number.low), abs(number.high or 0))
        # 16% and 0.16 are one number, but a bare 16 is another.
        if not parsed.unit:
            wrong = (number.unit == "%") & (size >= 1) & (size > trained)
        elif not number.unit:
            wrong = (parsed.unit == "%" and 100 * np.nanmax(size) / 2 < trained > 1) & (size > 0)
        else:
            wrong = size > 0
        unit = f"in {number.unit}" if number.unit else "without a % sign"
        columns.refuse(frame, name, wrong, f"training had this column {unit}. Write it that way.")
    return values


def _check_number(frame: pd.DataFrame, name: str, number: Number, values: NDArray[Any]) -> None:
    _check_blanks(frame, name, np.isnan(values), number.flag_missing)
    _count(frame, name, _far_outside(number, values), "far outside the range of the training rows")


def check_exposures(frame: pd.DataFrame, name: str, number: Number, values: NDArray[Any]) -> None:
    """Warn of exposures that seem to be in another unit than in training, such as days."""
    # A larger unit moves every value towards 0, which is never far from the training range.
    all_small = len(values) > 1 and values.max() < number.fill / _SMALL_EXPOSURE
    what = f"far from its training value of about {number.fill:g}, as if in another unit,"
    _count(frame, name, (values > 0) & (_far_outside(number, values) | all_small), what)


def _far_outside(number: Number, values: NDArray[Any]) -> NDArray[np.bool_]:
    if number.low is None or number.high is None:
        return np.zeros(len(values), bool)
    margin = number.high - number.low + 1e-9 * abs(number.high)
    return (values < number.low - margin) | (values > number.high + margin)


def _codes(frame: pd.DataFrame, name: str, category: Category, check: bool) -> NDArray[np.int64]:
    levels = list(dict.fromkeys([*category.levels, columns.MISSING]))
    found = columns.positions(frame, name, levels)
    if check:
        seen = columns.MISSING in category.levels or sum(category.shares) < 1 - 1e-9
        _check_blanks(frame, name, found == levels.index(columns.MISSING), seen)
    _count(frame, name, found < 0, "a value that training never saw")
    return np.where(found < len(category.levels), found, -1)


def _check_blanks(frame: pd.DataFrame, name: str, blank: NDArray[np.bool_], seen: bool) -> None:
    if len(blank) > 1 and blank.all() and not seen:
        raise RiskzooError(
            f"{columns.source_of(frame)}: {name!r} is blank in every row, and was in none of the "
            "training rows. Fill it in, or train with --drop."
        )
    _count(frame, name, blank, "blank" if seen else "blank, which it never was in training,")


def _count(frame: pd.DataFrame, name: str, odd: NDArray[np.bool_], what: str) -> None:
    if odd.any():
        cell = frame[name].iloc[first := int(odd.argmax())]
        where = columns.place(frame, first) + ("" if pd.isna(cell) else f": {str(cell)[:60]!r}")
        _log.warning("%r is %s in %d of %d rows (%s).", name, what, odd.sum(), len(odd), where)


def _narrowed(values: NDArray[np.float64]) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    return values if ((single != values) & (values == values)).any() else single
