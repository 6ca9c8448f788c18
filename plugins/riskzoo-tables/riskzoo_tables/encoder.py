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

FORMAT = 2

Task = Literal["classification", "regression"]


@dataclass(frozen=True)
class TableEncoder:
    """What was learnt about a table's columns from its training rows.

    The inputs are the numbers in their own units, then the marks of missing numbers, then the
    levels of each category. A ``native`` encoder, for models that take categories and missing
    values themselves, gives one input for each column: the numbers, then each category's position
    among its levels, with NaN for a cell that is missing or unseen.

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
    native: bool = False
    base: str | None = None

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        target: str,
        features: Sequence[str] | None = None,
        task: Task | None = None,
        categorical: Collection[str] = (),
        native: bool = False,
        base: str | None = None,
    ) -> TableEncoder:
        """Learn from training rows.

        Args:
            features: The input columns; by default all but the target.
            task: By default a text, boolean or two-valued target holds classes.
            categorical: Columns whose values are codes, although they look like numbers.
            base: The column of an existing model's predictions, or the stem of its
                ``<base>_<class>`` columns. These are not features.
        """
        from riskzoo_tables import columns, fitting
        from riskzoo_tables.base_model import base_columns

        target = columns.find_column(frame, target)
        if features is None:
            features = [name for name in frame.columns if name != target]
        classes = fitting.fit_classes(frame, target, task)
        codes = set(columns.find_columns(frame, categorical))
        taken = [] if base is None else base_columns(frame, base, classes)
        if target in taken:
            raise RiskzooError(f"The target {target!r} cannot be the --base too.")
        names = [name for name in columns.find_columns(frame, features) if name not in taken]
        numbers, categories = fitting.fit_features(frame, names, codes, native)
        if not numbers and not categories:
            source = columns.source_of(frame)
            raise RiskzooError(f"{source} has no column to predict {target!r} from.")
        return cls(str(target), classes, numbers, categories, native, base)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that :meth:`inputs` reads."""
        return (*(f.name for f in self.numbers), *(f.name for f in self.categories))

    @property
    def feature_names(self) -> tuple[str, ...]:
        """A name for each input."""
        if self.native:
            return self.columns
        return (
            *(number.name for number in self.numbers),
            *(f"{number.name} is missing" for number in self.numbers if number.flag_missing),
            *(f"{column.name}={level}" for column in self.categories for level in column.levels),
        )

    @property
    def categorical_inputs(self) -> tuple[int, ...]:
        """The positions of the inputs that hold a category's codes. Only ``native`` has any."""
        return tuple(range(len(self.numbers), len(self.columns))) if self.native else ()

    def base_predictions(self, frame: pd.DataFrame) -> Tensor | None:
        """Return the existing model's number, or probability of each class, for each row."""
        from riskzoo_tables.base_model import read_base

        if self.base is None:
            return None
        return torch.tensor(read_base(frame, self.base, self.classes))

    def inputs(self, frame: pd.DataFrame) -> Tensor:
        """Return one row of inputs for each row: float32 where that is exact, or else float64."""
        from riskzoo_tables.matrix import input_matrix

        return torch.from_numpy(input_matrix(frame, self.numbers, self.categories, self.native))

    def targets(self, frame: pd.DataFrame) -> Tensor:
        """Return class numbers as int64, or numbers as :meth:`inputs` does. None may be missing."""
        from riskzoo_tables.matrix import target_vector

        return torch.from_numpy(target_vector(frame, self.target, self.classes))

    def to_json(self) -> dict[str, Any]:
        """Return plain values that :meth:`from_json` reads back."""
        return {
            "format": FORMAT,
            "target": self.target,
            "native": self.native,
            "base": self.base,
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
            if stored["format"] not in (1, FORMAT):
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
                stored.get("native", False),
                stored.get("base"),
            )
        except (KeyError, TypeError) as error:
            raise RiskzooError(f"The stored preprocessing is damaged: {error!r}.") from error
