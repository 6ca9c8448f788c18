"""Deciding from training rows whether a column holds numbers, dates or categories."""

import logging
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_core import RiskzooError
from riskzoo_tables import columns, dates
from riskzoo_tables.features import Category, Number
from riskzoo_tables.numerals import Parsed
from riskzoo_tables.sparse import MOST_DENSE_LEVELS

MAX_CLASSES = 2_000

_FEW_LEVELS, _FEW_VALUES = 50, 20
_CLASS_NAME = re.compile(r"(?i)(\b|_)(class|label|digit|category)(\b|_)")
_AMOUNT_NAME = re.compile(r"(?i)(\b|_)(rating|score|stars|count|n|num|number)s?(\b|_)")

_log = logging.getLogger(__name__)


def fit_features(
    frame: pd.DataFrame,
    names: Sequence[str],
    categorical: Collection[str],
    native: bool,
    dense: bool,
) -> tuple[tuple[Number, ...], tuple[Category, ...]]:
    """Describe the input columns. Empty ones are left out. If ``dense``, no category is sparse."""
    stored = columns.stored_numbers(frame, names)
    numbers, categories, spelling = [], [], {"decimal": frame.attrs.get("decimal")}
    for name in names:
        found: tuple[NDArray[np.float64], dict[str, Any]] | None = None
        if name not in categorical:
            found = (stored[name], spelling) if name in stored else _as_numbers(frame, name)
        if found is None:
            category = _category(frame, name, name in categorical, native)
            sparse = len(category.levels) > MOST_DENSE_LEVELS and not (native or dense)
            categories.append(replace(category, sparse=sparse))
        elif number := _number(frame, name, *found):
            numbers.append(number)
    return tuple(numbers), tuple(sorted(categories, key=lambda category: category.sparse))


def _as_numbers(
    frame: pd.DataFrame, name: str
) -> tuple[NDArray[np.float64], dict[str, Any]] | None:
    """Return a column's numbers or dates with their spelling, or None if it holds labels."""
    column = frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return None
    parsed = None if column.dtype.kind == "M" else columns.parse_column(frame, name)
    if parsed and _holds_numbers(column, parsed):
        fix = f"Correct or empty the cell, or pass --categorical {name!r} if these are codes."
        return columns.checked(frame, name, parsed, fix), _spelling(parsed)
    if not dates.holds_dates(column):
        return None
    values, day_first = dates.days(frame, name)
    return values, {"kind": "date", "day_first": day_first}


def _spelling(parsed: Parsed) -> dict[str, Any]:
    return {"decimal": parsed.decimal, "unit": parsed.unit}


