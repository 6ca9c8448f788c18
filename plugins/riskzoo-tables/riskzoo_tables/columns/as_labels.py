"""Reading a column as labels, such as groups, classes or the levels of a category."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_tables.columns.cells import factorized, refuse
from riskzoo_tables.columns.names import find_column
from riskzoo_tables.numerals import MISSING_WORDS

MISSING = "(missing)"
"""The label of an empty cell."""


MAX_LABEL_LENGTH = 500

_WHOLE = re.compile(r"([-+]?(?:0|[1-9]\d*))(\.0+|,00?)?")
_TRAILING_ZEROS = re.compile(r"^(-?(?:0|[1-9]\d*)\.\d+?)0+$")
_FRACTION = re.compile(r"[-+]?(0|[1-9]\d*)([.,]\d+)?(e[-+]?\d+)?")


_log = logging.getLogger(__name__)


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
