"""Deciding from training rows whether a column holds numbers, dates or categories."""

from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from riskzoo_core import RiskzooError
from riskzoo_tables import columns
from riskzoo_tables.dates import holds_dates
from riskzoo_tables.features import Category, Number
from riskzoo_tables.matrix import number_block, stored_as_numbers
from riskzoo_tables.numerals import Parsed

MAX_LEVELS = 2_000

_FEW_LEVELS = 50


def fit_features(
    frame: pd.DataFrame, names: Sequence[str], categorical: Collection[str], native: bool
) -> tuple[tuple[Number, ...], tuple[Category, ...]]:
    """Describe the input columns. Empty ones are left out."""
    plain = stored_as_numbers(frame)
    kinds: dict[str, Literal["number", "date"]] = {}
    categories = []
    for name in names:
        kind = None if name in categorical else "number" if name in plain else _kind(frame, name)
        if kind is None:
            categories.append(_category(frame, name, name in categorical, native))
        else:
            kinds[name] = kind
    block = number_block(frame, list(kinds), list(kinds.values()))
    # NumPy's vectorised sort is faster than its median. It puts NaN last.
    block.sort(axis=1)
    counts = (len(frame) - np.isnan(block).sum(axis=1)).tolist()
    numbers = tuple(
        Number(str(name), float(row[(n - 1) // 2] / 2 + row[n // 2] / 2), n < len(frame), kind)
        for (name, kind), row, n in zip(kinds.items(), block, counts, strict=True)
        if n
    )
    return numbers, tuple(categories)


def _kind(frame: pd.DataFrame, name: str) -> Literal["number", "date"] | None:
    column = frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return None
    distinct = columns.factorized(column)[1]
    if column.dtype.kind == "M" or holds_dates(distinct):
        return "date"
    parsed = columns.parse_column(frame, name)
    if _holds_codes(distinct) or not _holds_numbers(parsed):
        return None
    fix = f"Correct or empty the cell, or pass --categorical {name!r} if these are codes."
    columns.checked(frame, name, parsed, fix)
    return "number"


def fit_classes(frame: pd.DataFrame, name: str, task: str | None) -> tuple[str, ...] | None:
    """Return the sorted classes of a target, or None for regression."""
    if task not in (None, "classification", "regression"):
        raise RiskzooError(f"The task must be classification or regression, not {task!r}.")
    column = frame[name]
    if task is None and not isinstance(column.dtype, pd.CategoricalDtype):
        parsed = columns.parse_column(frame, name)
        if _holds_numbers(parsed) and (
            column.dtype.kind in "biuf" or not _holds_codes(columns.factorized(column)[1])
        ):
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


def _holds_codes(distinct: pd.Index) -> bool:
    """Digits of one width, several with leading zeros, such as postcodes."""
    cells = [columns.label_of(cell) for cell in distinct[:MAX_LEVELS].tolist()]
    cells = [cell for cell in cells if cell != columns.MISSING]
    padded = sum(cell.startswith("0") for cell in cells)
    return padded > 1 and len(set(map(len, cells))) == 1 and all(map(str.isdigit, cells))


def _category(frame: pd.DataFrame, name: str, declared: bool, native: bool) -> Category:
    count = len(columns.factorized(frame[name])[1])
    fix = f"Pass --drop {name!r}, or --id if it names the rows."
    if count > MAX_LEVELS and not native:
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
    kept = levels != columns.MISSING if native else slice(None)
    return Category(str(name), tuple(levels[kept].tolist()), tuple(shares[kept].tolist()))
