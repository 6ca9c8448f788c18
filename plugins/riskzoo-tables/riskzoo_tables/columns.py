"""Finding a column of a table, and reading it as numbers or as labels.

A frame from :func:`~riskzoo_tables.reader.read_table` has its file's line numbers as its
index, so that an error here can name the line. Any other DataFrame works too.
"""

import re
import unicodedata
from collections.abc import Hashable, Iterable
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from riskzoo_core import RiskzooError, unknown
from riskzoo_tables.numerals import MISSING_WORDS, Parsed, parse

MISSING = "(missing)"
"""The label of an empty cell."""

MAX_LABEL_LENGTH = 500

_DECIMAL = re.compile(r"-?(0|[1-9]\d*)\.\d*0")
_TRUTH = {"true": 1.0, "false": 0.0}


def find_column(frame: pd.DataFrame, name: str) -> str:
    """Return the table's own spelling of a column's name, whose case and spaces may differ."""
    return find_columns(frame, [name])[0]


def has_column(frame: pd.DataFrame, name: str) -> bool:
    """Tell whether :func:`find_column` would find the name."""
    return name in frame.columns or _key(name) in map(_key, frame.columns)


def find_columns(frame: pd.DataFrame, names: Iterable[str], need: str | None = None) -> list[str]:
    """Return the table's own spelling of each name.

    Args:
        need: Why they must be there, if the user did not type the names and cannot choose others.
    """
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise RiskzooError(f"{source_of(frame)} has two columns named {repeated!r}. Rename one.")
    names = list(names)
    if all(name in frame.columns for name in names):
        return names
    spellings: dict[str, list[str]] = {}
    for column in frame.columns:
        spellings.setdefault(_key(column), []).append(column)
    found = []
    for name in names:
        alike = [name] if name in frame.columns else spellings.get(_key(name), [])
        if not alike and need:
            raise RiskzooError(f"{source_of(frame)} has no column {name!r}. {need}")
        if not alike:
            raise unknown(f"column of {source_of(frame)}:", name, map(str, frame.columns))
        if len(alike) > 1:
            choices = " or ".join(map(repr, alike))
            raise RiskzooError(f"{name!r} could be the column {choices}. Give its exact name.")
        found += alike
    return found


def numbers(frame: pd.DataFrame, name: str, allow_missing: bool = False) -> NDArray[np.float64]:
    """Read a column as numbers, with NaN for missing cells where those are allowed."""
    name = find_column(frame, name)
    values = checked(frame, name, parse_column(frame, name))
    if not allow_missing:
        refuse(frame, name, np.isnan(values), "a number is needed. Fill it in or remove the row.")
    return values


def labels(frame: pd.DataFrame, name: str, allow_missing: bool = True) -> NDArray[np.str_]:
    """Read a column as text that is the same whichever format or program stored it.

    >>> labels(pd.DataFrame({"site": [1.0, "1", " 007", None]}), "site").tolist()
    ['1', '1', '007', '(missing)']
    """
    name = find_column(frame, name)
    codes, names = coded_labels(frame, name)
    if not allow_missing:
        absent = (names == MISSING)[codes]
        refuse(frame, name, absent, "a value is needed. Fill it in or remove the row.")
    return names[codes]


def coded_labels(frame: pd.DataFrame, name: str) -> tuple[NDArray[np.intp], NDArray[np.str_]]:
    """Return each row's position in an array of labels, in which a label may be repeated."""
    codes, distinct = factorized(frame[name])
    if distinct.dtype.kind in "iu":
        distinct = np.asarray(distinct)
        width = max(len(str(distinct.min(initial=0))), len(str(distinct.max(initial=0))))
        names = distinct.astype(f"U{width}")
    else:
        # Python floats would print 0.1 in single precision as 0.10000000149.
        cells = np.asarray(distinct) if distinct.dtype.kind == "f" else distinct.tolist()
        texts = [label_of(cell) for cell in cells]
        # Every row of the array takes the room of the longest label.
        too_long = np.array([len(text) > MAX_LABEL_LENGTH for text in texts] + [False])
        refuse(
            frame,
            name,
            too_long[codes],
            f"a label may have at most {MAX_LABEL_LENGTH} characters. Shorten it, or leave the "
            "column out.",
        )
        names = np.array(texts, dtype=str)
    return codes, np.append(names, MISSING) if (codes < 0).any() else names


