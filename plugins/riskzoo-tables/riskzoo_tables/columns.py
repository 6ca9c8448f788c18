"""Finding a column of a table, and reading it as numbers or as labels.

A frame that was read from a file has its lines as its index, so that an error can name the line.
"""

import logging
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from riskzoo_core import RiskzooError, unknown
from riskzoo_tables import numerals
from riskzoo_tables.numerals import MISSING_WORDS, Parsed

MISSING = "(missing)"
"""The label of an empty cell."""

UNSAVED = "(a formula)"
"""Stands for a workbook's formula that has no saved value."""

ID_NAME = re.compile(
    r"(?i:(.*[_ .])?(id|no|nr)\.?|row[_ ]?(id|index|names?|num|number)?|index|idx|obs|serial|#)"
    r"|.*[a-z]I[dD]"
)
"""Matches the name of a column that may identify the rows."""

MAX_LABEL_LENGTH = 500

_WHOLE = re.compile(r"([-+]?(?:0|[1-9]\d*))(\.0+|,00?)?")
_TRAILING_ZEROS = re.compile(r"^(-?(?:0|[1-9]\d*)\.\d+?)0+$")
_FRACTION = re.compile(r"[-+]?(0|[1-9]\d*)([.,]\d+)?(e[-+]?\d+)?")
_NUMERIC = ("floating", "integer", "integer-na", "mixed-integer-float", "boolean", "decimal")

_log = logging.getLogger(__name__)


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


def numbers(frame: pd.DataFrame, name: str, allow_missing: bool = False) -> NDArray[np.float64]:
    """Read a column as numbers, with NaN for missing cells where those are allowed."""
    name = find_column(frame, name)
    values = checked(frame, name, parse_column(frame, name))
    if not allow_missing:
        refuse(frame, name, np.isnan(values), "a number is needed. Fill it in or remove the row.")
    return values


def parse_column(frame: pd.DataFrame, name: str, decimal: str | None = None) -> Parsed:
    """Read a column's numbers. ``decimal`` is the mark to assume where the file shows none."""
    column, nowhere = frame[name], np.zeros(len(frame), bool)
    kind = infer_dtype(column)
    if kind.startswith("timedelta"):
        column, kind = pd.to_timedelta(column).dt.total_seconds(), "floating"
    if kind in _NUMERIC:
        return Parsed(column.to_numpy(np.float64, na_value=np.nan), nowhere, nowhere)
    # Between commas, 2.125 is a fraction wherever the training rows came from.
    decimal = None if decimal == frame.attrs.get("separator") else decimal
    mark, semicolons = frame.attrs.get("decimal") or decimal, frame.attrs.get("separator") == ";"
    text = isinstance(column.dtype, pd.StringDtype)
    if text and (found := numerals.plain(pa.array(column.array), mark, semicolons)):
        return found
    codes, distinct = factorized(column)
    # An exponent shows that the point of a stored number is a decimal one.
    cells = [f"{c:.17e}" if isinstance(c, float) else str(c) for c in distinct.tolist()]
    found = numerals.parse(pa.array([*cells, ""], pa.large_string()), mark, semicolons)
    return Parsed(found.values[codes], found.text[codes], found.ambiguous[codes], *found[3:])


