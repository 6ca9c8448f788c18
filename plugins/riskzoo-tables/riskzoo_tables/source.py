"""The rows of a split as the user wrote them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_core import RiskzooError
from riskzoo_tables import columns


@dataclass(frozen=True, eq=False)
class SourceRows:
    """Some rows of a table. Selecting from them copies no cells.

    Attributes:
        rows: Their positions in ``table``.
        described_by: The columns that say what a row is like: the features and the groups.
        codes: Those of them that are categories, even if they look like numbers.
        changes: For each shift that changed targets: the positions of those rows in ``table``,
            its name, and what to do if a loss refuses them.
    """

    table: pd.DataFrame
    rows: NDArray[np.int64]
    target: str
    described_by: tuple[str, ...]
    codes: tuple[str, ...] = ()
    changes: tuple[tuple[NDArray[np.int64], str, str], ...] = ()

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

    def with_changed_targets(self, rows: NDArray[np.int64], shift: str, remedy: str) -> SourceRows:
        """Record that the targets of some rows are no longer those of their cells."""
        return replace(self, changes=(*self.changes, (self.rows[rows], shift, remedy)))

    def refuse_target(self, wrong: NDArray[np.bool_], reason: str) -> None:
        """Raise for the first target that is ``wrong``, if any, and name its cell or its shift."""
        if not wrong.any():
            return
        name, as_written = columns.find_column(self.table, self.target), wrong
        for rows, _, _ in self.changes:
            as_written = as_written & ~np.isin(self.rows, rows)
        columns.refuse(self.table.iloc[self.rows], name, as_written, reason)
        for rows, shift, remedy in self.changes:
            if count := np.isin(self.rows[wrong], rows).sum():
                raise RiskzooError(
                    f"The shift {shift} moved {name!r} out of range in {count:,} of the training "
                    f"rows: {reason} {remedy}"
                )