def label_of(cell: object) -> str:
    """Write one value as :func:`labels` does."""
    if isinstance(cell, float | np.floating):
        value = float(cell)
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else str(cell)
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    text = str(cell).strip()
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\u00a0", " ")
    if text in MISSING_WORDS:
        return MISSING
    if text.endswith("0") and _DECIMAL.fullmatch(text):
        return text.rstrip("0").removesuffix(".")
    return text.lower() if text.lower() in _TRUTH else text


def factorized(column: pd.Series) -> tuple[NDArray[np.intp], pd.Index]:
    """Return each cell's position among the distinct values, which is -1 for a missing one."""
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise RiskzooError(
            f"The column {column.name!r} holds lists or records. Give each item its own column."
        ) from None
    return codes, distinct


def parse_column(frame: pd.DataFrame, name: str) -> Parsed:
    """Read the numbers of a column, and tell which cells are something else."""
    column = frame[name]
    if column.dtype.kind in "biuf":
        nowhere = np.zeros(len(column), bool)
        return Parsed(column.to_numpy(np.float64, na_value=np.nan), nowhere, nowhere)
    codes, distinct = factorized(column)
    cells = distinct.array if isinstance(distinct.dtype, pd.StringDtype) else map(str, distinct)
    text = pa.array(cells, pa.large_string())
    parsed = parse(text, frame.attrs.get("decimal"))
    if len(text) <= 8:
        truth = [_TRUTH.get(label_of(cell)) for cell in text.to_pylist()]
        if all(value is not None for value, odd in zip(truth, parsed.text, strict=True) if odd):
            parsed.values[parsed.text] = np.array(truth, float)[parsed.text]
            parsed.text[:] = False
    return Parsed(
        np.append(parsed.values, np.nan)[codes],
        np.append(parsed.text, False)[codes],
        np.append(parsed.ambiguous, False)[codes],
    )


def checked(
    frame: pd.DataFrame, name: str, parsed: Parsed, fix: str = "Correct the cell."
) -> NDArray[np.float64]:
    """Return a parsed column's numbers, or raise for its first cell that is not plainly one."""
    refuse(frame, name, parsed.text, f"it is not a number like the rest. {fix}")
    refuse(
        frame,
        name,
        parsed.ambiguous,
        "its mark could set off decimals or thousands. Save the column without thousands "
        "separators, or with a number of decimals other than three.",
    )
    return parsed.values


def refuse(frame: pd.DataFrame, name: str, wrong: NDArray[np.bool_], reason: str) -> None:
    """Raise for the first cell of a column that is ``wrong``, if any, naming its line and value."""
    if not wrong.any():
        return
    rows = np.flatnonzero(wrong)
    cell = frame[name].iloc[rows[0]]
    text = "" if pd.isna(cell) is True else str(cell).strip()
    holds = f"holds {text[:60]!r}" if text else "is empty"
    others = f" {len(rows):,} cells of the column are so." if len(rows) > 1 else ""
    place = f"{frame.attrs.get('unit', 'row')} {frame.index[rows[0]]}"
    raise RiskzooError(f"{source_of(frame)}, {place}: {name!r} {holds}, but {reason}{others}")


def source_of(frame: pd.DataFrame) -> str:
    """Name a table in a message."""
    return str(frame.attrs.get("source", "the table"))


def _key(name: Hashable) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFC", str(name))).casefold()
