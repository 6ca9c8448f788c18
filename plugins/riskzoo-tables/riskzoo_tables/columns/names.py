"""Finding a column by its name, whose case, spaces and underscores may differ."""

import re
import unicodedata
from collections.abc import Hashable, Iterable

import pandas as pd

from riskzoo_core import RiskzooError, unknown
from riskzoo_tables.columns.cells import source_of

ID_NAME = re.compile(
    r"(?i:(.*[_ .])?(id|no|nr)\.?|row[_ ]?(id|index|names?|num|number)?|index|idx|obs|serial|#)"
    r"|.*[a-z]I[dD]"
)
"""Matches the name of a column that may identify the rows."""


def has_column(frame: pd.DataFrame, name: str) -> bool:
    """Tell whether the table has a column of this name, whose case and spaces may differ."""
    return name in frame.columns or name_key(name) in map(name_key, frame.columns)


def find_column(frame: pd.DataFrame, name: str) -> str:
    """Return the table's own spelling of a column's name."""
    return find_columns(frame, [name])[0]


def find_columns(frame: pd.DataFrame, names: Iterable[str], need: str | None = None) -> list[str]:
    """Return the table's own spelling of each name. ``need`` says why one must be there."""
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise RiskzooError(f"{source_of(frame)} has two columns named {repeated!r}. Rename one.")
    spellings: dict[str, list[str]] = {}
    names, found = list(names), []
    if all(name in frame.columns for name in names):
        return names
    for column in frame.columns:
        spellings.setdefault(name_key(column), []).append(column)
    for name in names:
        alike = [name] if name in frame.columns else spellings.get(name_key(name), [])
        if not alike and need:
            raise RiskzooError(f"{source_of(frame)} has no column {name!r}. {need}")
        if not alike:
            raise unknown(f"column of {source_of(frame)}:", name, map(str, frame.columns))
        if len(alike) > 1:
            choices = " or ".join(map(repr, alike))
            raise RiskzooError(f"{name!r} could be the column {choices}. Give its exact name.")
        found += alike
    return found


def name_key(name: Hashable) -> str:
    """Return what the spellings of a column's name have in common."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFC", str(name))).casefold()
