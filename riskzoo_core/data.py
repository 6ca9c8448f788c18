"""What a dataset returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riskzoo_core.errors import RiskzooError


class Rows(Protocol):
    """Inputs that give a batch for a tensor of row numbers: a tensor, or files read on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Tensor, /) -> Tensor: ...


@dataclass(frozen=True)
class _Subset:
    source: Rows
    rows: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return self.source[self.rows[rows]]


@dataclass(frozen=True)
class Split:
    """The rows of one split.

    Attributes:
        inputs: A matrix of features in their own units, which training standardises, or inputs
            of any other shape, which it leaves alone.
        targets: Class numbers as int64, or numbers in the user's units.
        groups: Text labels for each row, by column name.
        ids: What identifies each row in its source. Models are compared on equal ids.
        clusters: Equal for rows that are not independent, such as those of one person.
        base: An existing model's predictions: a number a row, or a probability for each class.
        times: Numbers that put the rows in order of time, where the test rows are the later ones.
        weights: How much each row counts.
        exposure: What multiplies each row's predicted mean, such as the years insured.
        source: The rows as the user wrote them, if they come from a table.
    """

    inputs: Rows
    targets: Tensor
    groups: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    ids: NDArray[Any] | None = None
    clusters: NDArray[Any] | None = None
    base: Tensor | None = None
    times: NDArray[Any] | None = None
    weights: Tensor | None = None
    exposure: Tensor | None = None
    source: Any = None

    def __post_init__(self) -> None:
        columns = [*(v for k, v in vars(self).items() if k != "groups"), *self.groups.values()]
        lengths = {len(column) for column in columns if column is not None}
        if len(lengths) > 1:
            raise RiskzooError(f"The columns of a split differ in length: {sorted(lengths)}.")

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: NDArray[np.int64]) -> Split:
        """Return the given rows, which keep their ids."""
        index = torch.as_tensor(rows)
        subset = getattr(self.inputs, "subset", partial(_Subset, self.inputs))
        return Split(
            self.inputs[index] if isinstance(self.inputs, Tensor) else subset(index),
            self.targets[index],
            {name: labels[rows] for name, labels in self.groups.items()},
            rows if self.ids is None else self.ids[rows],
            None if self.clusters is None else self.clusters[rows],
            None if self.base is None else self.base[index],
            None if self.times is None else self.times[rows],
            None if self.weights is None else self.weights[index],
            None if self.exposure is None else self.exposure[index],
            None if self.source is None else self.source[rows],
        )


@dataclass(frozen=True)
class Data:
    """A loaded dataset.

    Attributes:
        splits: ``train``, and usually ``test``.
        classes: The label of each class number, or None for regression.
        encoder: Turns the rows of a table into inputs; it is stored with a run for ``predict``.
        transform: Applied to every batch of inputs on the device, such as bytes to floats.
        augment: Applied after it to training batches. It draws from torch's global generator.
    """

    splits: Mapping[str, Split]
    classes: tuple[str, ...] | None = None
    encoder: Any = None
    transform: Callable[[Tensor], Tensor] | None = None
    augment: Callable[[Tensor], Tensor] | None = None

    def load(self, seed: int) -> Data:
        """Return itself, so that loaded data serves wherever a dataset does."""
        return self

    def checked(self) -> Data:
        """Refuse splits that no model could use, and put the training split first."""
        names = sorted(self.splits, key=lambda name: name != "train")
        return replace(self, splits={n: _checked(n, self.splits[n], self.classes) for n in names})


def is_matrix(inputs: Rows) -> bool:
    """Whether the inputs are features, unlike images, token numbers or files."""
    return getattr(inputs, "ndim", 0) == 2 and getattr(inputs, "is_floating_point", bool)()


def _checked(name: str, rows: Split, classes: tuple[str, ...] | None) -> Split:
    targets = rows.targets
    if not len(rows):
        raise RiskzooError(f"The {name} split has no rows.")
    if targets.numel() != len(rows):
        raise RiskzooError(f"The {name} targets must be one value a row, not {targets.shape}.")
    if not targets.isfinite().all():
        raise RiskzooError(f"The {name} targets hold NaN or infinite values.")
    if classes and (
        targets.is_floating_point() or targets.min() < 0 or targets.max() >= len(classes)
    ):
        raise RiskzooError(f"The {name} targets must be integers from 0 to {len(classes) - 1}.")
    return replace(rows, targets=(targets.long() if classes else targets).reshape(-1))
