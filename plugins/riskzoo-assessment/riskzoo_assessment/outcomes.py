"""What one model did on each row: the input of assessment, and what a run folder stores."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Outcomes:
    """One model's results on one split.

    Attributes:
        losses: In the units of the user's target.
        correct: Whether the predicted class was right; None for regression.
        targets, predictions: Numbers, or class labels as text.
        groups, ids, clusters: As in :class:`~riskzoo_core.data.Split`.
    """

    losses: NDArray[np.float64]
    correct: NDArray[np.bool_] | None = None
    targets: NDArray[Any] | None = None
    predictions: NDArray[Any] | None = None
    groups: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    ids: NDArray[Any] | None = None
    clusters: NDArray[Any] | None = None

    @property
    def counts_errors(self) -> bool:
        """Whether the loss is just 1 for a wrong label and 0 for a right one."""
        return self.correct is not None and np.array_equal(self.losses, self.correct == 0)

    def take(self, rows: NDArray[np.int64]) -> "Outcomes":
        """Return the given rows."""
        columns = {name: values for name, values in vars(self).items() if name != "groups"}
        return Outcomes(
            groups={name: labels[rows] for name, labels in self.groups.items()},
            **{name: values[rows] for name, values in columns.items() if values is not None},
        )
