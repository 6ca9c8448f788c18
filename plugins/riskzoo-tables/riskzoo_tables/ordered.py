"""A column that puts rows in order, by number or by date."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_core import RiskzooError
from riskzoo_tables import columns, dates

_MONTH = r"\s*\d{4}-\d\d\s*"


@dataclass(frozen=True)
class OrderedColumn:
    """A column's numbers, or its dates as days since 1970, with NaN for a blank cell."""

    name: str
    values: NDArray[np.float64]
    holds_dates: bool

    @classmethod
    def read(cls, frame: pd.DataFrame, name: str) -> OrderedColumn:
        """Read a column, and refuse its first cell that is neither a number nor a date."""
        column = frame[name := columns.find_column(frame, name)]
        if isinstance(column.dtype, pd.CategoricalDtype | pd.PeriodDtype):
            frame = frame[[name]].astype("string")
            column = frame[name]
        months = column.dtype.kind == "O" and column.astype(str)[:100].str.fullmatch(_MONTH).any()
        if months or dates.holds_dates(column):
            return cls(name, dates.days(frame, name)[0], True)
        parsed = columns.parse_column(frame, name)
        columns.refuse(frame, name, parsed.text, "a number or a date is needed to order the rows.")
        return cls(name, columns.checked(frame, name, parsed), False)

    def parse(self, text: object, usage: str) -> float:
        """Read one value of the column's kind. Among dates, a year or a month means its start."""
        cell = pd.DataFrame({self.name: [columns.label_of(text)]}, dtype=object)
        try:
            found = dates.days(cell, self.name)[0] if self.holds_dates else _number(cell, self.name)
        except RiskzooError:
            found = np.array([np.nan])
        if not np.isfinite(found[0]):
            kind = "a date such as 2024-01-31" if self.holds_dates else "a number"
            raise RiskzooError(f"{self.name!r} needs {kind}, not {str(text)!r}. {usage}".strip())
        return float(found[0])

    def write(self, value: float) -> str:
        """Write one value so that :meth:`parse` reads it back."""
        return columns.label_of(
            pd.Timestamp(value, unit="D").round("ms") if self.holds_dates else value
        )


def _number(cell: pd.DataFrame, name: str) -> NDArray[np.float64]:
    return columns.checked(cell, name, columns.parse_column(cell, name, "."))
