"""Turning the rows of a table into tensors, the same way in training and in prediction."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from riskzoo_core import RiskzooError, Rows
from riskzoo_tables.features import Category, Number

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 2

Task = Literal["classification", "regression"]


@dataclass(frozen=True)
class TableEncoder:
    """What was learnt about a table's columns from its training rows.

    The inputs are the numbers in their own units, then the marks of missing numbers, then the
    levels of each category, sparse ones last. pandas is imported only once there is a table.

    Attributes:
        native: Give one input a column instead: the numbers, then each category's position among
            its levels, with NaN for a cell that is missing or unseen.
        base: The column of an existing model's predictions, or the stem of ``<base>_<class>``.
        id_column: The column that names the rows, which ``predict`` copies.
        amount: How a target of numbers was spelt.
        weight, exposure: The columns with those roles, with their spelling and range.
        groups: The columns to report by, with the edges of any bands.

    >>> import pandas as pd
    >>> rows = pd.DataFrame({"age": [30, None, 50], "job": ["a", "b", "a"], "y": [1, 2, 3.5]})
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
    id_column: str | None = None
    amount: Number | None = None
    weight: Number | None = None
    exposure: Number | None = None
    groups: tuple[str, ...] = ()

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
        weight: str | None = None,
        exposure: str | None = None,
        has_other_inputs: bool = False,
        dense: bool = False,
    ) -> TableEncoder:
        """Learn from training rows. The arguments are those of the ``table`` dataset."""
        from riskzoo_tables import base_model, columns, fitting

        target = columns.find_column(frame, target)
        found = fitting.fit_target(frame, target, task)
        classes, amount = (found, None) if isinstance(found, tuple) else (None, found)
        taken = [] if base is None else base_model.base_columns(frame, base, classes)
        if target in taken:
            raise RiskzooError(f"The target {target!r} cannot be the --base too.")
        roles: dict[str, Any] = {}
        for role, name in (("weight", weight), ("exposure", exposure)):
            if name is not None:
                taken.append(name := columns.find_column(frame, name))
                if name == target:
                    raise RiskzooError(f"The target {target!r} cannot be the --{role} too.")
                roles[role] = fitting.fit_amount(frame, name)
        if classes and exposure is not None:
            raise RiskzooError(
                f"--exposure multiplies a predicted amount, and {target!r} is read as classes."
            )
        codes = set(columns.find_columns(frame, categorical))
        names = columns.find_columns(frame, frame.columns if features is None else features)
        names = [name for name in names if name not in (target, *taken)]
        numbers, categories = fitting.fit_features(frame, names, codes, native, dense)
        if not numbers and not categories and exposure is None and not has_other_inputs:
            source = columns.source_of(frame)
            raise RiskzooError(f"{source} has no column to predict {target!r} from.")
        return cls(str(target), classes, numbers, categories, native, base, None, amount, **roles)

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

    def inputs(self, frame: pd.DataFrame, check: bool = False) -> Rows:
        """Return one row of inputs for each row: float32 where that is exact, or else float64.

        The result is a tensor, or :class:`~riskzoo_tables.SparseRows` if a category is sparse.
        ``check`` counts the blank and far-out cells of a new table, and refuses a lost column.
        """
        from riskzoo_tables.matrix import input_matrix

        return input_matrix(frame, self.numbers, self.categories, self.native, check)

    def targets(self, frame: pd.DataFrame) -> Tensor:
        """Return class numbers as int64, or numbers as :meth:`inputs` does. None may be missing."""
        from riskzoo_tables import columns, matrix

        name = columns.find_column(frame, self.target)
        if self.classes is None:
            return torch.from_numpy(matrix.amounts(frame, name, self.amount))
        return torch.from_numpy(matrix.class_numbers(frame, name, self.classes))

    def base_predictions(self, frame: pd.DataFrame) -> Tensor | None:
        """Return the existing model's number, or probability of each class, for each row."""
        from riskzoo_tables.base_model import read_base

        if self.base is None:
            return None
        return torch.tensor(read_base(frame, self.base, self.classes, self.amount))

    def weights(self, frame: pd.DataFrame) -> Tensor | None:
        """Return how much each row counts, as float64, or None if training had no weights."""
        from riskzoo_tables.sizes import read_weights

        return None if self.weight is None else torch.tensor(read_weights(frame, self.weight))

    def exposures(self, frame: pd.DataFrame, targets: Tensor | None = None) -> Tensor | None:
        """Return each row's exposure likewise. Where it is 0, any ``targets`` must be too."""
        from riskzoo_tables.sizes import read_exposures

        if self.exposure is None:
            return None
        return torch.tensor(read_exposures(frame, self.exposure, targets))

    def to_json(self) -> dict[str, Any]:
        """Return plain values that :meth:`from_json` reads back."""
        # asdict would copy each of thousands of levels by itself.
        many = {
            key: [vars(each).copy() for each in getattr(self, key)]
            for key in ("numbers", "categories")
        }
        return {"format": FORMAT, **asdict(replace(self, numbers=(), categories=())), **many}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> TableEncoder:
        """Rebuild an encoder. What format 1 lacks, the ranges and spellings, stays unknown."""
        try:
            if (version := (fields := dict(stored)).pop("format")) not in (1, FORMAT):
                raise RiskzooError(
                    f"The stored preprocessing has format {version!r}, and this riskzoo reads "
                    f"format {FORMAT}. Upgrade riskzoo."
                )
            fields["classes"] = stored["classes"] and tuple(stored["classes"])
            fields["groups"] = tuple(stored.get("groups", ()))
            for role in ("amount", "weight", "exposure"):
                fields[role] = stored.get(role) and Number(**stored[role])
            fields["numbers"] = tuple(Number(**number) for number in stored["numbers"])
            fields["categories"] = tuple(
                Category(**each | {key: tuple(each[key]) for key in ("levels", "shares")})
                for each in stored["categories"]
            )
            return cls(**fields)
        except (KeyError, TypeError) as error:
            raise RiskzooError(f"The stored preprocessing is damaged: {error!r}.") from error
