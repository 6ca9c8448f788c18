"""Users' own tables."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_core import Data, RiskzooError, Split, split_rows, unknown
from riskzoo_datasets.identifiers import id_columns, warn_of_counters
from riskzoo_tables import SourceRows, TableEncoder, Task, as_frame, columns, moments

_SAVED_INDEX = "Unnamed: 0"


class Table:
    """Your own table: CSV, xlsx, Parquet, JSON or any data frame.

    Every column is a feature but the target, those that another argument gives a role, and one
    that is named like an id and differs in every row. Columns of ``groups`` stay features.
    Preprocessing is fitted on the training rows alone.

    Args:
        groups: Columns to report results by. One may be the target, or be dropped.
        test: A second table to test on. Every row of the first then trains.
        test_fraction: The share of the rows, or of the clusters, drawn for testing; 0 for none.
        split_by: Test on the rows in which this column holds one of ``test_values``.
        cluster: A column that is equal for rows that belong together, such as one person's.
        id_column: What names each row. By default it is the row's position, counted from 0.
        task: By default a text, boolean or two-valued target holds classes.
        categorical: Columns whose values are codes, although they look like numbers.
        base: The column of an existing model's out-of-sample predictions: a number, or the
            probability of the second of two classes, or the stem of ``<base>_<class>`` columns.
        weight: The column of survey or importance weights, on any scale.
        exposure: The column that multiplies the predicted mean, such as the years insured.
        encoding: That of text files, where it is not UTF-8, UTF-16 or Windows-1252.

    Attributes:
        preprocess: ``"native"`` for a model that takes categories and missing values itself.
            Training sets it.
        format_1: Read the table as a run of that format did, to resume one: ids stay features,
            ``Male`` differs from ``male``, ``3.10`` is ``3.1``, and whole numbers are amounts.
    """

    traits = frozenset({"reads_files"})
    preprocess: Any = None
    format_1 = False

    def __init__(
        self,
        path: Path | pd.DataFrame,
        target: str,
        groups: tuple[str, ...] = (),
        drop: tuple[str, ...] = (),
        test: Path | pd.DataFrame | None = None,
        test_fraction: float = 0.2,
        split_by: str | None = None,
        test_values: tuple[str, ...] = (),
        cluster: str | None = None,
        id_column: str | None = None,
        task: Task | None = None,
        categorical: tuple[str, ...] = (),
        base: str | None = None,
        encoding: str | None = None,
        weight: str | None = None,
        exposure: str | None = None,
    ) -> None:
        self.path, self.test = _source(path), None if test is None else _source(test)
        self.target, self.task, self.test_fraction = target, task, test_fraction
        self.split_by, self.cluster, self.id_column = split_by, cluster, id_column
        self.groups, self.drop, self.categorical = map(_tuple, (groups, drop, categorical))
        self.test_values = tuple(map(columns.label_of, _tuple(test_values)))
        self.base, self.encoding, self.weight, self.exposure = base, encoding, weight, exposure
        self._frames: list[pd.DataFrame] = []
        if not 0 <= test_fraction < 1:
            raise RiskzooError(f"--test-fraction must be in [0, 1), not {test_fraction}.")
        if (split_by is None) != (not self.test_values):
            raise RiskzooError("Give --split-by COLUMN and --test-value VALUE together.")
        if split_by is not None and test is not None:
            raise RiskzooError("--test and --split-by each choose the test rows. Give only one.")

    def load(self, seed: int) -> Data:
        # The files are read once, however many seeds are tried. Copies share the list.
        self._frames[:] = self._frames or self._read()
        for whole in self._frames:
            whole.attrs["format_1"] = self.format_1
        frame = self._frames[0]
        if any(whole.empty for whole in self._frames):
            raise RiskzooError("The table has no rows of data.")
        groups = self._groups()
        if self.test is None:
            parts = {name: (frame, rows) for name, rows in self._divide(frame, seed).items()}
        else:
            named = zip(("train", "test"), self._frames, strict=True)
            parts = {name: (whole, np.arange(len(whole))) for name, whole in named}
        tables = {
            name: whole if len(rows) == len(whole) else whole.iloc[rows]
            for name, (whole, rows) in parts.items()
        }
        ids = [self._ids(whole) for whole in self._frames]
        encoder = self._fit(tables["train"])
        warn_of_counters(frame, encoder.columns)
        splits = {}
        for name, (whole, rows) in parts.items():
            table, file = tables[name], int(whole is not frame)
            targets = encoder.targets(table)
            splits[name] = Split(
                encoder.inputs(table, check=bool(file)),
                targets,
                {column: by_file[file][rows] for column, by_file in groups.items()},
                ids[file][rows],
                self._clusters(table),
                encoder.base_predictions(table),
                weights=encoder.weights(table),
                exposure=encoder.exposures(table, targets),
                source=SourceRows(whole, rows, encoder.target, (*encoder.columns, *groups)),
            )
        if self.split_by is not None and not self.format_1:
            times = moments(frame, columns.find_column(frame, self.split_by))
            by_split = {name: times[rows] for name, (_, rows) in parts.items()}
            if by_split["train"].max() < by_split["test"].min():
                splits = {name: replace(splits[name], times=by_split[name]) for name in splits}
        return Data(splits, encoder.classes, encoder)

    def _read(self) -> list[pd.DataFrame]:
        roles = filter(None, [self.target, self.split_by, self.cluster, self.id_column])
        train = as_frame(self.path, self.encoding, text=[*roles, *self.groups, *self.categorical])
        return [train] if self.test is None else [train, as_frame(self.test, self.encoding)]

    def _fit(self, frame: pd.DataFrame) -> TableEncoder:
        roles = [name for name in (self.split_by, self.cluster, self.id_column) if name is not None]
        target, *others = columns.find_columns(frame, [self.target, *self.drop, *roles])
        if target in others[: len(self.drop)]:
            raise RiskzooError(f"The target {target!r} cannot be dropped.")
        # A saved index would let the model learn from the order of the rows.
        excluded = {target, *others, _SAVED_INDEX}
        names = [name for name in frame.columns if name not in excluded]
        codes = columns.find_columns(frame, self.categorical)
        ids = id_columns(frame, [name for name in names if not (name in codes or self.format_1)])
        features, native = [name for name in names if name not in ids], self.preprocess == "native"
        task = self.task or (None if self.exposure is None else "regression")
        encoder = TableEncoder.fit(
            frame, target, features, task, codes, native, self.base, self.weight, self.exposure
        )
        return replace(encoder, id_column=self.id_column or next(iter(ids), None))

    def _divide(self, frame: pd.DataFrame, seed: int) -> dict[str, NDArray[np.int64]]:
        if self.split_by is not None:
            name = columns.find_column(frame, self.split_by)
            found = columns.labels(frame, name, allow_missing=False)
            present = np.unique(found).tolist()
            levels = columns.positions(as_frame({name: self.test_values}), name, present)
            if levels.min() < 0:
                raise unknown(f"value of {name!r}:", self.test_values[levels.argmin()], present)
            held = np.isin(found, [present[level] for level in levels])
            if held.all():
                raise RiskzooError(f"Every {self.split_by!r} is a --test-value; none would train.")
            return {"train": np.flatnonzero(~held), "test": np.flatnonzero(held)}
        if self.test_fraction == 0:
            return {"train": np.arange(len(frame))}
        train, test = split_rows(len(frame), self.test_fraction, seed, self._clusters(frame))
        return {"train": train, "test": test}

    def _clusters(self, frame: pd.DataFrame) -> NDArray[np.str_] | None:
        if self.cluster is None:
            return None
        return columns.labels(frame, self.cluster, allow_missing=False, keep_case=True)

    def _ids(self, frame: pd.DataFrame) -> NDArray[Any]:
        if self.id_column is None:
            return np.arange(len(frame))
        name = columns.find_column(frame, self.id_column)
        ids = columns.labels(frame, name, allow_missing=False, keep_case=True)
        reason = "an earlier row has that id. Use --cluster for a column that rows share."
        columns.refuse(frame, name, pd.Index(ids, dtype=object).duplicated(), reason)
        return ids

    def _groups(self) -> dict[str, list[NDArray[np.str_]]]:
        """Return each group column's labels in each file, spelt one way in all."""
        groups = {}
        for name in columns.find_columns(self._frames[0], self.groups):
            each = [columns.labels(frame, name) for frame in self._frames]
            if len(each) > 1 and not self.format_1:
                both = columns.labels(as_frame({name: np.concatenate(each)}), name)
                each = np.split(both, [len(each[0])])
            groups[name] = each
        return groups


def _source(source: Any) -> Any:
    """A path is kept as text, which a spec can hold."""
    return str(source) if isinstance(source, str | os.PathLike) else as_frame(source)


def _tuple(values: Any) -> tuple[Any, ...]:
    several = isinstance(values, Sequence | np.ndarray | pd.Index) and not isinstance(values, str)
    return tuple(values) if several else (values,)