def _number(
    frame: pd.DataFrame, name: str, values: NDArray[np.float64], spelling: dict[str, Any]
) -> Number | None:
    # NumPy's vectorised sort is faster than its median. It puts NaN last.
    row = np.sort(values)
    n = int(row.searchsorted(np.nan))
    low, left, right, high = (row.item(k) for k in (0, (n - 1) // 2, n // 2, n - 1))
    if math.isinf(low) or math.isinf(high):
        columns.finite(frame, name, values)
    found = Number(str(name), left / 2 + right / 2, n < len(row), low=low, high=high, **spelling)
    return found if n else None


def _category(frame: pd.DataFrame, name: str, categorical: bool, native: bool) -> Category:
    column = frame[name]
    count = len(columns.factorized(column)[1])
    fix = f"Pass --drop {name!r}, or --id if it names the rows."
    if not categorical and count > max(_FEW_LEVELS, len(frame) / 2):
        raise RiskzooError(
            f"The column {name!r} has {count:,} distinct values in {len(frame):,} rows, like an "
            f"identifier or free text. {fix} To learn from it, pass it as --text, --image or "
            "--categorical."
        )
    codes, names = columns.coded_labels(frame, name)
    levels, merged = np.unique(names, return_inverse=True)
    shares = np.bincount(merged[codes], minlength=len(levels)) / len(frame)
    kept = levels != columns.MISSING if native else slice(None)
    return Category(str(name), tuple(levels[kept].tolist()), tuple(shares[kept].tolist()))


def fit_target(frame: pd.DataFrame, name: str, task: str | None) -> tuple[str, ...] | Number | None:
    """Return the sorted classes of a target, or describe its numbers."""
    if task not in (None, "classification", "regression"):
        raise RiskzooError(f"The task must be classification or regression, not {task!r}.")
    column, parsed = frame[name], columns.parse_column(frame, name)
    fix = "Correct the cell, or pass --task classification if these are classes."
    plain = column.dtype.kind != "b" and not isinstance(column.dtype, pd.CategoricalDtype)
    _require_task(frame, name, parsed, task)
    if task == "regression" or (task is None and plain and _holds_numbers(column, parsed)):
        number = _number(frame, name, columns.checked(frame, name, parsed, fix), _spelling(parsed))
        if frame.attrs.get("format_1") and len(pd.unique(parsed.values)) != 2:
            return number
        if task or _is_amount(name, parsed.values):
            return number
    if len(columns.factorized(column)[1]) > MAX_CLASSES:
        raise RiskzooError(
            f"The target {name!r} has more than {MAX_CLASSES:,} distinct values, too many to be "
            "classes. Check --target and --task."
        )
    found = columns.labels(frame, name, allow_missing=False, keep_case=True)
    reason = "that may mean missing. Remove the row, or rename the class."
    columns.refuse(frame, name, found == "NA", reason)
    # The letters of an alphabet are classes in either case.
    classes = np.unique(found if found.dtype == "U1" else columns.coded_labels(frame, name)[1])
    if len(classes) < 2:
        raise RiskzooError(f"The target {name!r} needs at least two classes in the training rows.")
    order = pd.to_numeric(classes.astype(object), errors="coerce")
    return tuple(classes[np.argsort(order, kind="stable")].tolist())


def _require_task(frame: pd.DataFrame, name: str, parsed: Parsed, task: str | None) -> None:
    """Refuse a target that is plainly of the other kind. The loss may have implied the task."""
    if task == "regression" and 2 * parsed.text.sum() > len(frame):
        reason = "regression and losses such as squared or poisson need numbers. Check --target, "
        columns.refuse(frame, name, parsed.text, reason + "--loss and --task.")
    if task == "classification" and (np.floor(parsed.values) < parsed.values).any():
        counts = np.unique(parsed.values, return_counts=True)[1]
        if len(counts) > _FEW_VALUES and np.median(counts) == 1:
            raise RiskzooError(
                f"The target {name!r} holds {len(counts):,} different amounts, but classification "
                "and losses such as cross_entropy or focal need classes. Check --target, --loss "
                "and --task."
            )


def fit_amount(frame: pd.DataFrame, name: str) -> Number:
    """Describe the spelling and the range of a column that must hold numbers."""
    parsed = columns.parse_column(frame, name)
    return _number(frame, name, parsed.values, _spelling(parsed)) or Number(str(name))


def _is_amount(name: str, values: NDArray[np.float64]) -> bool:
    """Counts fall off and ratings start at 1, whereas class numbers fill 0, 1, 2 ... evenly."""
    if len(pd.unique(values[: 2 * MAX_CLASSES])) > MAX_CLASSES:
        return True
    found, counts = np.unique(values, return_counts=True)
    if len(found) < 3 or (found != found.round()).any():
        return len(found) != 2
    # What is left of the counts' squared coefficient of variation once chance is taken out.
    uneven = (counts.var() - counts.mean()) / counts.mean() ** 2
    numbered = found[0] == 0 and found[-1] == len(found) - 1 and uneven < 0.1
    about = (
        f"The target {name!r} holds {len(found)} whole numbers from {found[0]:g} to {found[-1]:g}"
    )
    if (
        counts.mean() >= 5
        and not _AMOUNT_NAME.search(str(name))
        and ((numbered and len(found) <= _FEW_VALUES) or _CLASS_NAME.search(str(name)))
    ):
        raise RiskzooError(f"{about}, like classes. Pass --task classification or regression.")
    if numbered or len(found) <= _FEW_VALUES:
        _log.warning("%s, read as amounts. For classes, pass --task classification.", about)
    return True


def _holds_numbers(column: pd.Series, parsed: Parsed) -> bool:
    """Half is enough, so that a dirty cell is reported and never makes categories of the rest."""
    if column.dtype.kind in "biufm":
        return True
    if (~np.isnan(parsed.values) | parsed.ambiguous).sum() < parsed.text.sum():
        return False
    # Digits of one width, several with leading zeros, are codes such as postcodes.
    if (np.floor(parsed.values) < parsed.values).any():
        return True
    texts = {*map(columns.label_of, columns.factorized(column)[1][:MAX_CLASSES].tolist())}
    texts -= {columns.MISSING}
    padded = sum(text.startswith("0") for text in texts) > 1
    return not (padded and len(set(map(len, texts))) == 1 and all(map(str.isdigit, texts)))
