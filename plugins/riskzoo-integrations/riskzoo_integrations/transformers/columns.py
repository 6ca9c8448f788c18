"""Carrying each sample's group and row number past the collator."""

from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from riskzoo_core import RiskzooError

KEYS = {"groups": "riskzoo_groups", "indices": "riskzoo_indices"}
"""The name that each keyword of the risk has in a batch."""


class Groups:
    """The codes of the labels in one column. Whole numbers are their own codes."""

    def __init__(self, column: str) -> None:
        self.column = column
        self._codes: dict[str, int] = {}

    def read(self, dataset: Any) -> Tensor | None:
        """Give new labels a code, in the same order in every process, and return each row's."""
        if not _is_indexed(dataset):
            return None
        if self.column in getattr(dataset, "column_names", ()):
            labels = [*dataset[self.column][:]]
        else:
            labels = [self._label(dataset[row]) for row in range(len(dataset))]
        for label in labels:
            if isinstance(label, str):
                self._codes.setdefault(label, len(self._codes))
        return self._coded(labels)

    def learn(self, dataset: Any) -> None:
        """Read a dataset if it has the column. Rows that are only predicted need none."""
        if _is_indexed(dataset) and self.column in dataset[0]:
            self.read(dataset)

    def of(self, samples: Iterable[Mapping[str, Any]]) -> Tensor:
        return self._coded(map(self._label, samples))

    def _label(self, sample: Mapping[str, Any]) -> Any:
        if self.column not in sample:
            raise RiskzooError(
                f"The dataset has no column {self.column!r} for the groups, only "
                f"{', '.join(sample)}. Packing removes such a column."
            )
        return sample[self.column]

    def _coded(self, labels: Iterable[Any]) -> Tensor:
        codes = []
        for row, label in enumerate(labels):
            code = label.tolist() if hasattr(label, "tolist") else label
            code = self._codes.get(code) if isinstance(code, str) else code
            if not isinstance(code, Integral):
                raise RiskzooError(
                    f"Row {row} has {label!r} in the column {self.column!r}. A group is a whole "
                    "number or, unless the dataset is streamed, a text."
                )
            codes.append(int(code))
        return torch.tensor(codes, dtype=torch.int64)


def _is_indexed(dataset: Any) -> bool:
    return (
        isinstance(dataset, Sized) and not isinstance(dataset, IterableDataset) and len(dataset) > 0
    )


@dataclass
class Numbered(Dataset[Any]):
    """A dataset whose samples hold their row number."""

    dataset: Any

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> dict[str, Any]:
        return {**self.dataset[row], KEYS["indices"]: row}


@dataclass
class ColumnCollator:
    """Adds the groups and row numbers to what another collator makes of the rest."""

    collator: Callable[[list[Any]], Any]
    groups: Groups | None

    def __call__(self, samples: list[Mapping[str, Any]]) -> dict[str, Any]:
        added, hidden = {}, [KEYS["indices"]]
        if self.groups is not None and self.groups.column in samples[0]:
            added[KEYS["groups"]] = self.groups.of(samples)
            hidden += [self.groups.column] if self.groups.column not in ("label", "labels") else []
        if KEYS["indices"] in samples[0]:
            added[KEYS["indices"]] = torch.tensor([sample[KEYS["indices"]] for sample in samples])
        rest = [{k: v for k, v in sample.items() if k not in hidden} for sample in samples]
        return {**self.collator(rest), **added}
