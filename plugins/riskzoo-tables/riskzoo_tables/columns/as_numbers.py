"""Reading a column as numbers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from riskzoo_tables import numerals
from riskzoo_tables.columns.cells import factorized, refuse
from riskzoo_tables.columns.names import find_column
from riskzoo_tables.numerals import Parsed

_NUMERIC = ("floating", "integer", "integer-na", "mixed-integer-float", "boolean", "decimal")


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