def with_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert the columns of plain numbers, unless that would lose what tells ``007`` from 7."""
    mark, semicolons = frame.attrs.get("decimal"), frame.attrs.get("separator") == ";"
    for k in [k for k, dtype in enumerate(frame.dtypes) if dtype.kind == "O"]:
        column, values = frame.iloc[:, k], None
        if isinstance(column.dtype, pd.StringDtype):
            values = numerals.converted(pa.array(column.array), mark, semicolons)
        # Floats would merge long identifiers.
        elif infer_dtype(column) in _NUMERIC and column.dropna().abs().max() < 2**53:
            values = pd.to_numeric(column)
        if values is not None:
            frame.isetitem(k, pd.Series(values, frame.index, copy=False))
    return frame


def stored_numbers(frame: pd.DataFrame, names: Sequence[str]) -> dict[str, NDArray[np.float64]]:
    """Return those of the columns that need no parsing, at once, as pandas is slow one by one."""
    kinds = dict(zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True))
    plain = [name for name in names if kinds[name].kind in "biuf"]
    part = frame.iloc[:, frame.columns.get_indexer(plain)]
    return dict(zip(plain, part.to_numpy(np.float64, na_value=np.nan).T, strict=True))


def checked(
    frame: pd.DataFrame, name: str, parsed: Parsed, fix: str = "Correct the cell."
) -> NDArray[np.float64]:
    """Return a parsed column's numbers, or raise for its first cell that is not plainly one."""
    refuse(frame, name, parsed.text, f"it is not a number like the rest. {fix}")
    doubt = "its mark could set off decimals or thousands. Save it without thousands separators."
    refuse(frame, name, parsed.ambiguous, doubt)
    return parsed.values


