"""The ranked list of labels, as a table and in words."""

from __future__ import annotations

from dataclasses import dataclass
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from riskzoo_core import Data, printable
from riskzoo_tables import columns
from riskzoo_training.wrong_labels.noise import Floats, Noise, cross_entropies

_ROWS_TO_SHOW = 10
_WIDEST_CELL = 40


@dataclass(frozen=True, eq=False)
class WrongLabels:
    """The result of :func:`~riskzoo_core.find_wrong_labels`.

    Attributes:
        rows: Every row, the most doubtful first. ``row`` is its id or its position, counted from 0.
            ``suggested`` is the likeliest class other than its ``label``, ``chance_wrong`` is the
            chance that the label is wrong, and ``loss`` is its held-out cross-entropy.
        count: The estimated number of wrong labels: the sum of those chances.
        is_clear: False where classes that merely overlap would explain the labels nearly as well.
    """

    rows: pd.DataFrame
    count: int
    is_clear: bool

    @classmethod
    def of(cls, data: Data, logits: Floats, noise: Noise) -> WrongLabels:
        labels, names = data.splits["train"].targets.cpu().numpy(), np.array(data.classes)
        own = labels[:, None] == np.arange(len(names))
        chances = np.where(own, 0, noise.true_classes(logits, labels))
        # Where the chances underflow, the logits alone say which other class is nearest.
        others = np.where(chances.any(1, keepdims=True), chances, logits)
        found = {
            "label": names[labels],
            "suggested": names[np.where(own, -np.inf, others).argmax(1)],
            "chance_wrong": chances.sum(1),
            "loss": cross_entropies(logits, labels),
        }
        known = _identity(data)
        known = {f"input_{k}" if k in found else k: v for k, v in known.items()}
        rows = pd.DataFrame(known | found).sort_values(["chance_wrong", "loss"], ascending=False)
        return cls(rows.reset_index(drop=True), round(chances.sum()), noise.is_clear)

    @property
    def verdict(self) -> str:
        """Say how many labels are wrong, and what to do."""
        total = len(self.rows)
        if not self.count:
            return f"The {total:,} labels show no sign of mistakes. The first are the least likely."
        found = self.rows["chance_wrong"][: self.count].sum() / self.count
        doubt = " That count is uncertain: classes that overlap would look much the same."
        return (
            f"About {self.count:,} of {total:,} labels ({self.count / total:.1%}) are wrong. "
            f"Checking the first {self.count:,} rows should find {found:.0%} of them."
        ) + doubt * (not self.is_clear)

    def __str__(self) -> str:
        first = self.rows.head(_ROWS_TO_SHOW).round(3).map(_short).rename(columns=_short)
        return f"{first.to_string(index=False)}\n\n{fill(self.verdict, 80)}"


def _identity(data: Data) -> dict[str, Any]:
    """Return what lets a person find each row: its id, its line, and its image or text."""
    rows, encoder = data.splits["train"], data.encoder
    found = {"row": np.arange(len(rows)) if rows.ids is None else rows.ids}
    if rows.source is None:
        return found
    table = rows.source.table.iloc[rows.source.rows]
    found |= {"line": table.index.to_numpy()} if table.attrs.get("unit") == "line" else {}
    names = [encoder.id_column, *(each.column for each in getattr(encoder, "backbones", ()))]
    for name in columns.find_columns(table, filter(None, names)):
        if not isinstance(table[name].iloc[0], bytes | dict):
            found[f"input_{name}" if name in ("row", "line") else name] = table[name].to_numpy()
    return found


def _short(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = printable(" ".join(cell.split()))
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 3]}..."
