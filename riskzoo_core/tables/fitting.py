"""Deciding from training rows whether a column holds numbers, dates or categories."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_core.errors import RiskzooError
from riskzoo_core.tables import columns
from riskzoo_core.tables.features import Category, Number
from riskzoo_core.tables.matrix import days, finite
from riskzoo_core.tables.numerals import Parsed

MAX_LEVELS = 2_000

_FEW_LEVELS = 50
_SAMPLE = 200
_DATE = r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d)([ T]|$)"


def fit_feature(frame: pd.DataFrame, name: str, categorical: bool) -> Number | Category | None:
    """Describe an input column, or return None for one that is empty."""
    column = frame[name]
    if column.dtype.kind not in "biuf" or categorical:
        if categorical or isinstance(column.dtype, pd.CategoricalDtype) or _holds_codes(column):
            return _category(frame, name, declared=categorical)
        if _holds_dates(column):
            return _number(Number(str(name), kind="date"), days(frame, name))
    parsed = columns.parse_column(frame, name)
    if not _holds_numbers(parsed):
        return _category(frame, name, declared=False)
    fix = f"Correct or empty the cell, or pass --categorical {name!r} if these are codes."
    values = finite(frame, name, columns.checked(frame, name, parsed, fix))
    return _number(Number(str(name)), values)


def fit_classes(frame: pd.DataFrame, name: str, task: str | None) -> tuple[str, ...] | None:
    """Return the sorted classes of a target, or None for regression."""
    if task not in (None, "classification", "regression"):
        raise RiskzooError(f"The task must be classification or regression, not {task!r}.")
    column = frame[name]
    if task is None and not isinstance(column.dtype, pd.CategoricalDtype):
        parsed = columns.parse_column(frame, name)
        if _holds_numbers(parsed) and not _holds_codes(column):
            fix = "Correct the cell, or pass --task classification if these are classes."
            values = columns.checked(frame, name, parsed, fix)
            if column.dtype.kind != "b" and len(pd.unique(values)) != 2:
                task = "regression"
    if task == "regression":
        return None
    if len(columns.factorized(column)[1]) > MAX_LEVELS:
        raise RiskzooError(
            f"The target {name!r} has more than {MAX_LEVELS:,} distinct values, too many to be "
            "classes. Check --target and --task."
        )
    found = columns.labels(frame, name, allow_missing=False)
    columns.refuse(
        frame, name, found == "NA", "that may mean missing. Remove the row, or rename the class."
    )
    classes, counts = np.unique(found, return_counts=True)
    spellings: dict[str, str] = {}
    for label in classes[np.argsort(-counts, kind="stable")].tolist():
        usual = spellings.setdefault(label.casefold(), label)
        if usual != label and len(label) > 1:
            reason = f"other rows spell it {usual!r}. Use one spelling."
            columns.refuse(frame, name, found == label, reason)
    if len(classes) < 2:
        raise RiskzooError(f"The target {name!r} needs at least two classes in the training rows.")
    order = pd.to_numeric(classes.astype(object), errors="coerce")
    return tuple(classes[np.argsort(order, kind="stable")].tolist())


def _holds_numbers(parsed: Parsed) -> bool:
    """Half is enough, so that a dirty cell is reported and never makes categories of the rest."""
    return bool((~np.isnan(parsed.values) | parsed.ambiguous).sum() >= parsed.text.sum())


def _holds_codes(column: pd.Series) -> bool:
    """Digits of one width, several with leading zeros, such as postcodes."""
    if column.dtype.kind in "biufM":
        return False
    cells = [columns.label_of(cell) for cell in columns.factorized(column)[1][:MAX_LEVELS].tolist()]
    cells = [cell for cell in cells if cell != columns.MISSING]
    padded = sum(cell.startswith("0") for cell in cells)
    return padded > 1 and len(set(map(len, cells))) == 1 and all(map(str.isdigit, cells))


def _holds_dates(column: pd.Series) -> bool:
    sample = column.dropna().iloc[:_SAMPLE].astype(str)
    return bool(len(sample) and sample.str.match(_DATE).mean() >= 0.5)


def _number(feature: Number, values: NDArray[np.float64]) -> Number | None:
    present = values[~np.isnan(values)]
    if not len(present):
        return None
    # The sort is vectorised, and so faster than np.median's selection.
    present.sort()
    median = present[(len(present) - 1) // 2] / 2 + present[len(present) // 2] / 2
    return Number(feature.name, float(median), len(present) < len(values), feature.kind)


def _category(frame: pd.DataFrame, name: str, declared: bool) -> Category:
    count = len(columns.factorized(frame[name])[1])
    fix = f"Pass --drop {name!r}, or --id if it names the rows."
    if count > MAX_LEVELS:
        raise RiskzooError(
            f"The column {name!r} has {count:,} distinct values, and a category may have at most "
            f"{MAX_LEVELS:,}. {fix}"
        )
    if not declared and count > max(_FEW_LEVELS, len(frame) / 2):
        raise RiskzooError(
            f"The column {name!r} has {count:,} distinct values in {len(frame):,} rows, like an "
            f"identifier or free text. {fix} To use it as it is, pass --categorical {name!r}."
        )
    codes, names = columns.coded_labels(frame, name)
    levels, merged = np.unique(names, return_inverse=True)
    shares = np.bincount(merged[codes], minlength=len(levels)) / len(frame)
    return Category(str(name), tuple(levels.tolist()), tuple(shares.tolist()))
