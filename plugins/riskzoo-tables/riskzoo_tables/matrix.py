"""Building the arrays of inputs and targets that a fitted encoder describes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from riskzoo_core import RiskzooError, Rows
from riskzoo_tables import columns, dates, novelty
from riskzoo_tables.features import Category, Number
from riskzoo_tables.sparse import MAX_MATRIX_BYTES, SparseRows

_OVERFLOW = 1e20
_FIRST_VALUES = 16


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
    block, incomplete = _number_block(frame, numbers, names[: len(numbers)], check)
    named = list(zip(categories, names[len(numbers) :], strict=True))
    codes = [_codes(frame, name, category, check) for category, name in named]
    if native:
        block = np.vstack([block, *(np.where(found < 0, np.nan, found) for found in codes)])
        return torch.from_numpy(np.ascontiguousarray(_narrowed(block).T))
    flags = np.isnan(block[np.array([number.flag_missing for number in numbers], bool)])
    for k in incomplete:
        block[k, np.isnan(block[k])] = numbers[k].fill
    count = sum(not category.sparse for category in categories)
    dense = _dense(_narrowed(block), flags, categories[:count], codes[:count])
    if count == len(categories):
        return dense
    from scipy.sparse import csr_array

    starts = np.cumsum([0, *(len(category.levels) for category in categories[count:])])
    found = np.column_stack(codes[count:])
    places, ends = (found + starts[:-1])[found >= 0], np.append(0, (found >= 0).sum(1).cumsum())
    cells = np.ones(len(places), np.float32), places, ends
    return SparseRows(dense, csr_array(cells, (len(frame), starts[-1])))


def _number_block(
    frame: pd.DataFrame, numbers: Sequence[Number], names: Sequence[str], check: bool
) -> tuple[NDArray[np.float64], list[int]]:
    """Return a row of values for each column, and the positions of those that hold a NaN."""
    if len({number.decimal for number in numbers} - {None}) > 1:
        # The columns of this table say nothing about one another's decimal mark.
        frame = frame.copy(deep=False)
        frame.attrs["decimal"] = None
    stored, block = columns.stored_numbers(frame, names), np.empty((len(numbers), len(frame)))
    incomplete = []
    for k, (number, name, values) in enumerate(zip(numbers, names, block, strict=True)):
        if number.kind == "date":
            values[:] = dates.days(frame, name, number.day_first)[0]
        elif name in stored and not number.unit:
            values[:] = stored[name]
        else:
            values[:] = _numbers(frame, name, number)
        if check:
            novelty.check_number(frame, name, number, values)
        trained = max(abs(number.low or 0), abs(number.high or number.fill)) or 1
        sizes, limit = np.abs(values), _OVERFLOW * min(trained, 1e280)
        # A NaN fails the comparison too, so that most columns take a single pass.
        if not sizes.max(initial=0) <= limit:
            reason = "that is too large for the model. Correct or empty the cell."
            columns.refuse(frame, name, sizes > limit, reason)
            incomplete.append(k)
    return block, incomplete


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


def _codes(frame: pd.DataFrame, name: str, category: Category, check: bool) -> NDArray[np.int64]:
    levels = list(dict.fromkeys([*category.levels, columns.MISSING]))
    found = columns.positions(frame, name, levels)
    if check:
        seen = columns.MISSING in category.levels or sum(category.shares) < 1 - 1e-9
        novelty.check_blanks(frame, name, found == levels.index(columns.MISSING), seen)
    novelty.warn_of(frame, name, found < 0, "a value that training never saw")
    return np.where(found < len(category.levels), found, -1)


def _narrowed(values: NDArray[np.float64]) -> NDArray[Any]:
    """Return float32 if that loses nothing. The first few values mostly show that it would."""
    for part in (values[..., :_FIRST_VALUES], values):
        with np.errstate(over="ignore"):
            single = part.astype(np.float32)
        if ((single != part) & (part == part)).any():
            return values
    return single