def finite(frame: pd.DataFrame, name: str, values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the values of a column, none of which may be infinite."""
    refuse(frame, name, np.isinf(values), "a model needs finite numbers. Correct the cell.")
    return values


def labels(
    frame: pd.DataFrame, name: str, allow_missing: bool = True, keep_case: bool = False
) -> NDArray[np.str_]:
    """Read a column as text that is the same whichever format or program stored it.

    Labels that differ only in case take their most common spelling, unless ``keep_case``.

    >>> labels(pd.DataFrame({"site": [1.0, "1", " 007", None]}), "site").tolist()
    ['1', '1', '007', '(missing)']
    """
    name = find_column(frame, name)
    # Ids are many, and mostly digits that need no tidying.
    if keep_case and isinstance((column := frame[name]).dtype, pd.StringDtype) and len(column):
        width = column.str.len().max()
        if column.notna().all() and column.str.isdigit().all() and width <= MAX_LABEL_LENGTH:
            return np.array(column.to_numpy(object), f"U{width}")
    codes, names = coded_labels(frame, name, keep_case)
    if not allow_missing:
        absent = (names == MISSING)[codes]
        refuse(frame, name, absent, "a value is needed. Fill it in or remove the row.")
    return names[codes]


def coded_labels(
    frame: pd.DataFrame, name: str, keep_case: bool = False
) -> tuple[NDArray[np.intp], NDArray[np.str_]]:
    """Return each row's position in an array of labels, in which a label may be repeated."""
    codes, distinct = factorized(frame[name])
    texts = _labels_of(distinct, frame.attrs.get("decimal")) + [MISSING] * bool((codes < 0).any())
    if frame.attrs.get("format_1"):
        keep_case, texts = True, [_TRAILING_ZEROS.sub(r"\1", text) for text in texts]
    # Every row of the array takes the room of the longest label.
    lengths = np.fromiter(map(len, texts), int)
    reason = f"a label may have at most {MAX_LABEL_LENGTH} characters."
    refuse(frame, name, (lengths > MAX_LABEL_LENGTH)[codes], reason)
    if not keep_case and len(set(map(str.casefold, texts))) < len(set(texts)):
        rows = pd.Series(np.array(texts, object)[codes]).value_counts().sort_index()
        usual = {text.casefold(): text for text in rows.sort_values(kind="stable").index}
        odd = next(text for text in texts if usual[text.casefold()] != text)
        _log.warning("%r holds %r and %r, which count as one.", name, usual[odd.casefold()], odd)
        texts = [usual[text.casefold()] for text in texts]
    return codes, np.array(texts, f"U{lengths.max(initial=1)}")


def _labels_of(distinct: pd.Index, mark: str | None) -> list[str]:
    # Python floats would print 0.1 in single precision as 0.10000000149.
    cells: Any = np.asarray(distinct) if distinct.dtype.kind == "f" else distinct.tolist()
    if distinct.dtype.kind in "iu":
        return list(map(str, cells))
    if mark:
        gap = "," if mark == "." else "."
        grouped = re.compile(rf"[1-9]\d{{0,2}}([{gap}]\d{{3}})+").fullmatch
        cells = [c.replace(gap, "") if type(c) is str and grouped(c) else c for c in cells]
    return list(map(label_of, cells))


def label_of(cell: object) -> str:
    """Write one value as :func:`labels` does."""
    if isinstance(cell, float | np.floating):
        value = float(cell)
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else str(cell)
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    text = str(cell).strip()
    if text[-1:].isdigit() and text.isascii() and (text[0].isalpha() or text.isdigit()):
        return text
    text = unicodedata.normalize("NFC", text).replace("\u00a0", " ")
    if whole := _WHOLE.fullmatch(text):
        return whole[1].removeprefix("+")
    if re.fullmatch(r"-?\d\.\d+[eE][-+]\d\d", text):
        return label_of(float(text))
    # Spreadsheets, and to_csv, put an apostrophe before text that looks like a formula.
    text = text[text.startswith(("'=", "'+", "'-", "'@")) :]
    lower = text.lower()
    return MISSING if text in MISSING_WORDS else lower if lower in ("true", "false") else text


def positions(frame: pd.DataFrame, name: str, levels: Sequence[str]) -> NDArray[np.int64]:
    """Number each cell by its level, or else by one that is only spelt otherwise, or give -1."""
    codes, names = coded_labels(frame, name, keep_case=True)
    exact = {level: position for position, level in enumerate(levels)}
    found = [exact.get(label, -1) for label in names.tolist()]
    if -1 in found:
        alike = {_plainest(label_of(level)): position for level, position in exact.items()}
        pairs = zip(found, names.tolist(), strict=True)
        found = [alike.get(_plainest(label), -1) if k < 0 else k for k, label in pairs]
    return np.array(found, np.int64)[codes]


def _plainest(label: str) -> str:
    text = label.casefold()
    fraction = not text.isdigit() and _FRACTION.fullmatch(text)
    return label_of(float(text.replace(",", "."))) if fraction else text


def factorized(column: pd.Series) -> tuple[NDArray[np.intp], pd.Index]:
    """Return each cell's position among the distinct values, which is -1 for a missing one."""
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise RiskzooError(
            f"The column {column.name!r} holds lists or records. Give each item its own column."
        ) from None
    if column.dtype == object and UNSAVED in distinct:
        reason = (
            "its value was never saved. Open the workbook in a spreadsheet program and save it."
        )
        refuse(column.to_frame(), str(column.name), codes == distinct.get_loc(UNSAVED), reason)
    return codes, distinct


def refuse(frame: pd.DataFrame, name: str, wrong: NDArray[np.bool_], reason: str) -> None:
    """Raise for the first cell of a column that is ``wrong``, if any, naming its line and value."""
    if wrong.any():
        rows = np.flatnonzero(wrong)
        cell = frame[name].iloc[rows[0]]
        text = "" if pd.isna(cell) is True else str(cell).strip()
        holds = f"holds {text[:60]!r}" if text else "is empty"
        others = f" {len(rows):,} cells of the column are so." if len(rows) > 1 else ""
        raise RiskzooError(f"{place(frame, rows[0])}: {name!r} {holds}, but {reason}{others}")


def place(frame: pd.DataFrame, position: int) -> str:
    """Name a row in a message."""
    return f"{source_of(frame)}, {frame.attrs.get('unit', 'row')} {frame.index[position]}"


def source_of(frame: pd.DataFrame) -> str:
    """Name a table in a message."""
    return str(frame.attrs.get("source", "the table"))


def name_key(name: Hashable) -> str:
    """Return what the spellings of a column's name have in common."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFC", str(name))).casefold()
