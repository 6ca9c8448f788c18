"""Turning the rows of a table into tensors, the same way in training and in prediction."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from riskzoo_core import RiskzooError
from riskzoo_tables.features import Category, Number

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1

Task = Literal["classification", "regression"]


@dataclass(frozen=True)
class TableEncoder:
    """What was learnt about a table's columns from its training rows.

    The inputs are the numbers in their own units, then the marks of missing numbers, then the
    levels of each category. pandas is imported only once there is a table to encode.

    >>> import pandas as pd
    >>> rows = pd.DataFrame({"age": [30, None, 50], "job": ["a", "b", "a"], "y": [1, 2, 3]})
    >>> encoder = TableEncoder.fit(rows, "y")
    >>> encoder.feature_names
    ('age', 'age is missing', 'job=a', 'job=b')
    >>> encoder.inputs(rows)[1]
    tensor([40.,  1.,  0.,  1.])
    """

    target: str
    classes: tuple[str, ...] | None
    numbers: tuple[Number, ...]
    categories: tuple[Category, ...] = ()

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        target: str,
        features: Sequence[str] | None = None,
        task: Task | None = None,
        categorical: Collection[str] = (),
    ) -> TableEncoder:
        """Learn from training rows.

        Args:
            features: The input columns; by default all but the target.
            task: By default a text, boolean or two-valued target holds classes.
            categorical: Columns whose values are codes, although they look like numbers.
        """
        from riskzoo_tables import columns, fitting

        target = columns.find_column(frame, target)
        if features is None:
            features = [name for name in frame.columns if name != target]
        classes = fitting.fit_classes(frame, target, task)
        codes = set(columns.find_columns(frame, categorical))
        numbers, categories = fitting.fit_features(
            frame, columns.find_columns(frame, features), codes
        )
        if not numbers and not categories:
            source = columns.source_of(frame)
            raise RiskzooError(f"{source} has no column to predict {target!r} from.")
        return cls(str(target), classes, numbers, categories)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that :meth:`inputs` reads."""
        return (*(f.name for f in self.numbers), *(f.name for f in self.categories))

    @property
    def feature_names(self) -> tuple[str, ...]:
        """A name for each input."""
        return (
            *(number.name for number in self.numbers),
            *(f"{number.name} is missing" for number in self.numbers if number.flag_missing),
            *(f"{column.name}={level}" for column in self.categories for level in column.levels),
        )

    def inputs(self, frame: pd.DataFrame) -> Tensor:
        """Return one row of inputs for each row: float32 where that is exact, or else float64."""
        from riskzoo_tables.matrix import input_matrix

        return torch.from_numpy(input_matrix(frame, self.numbers, self.categories))

    def targets(self, frame: pd.DataFrame) -> Tensor:
        """Return class numbers as int64, or numbers as :meth:`inputs` does. None may be missing."""
        from riskzoo_tables.matrix import target_vector

        return torch.from_numpy(target_vector(frame, self.target, self.classes))

    def to_json(self) -> dict[str, Any]:
        """Return plain values that :meth:`from_json` reads back."""
        return {
            "format": FORMAT,
            "target": self.target,
            "classes": None if self.classes is None else list(self.classes),
            "numbers": [asdict(number) for number in self.numbers],
            "categories": [
                {"name": column.name, "levels": list(column.levels), "shares": list(column.shares)}
                for column in self.categories
            ],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> TableEncoder:
        """Rebuild an encoder from what :meth:`to_json` gave."""
        try:
            if stored["format"] != FORMAT:
                raise RiskzooError(
                    f"The stored preprocessing has format {stored['format']!r}, and this riskzoo "
                    f"reads format {FORMAT}. Upgrade riskzoo."
                )
            return cls(
                stored["target"],
                None if stored["classes"] is None else tuple(stored["classes"]),
                tuple(Number(**number) for number in stored["numbers"]),
                tuple(
                    Category(column["name"], tuple(column["levels"]), tuple(column["shares"]))
                    for column in stored["categories"]
                ),
            )
        except (KeyError, TypeError) as error:
            raise RiskzooError(f"The stored preprocessing is damaged: {error!r}.") from error
