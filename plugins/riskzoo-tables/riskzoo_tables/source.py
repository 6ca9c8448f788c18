"""The rows of a split as the user wrote them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_tables import columns


@dataclass(frozen=True, eq=False)
class SourceRows:
    """Some rows of a table. Selecting from them copies no cells.

    Attributes:
        rows: Their positions in ``table``.
        described_by: The columns that say what a row is like: the features and the groups.
        codes: Those of them that are categories, even if they look like numbers.
    """

    table: pd.DataFrame
    rows: NDArray[np.int64]
    target: str
    described_by: tuple[str, ...]
    codes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: NDArray[np.int64]) -> SourceRows:
        return replace(self, rows=self.rows[rows])

    def features(self) -> pd.DataFrame:
        """Return the columns that describe the rows, with plain numbers converted."""
        names = [name for name in self.described_by if name != self.target]
        found = list(dict.fromkeys(columns.find_columns(self.table, names)))
        frame = columns.with_numbers(self.table[found].iloc[self.rows]).reset_index(drop=True)
        for name in columns.find_columns(frame, self.codes):
            frame[name] = frame[name].astype("category")
        return frame

    def refuse_target(self, wrong: NDArray[np.bool_], reason: str) -> None:
        """Raise for the first target that is ``wrong``, if any, naming its line and value."""
        if wrong.any():
            name = columns.find_column(self.table, self.target)
            columns.refuse(self.table.iloc[self.rows], name, wrong, reason)
