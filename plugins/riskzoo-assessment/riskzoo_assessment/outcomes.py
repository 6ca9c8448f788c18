"""What one model did on each row: the input of assessment, and what a run folder stores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class About:
    """What some outcomes are about, as far as that is known. No statistic depends on it.

    Attributes:
        data, target: The names of the rows' source, and of the column that was predicted.
        unit: The currency or percent sign that the target was written with.
        loss: The spec of the loss.
        collapsed: Training found that the model ignores its inputs, or has given up on classes.
    """

    data: str | None = None
    target: str | None = None
    unit: str = ""
    loss: str | None = None
    collapsed: bool = False


@dataclass(frozen=True)
class Outcomes:
    """One model's results on one split.

    Attributes:
        losses: In the units of the user's target. Lower is always better.
        correct: Whether the predicted class was right; None for regression.
        targets, predictions: Numbers, or class labels as text.
        groups, ids, clusters: As in :class:`~riskzoo_core.data.Split`.
        weights: How much each row counts, on any scale. Each row is still one draw.
        probabilities: A column for each of the ``classes``.
        positive: The class that metrics such as recall are about; by default the second of two.
        higher_is_better: The user gave scores, and ``losses`` holds them negated.
        separate_groups: Each column of ``groups`` is taken by itself, so groups overlap.
        min_group_size: Groups of fewer rows are not judged.
        features: The rows' other columns, in the user's own values. Rows match by position.
    """

    losses: NDArray[np.float64]
    correct: NDArray[np.bool_] | None = None
    targets: NDArray[Any] | None = None
    predictions: NDArray[Any] | None = None
    groups: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    ids: NDArray[Any] | None = None
    clusters: NDArray[Any] | None = None
    weights: NDArray[np.float64] | None = None
    probabilities: NDArray[np.floating[Any]] | None = None
    classes: tuple[str, ...] | None = None
    positive: str | None = None
    higher_is_better: bool = False
    separate_groups: bool = False
    min_group_size: int = 1
    features: DataFrame | None = None
    about: About = About()

    @property
    def counts_errors(self) -> bool:
        """Whether the loss is just 1 for a wrong label and 0 for a right one."""
        return self.correct is not None and np.array_equal(self.losses, self.correct == 0)

    @property
    def sign(self) -> float:
        """Turns a loss into the number that the user gave."""
        return -1.0 if self.higher_is_better else 1.0

    def described(self, **known: Any) -> Outcomes:
        """Return the same rows, with these fields of ``about`` filled in."""
        return replace(self, about=replace(self.about, **known))

    def take(self, rows: NDArray[np.int64]) -> Outcomes:
        """Return the given rows."""
        taken = {
            name: getattr(column, "iloc", column)[rows]
            for name, column in vars(self).items()
            if hasattr(column, "shape") and column.shape
        }
        groups = {name: labels[rows] for name, labels in self.groups.items()}
        return replace(self, groups=groups, **taken)
