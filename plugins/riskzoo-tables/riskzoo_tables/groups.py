"""Groups of rows: a column's labels, or bands of its numbers or dates.

``age:30,50`` cuts a column at those edges, ``income:quantiles=4`` into four bands of about equal
size, and ``date:month`` by the calendar.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_core import RiskzooError
from riskzoo_tables import columns
from riskzoo_tables.ordered import OrderedColumn

_PERIODS = {"year": "Y", "quarter": "Q", "month": "M", "week": "W", "day": "D"}
_MOST_QUANTILES = 1000


def group_columns(frame: pd.DataFrame, groups: Sequence[str]) -> list[str]:
    """Return the name of the column that each group refers to, which the table may lack."""
    return [_parts(frame, group)[0] for group in groups]


def with_edges(frame: pd.DataFrame, groups: Sequence[str]) -> tuple[str, ...]:
    """Replace quantiles by their edges in these rows, so that other rows get the same bands.

    >>> with_edges(pd.DataFrame({"age": [20, 30, 40, 50]}), ["age:quantiles=2"])
    ('age:40',)
    """
    fixed = []
    for group in groups:
        name, rule = _parts(frame, group)
        if rule is not None and rule.startswith("quantiles"):
            column = OrderedColumn.read(frame, name)
            group = f"{name}:{','.join(map(column.write, _quantiles(column, rule)))}"
        fixed.append(group)
    return tuple(fixed)


def read_groups(frame: pd.DataFrame, groups: Sequence[str]) -> dict[str, NDArray[np.str_]]:
    """Return each row's label in each group column, by the table's spelling of the column's name.

    >>> read_groups(pd.DataFrame({"age": [20, 30, 65, None]}), ["age:30,50"])["age"].tolist()
    ['under 30', '30 to under 50', '50 or more', '(missing)']
    """
    found, rules = {}, dict[str, str | None]()
    for group in with_edges(frame, groups):
        name, rule = _parts(frame, group)
        if rules.setdefault(name := columns.find_column(frame, name), rule) != rule:
            raise RiskzooError(f"{name!r} is grouped in two ways. Give it one --group.")
        found[name] = columns.labels(frame, name) if rule is None else _bands(frame, name, rule)
    return found


def _parts(frame: pd.DataFrame, group: str) -> tuple[str, str | None]:
    """Split off the rule for bands. Both a column's name and a time of day may hold colons."""
    if not isinstance(group, str) or columns.has_column(frame, group):
        return group, None
    for place in reversed([k for k, character in enumerate(group) if character == ":"]):
        if columns.has_column(frame, group[:place]):
            return group[:place], group[place + 1 :].strip()
    return group.partition(":")[0] or group, None


def _bands(frame: pd.DataFrame, name: str, rule: str) -> NDArray[np.str_]:
    column = OrderedColumn.read(frame, name)
    if rule in _PERIODS:
        if not column.holds_dates:
            raise RiskzooError(f"{name}:{rule} needs dates, and {name!r} holds numbers.")
        codes, days = pd.factorize(np.floor(column.values))
        names = [*pd.to_datetime(days, unit="D").to_period(_PERIODS[rule]).astype(str)]
    else:
        example = "2023-01-01,2023-07-01" if column.holds_dates else "30,50"
        periods = f", {name}:month" * column.holds_dates
        usage = f"Write bands as in {name}:{example}{periods} or {name}:quantiles=4."
        edges = [column.parse(edge, usage) for edge in rule.split(",")]
        if any(low >= high for low, high in pairwise(edges)):
            raise RiskzooError(f"The edges in {name}:{rule} must rise. {usage}")
        codes = np.where(np.isnan(column.values), -1, np.digitize(column.values, edges))
        below, above = ("before", "or later") if column.holds_dates else ("under", "or more")
        texts = list(map(column.write, edges))
        between = [f"{low} to {below} {high}" for low, high in pairwise(texts)]
        names = [f"{below} {texts[0]}", *between, f"{texts[-1]} {above}"]
    return np.asarray(np.array([*names, columns.MISSING])[codes])


def _quantiles(column: OrderedColumn, rule: str) -> list[float]:
    count = rule.partition("=")[2].strip()
    if not (count.isdecimal() and len(count) < 9 and 2 <= int(count) <= _MOST_QUANTILES):
        raise RiskzooError(
            f"{column.name}:{rule} needs a number of bands from 2 to {_MOST_QUANTILES:,}, as in "
            f"{column.name}:quantiles=4."
        )
    values = np.sort(column.values[np.isfinite(column.values)])
    if not len(values) or values[0] == values[-1]:
        raise RiskzooError(f"{column.name!r} does not vary, so it cannot be cut into bands.")
    # Where most rows share the lowest value, as zeros often do, they form the first band.
    first = values.searchsorted(values[0], "right")
    edges = np.unique(
        values[np.maximum(np.arange(1, int(count)) * len(values) // int(count), first)]
    )
    # Two digits of the narrowest band keep the labels short.
    digits = 1 - math.floor(math.log10(np.diff(edges, prepend=values[0]).min()))
    if column.holds_dates and digits < 2:
        digits = 0
    step = 10.0**digits
    return [round(math.floor(edge * step + 1e-6) / step, digits) for edge in edges.tolist()]
