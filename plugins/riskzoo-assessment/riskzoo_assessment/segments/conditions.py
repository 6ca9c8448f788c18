"""A choice of bins as rows, as plain words, and as text for ``DataFrame.eval``."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from keyword import iskeyword
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_assessment.segments.binning import BinnedColumn, as_date, ordered_values
from riskzoo_assessment.segments.search import Mask
from riskzoo_tables import columns

_TO_NUMBERS = (
    ".dt.total_seconds()",
    ".astype('float')",
    ".str.replace('[^-.0-9]', '', regex=True).replace('', 'nan').astype('float')",
)
_TO_DATES = ("", ".astype('datetime64[us]')")
_LONGEST_LABEL = 60


@dataclass(frozen=True)
class Condition:
    """What a segment asks of one column.

    Attributes:
        rows: Those of the whole table that meet it.
    """

    rows: Mask
    description: str
    rule: str


def condition(column: BinnedColumn, bins: Collection[int]) -> Condition:
    """Write out the condition that a row falls into one of some bins."""
    if column.values is None:
        return _of_levels(column, bins)
    name, values = _quoted(column.cells.name), ordered_values(column.cells)[0]
    blank = np.isnan(values)
    low, high = min(bins) - 1, max(bins)
    if low == len(column.cuts):
        rows, words, forms = blank, "is blank", [f"{name}.isna()"]
    elif low < 0 and high == len(column.cuts):
        rows, words, forms = ~blank, "is not blank", [f"{name}.notna()"]
    else:
        ends = [float(column.cuts[k]) if 0 <= k < len(column.cuts) else None for k in (low, high)]
        rows, words, forms = _of_range(column, values, name, *ends)
    rule = forms[0] if column.cells.dtype.kind in "iufM" else _true_form(column.cells, rows, forms)
    return Condition(rows, f"{column.cells.name} {words}", rule)


def _of_range(
    column: BinnedColumn, values: NDArray[Any], name: str, low: float | None, high: float | None
) -> tuple[Mask, str, list[str]]:
    """Return the rows, the words, and the forms that the rule may take."""
    dtype = column.cells.dtype
    rows = (values >= (-np.inf if low is None else low)) & (True if high is None else values < high)
    dated = column.holds_dates
    first, last = ("" if end is None else _written(end, dated) for end in (low, high))
    start, stop = (_date_literal(end, dtype) if dated else end for end in (first, last))
    if first and last:
        template = f"{start} <= {{}} < {stop}"
    else:
        template = f"{{}} >= {start}" if first else f"{{}} < {stop}"
    conversions = ("",) if dtype.kind in "iufM" else _TO_DATES if dated else _TO_NUMBERS
    forms = [template.format(name + conversion) for conversion in conversions]
    inside = values[rows]
    if inside.min() == inside.max():
        only = float(str(inside[0]))
        return rows, f"is {_written(only, dated)}", forms
    if dated:
        sides = first and f"on or after {first}", last and f"before {last}"
        return rows, f"is {' but '.join(filter(None, sides))}", forms
    if not first:
        return rows, f"is under {last}", forms
    if high is not None and high.is_integer() and (inside == inside.round()).all():
        return rows, f"is {first} to {_written(high - 1, False)}", forms
    return rows, f"is {first} to under {last}" if last else f"is {first} or more", forms


def _date_literal(date: str, dtype: object) -> str:
    if isinstance(dtype, pd.DatetimeTZDtype):
        date += "+00:00" if " " in date else " 00:00:00+00:00"
    return repr(date)


def _written(value: float, dated: bool) -> str:
    if dated:
        return str(as_date(value)).replace("T", " ").removesuffix(" 00:00:00")
    return columns.label_of(value)


def _of_levels(column: BinnedColumn, bins: Collection[int]) -> Condition:
    """Name the levels that are chosen or, if those are fewer, the ones that are not."""
    negated = 2 * len(bins) > column.size
    named = [label for k, label in enumerate(column.levels) if (k in bins) != negated]
    rows, rule = _membership(column.cells, [c for label in named for c in column.levels[label]])
    labels = sorted(label[:_LONGEST_LABEL] for label in named if label != columns.MISSING)
    *others, last = labels + ["blank"] * (columns.MISSING in named)
    listed = f"{', '.join(others)} or {last}" if others else last
    words = f"{column.cells.name} is {'not ' * negated}{listed}"
    return Condition(~rows, words, f"~({rule})") if negated else Condition(rows, words, rule)


def _membership(cells: pd.Series, chosen: Sequence[Any]) -> tuple[Mask, str]:
    """Return the rows that hold one of some values, where None is a blank, and their rule."""
    name, values = _quoted(cells.name), [cell for cell in chosen if cell is not None]
    rows = cells.isin(values).to_numpy(bool)
    if all(type(cell) in (str, bool, int, float) for cell in values):
        parts = [f"{name} in [{', '.join(map(_literal, values))}]"] if values else []
    else:
        texts = cells[rows].drop_duplicates().astype(str)
        parts = [f"{name}.astype('str').isin([{', '.join(map(_literal, texts))}])"]
    if len(values) < len(chosen):
        rows = rows | cells.isna().to_numpy(bool)
        parts.append(f"{name}.isna()")
    return rows, parts[0] if len(parts) == 1 else f"({' or '.join(parts)})"


def _true_form(cells: pd.Series, rows: Mask, forms: Sequence[str]) -> str:
    """For numbers or dates that are held as text, find a form that gives exactly these rows.

    If none does, as where the day comes before the month, the rule lists the values.
    """
    firsts = ~cells.duplicated().to_numpy()
    for form in forms:
        if np.array_equal(_evaluated(cells[firsts].to_frame(), form), rows[firsts]):
            return form
    values = cells[firsts & rows]
    return _membership(cells, values.dropna().tolist() + [None] * values.hasnans)[1]


def _quoted(name: Any) -> str:
    """pandas cannot quote every name, so the last resort looks it up in the caller's ``frame``."""
    if isinstance(name, str) and re.fullmatch(r"(?a)[A-Za-z]\w*", name) and not iskeyword(name):
        return name
    quoted = f"`{str(name).replace('`', '``')}`"
    if np.array_equal(_evaluated(pd.DataFrame({name: [7, 8]}), f"{quoted} == 7"), [True, False]):
        return quoted
    return f"@frame[{_literal(name)}]"


def _evaluated(frame: pd.DataFrame, rule: str) -> Any:
    try:
        return pd.Series(frame.eval(rule)).to_numpy(bool, na_value=False)
    except Exception:
        return None


def _literal(value: Any) -> str:
    """pandas looks for the end of a text and for backticks before it reads any escape."""
    return repr(value).replace("\\\\", "\\x5c").replace("`", "\\x60")
