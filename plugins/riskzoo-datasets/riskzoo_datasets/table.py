"""Users' own tables."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_core import Data, RiskzooError, Split
from riskzoo_datasets.tables import copies, division, labels
from riskzoo_datasets.tables.identifiers import SAVED_INDEX, id_columns, warn_of_counters
from riskzoo_tables import SourceRows, TableEncoder, Task, as_frame, columns, with_edges
from riskzoo_training import for_images_and_text

_HELD_OUT = ("validation", "test")


class Table:
    """Your own table: CSV, xlsx, Parquet, JSON or any data frame.

    Every column is a feature but the target, those that another argument gives a role, and one
    that is named like an id and differs in every row. Columns of ``groups`` stay features.
    Preprocessing is fitted on the training rows alone.

    Args:
        groups: Columns to report results by, or their bands, as in ``age:30,50``,
            ``age:quantiles=4`` or ``date:month``. One may be the target, or be dropped.
        test: A second table to test on. Every row of the first then trains.
        test_fraction: The share of the rows, or of the clusters, drawn for testing; 0 for none.
        split_by: Test on the rows in which this column holds one of ``test_values``, or
            ``test_from`` or more. Without either, on the latest ``test_fraction``.
        cluster: A column that is equal for rows that belong together, such as one person's.
        id_column: What names each row. By default it is the row's position, counted from 0.
        task: By default a text, boolean or two-valued target holds classes.
        categorical: Columns whose values are codes, although they look like numbers.
        base: The column of an existing model's out-of-sample predictions: a number, or the
            probability of the second of two classes, or the stem of ``<base>_<class>`` columns.
        weight: The column of survey or importance weights, on any scale.
        exposure: The column that multiplies the predicted mean, such as the years insured.
        encoding: That of text files, where it is not UTF-8, UTF-16 or Windows-1252.
        validation_file: A table on which to choose among models and epochs.
        validation_values, validation_from: Choose such rows by ``split_by`` instead.
        images, texts: Columns of image files, or of free text, which are then the only inputs
            beside any ``features``. A frozen pretrained network turns each into numbers.
        image_root: Where the paths of images start, counted from the table's folder.
        features: The columns to learn from, if not all.
        backbones: The specs of those networks: one for images and one for text at most.

    Attributes:
        preprocess: ``"native"`` for a model that takes categories and missing values itself,
            ``"dense"`` for inputs that are never sparse, or a network's own way from a PIL image to
            a tensor. Training sets it.
        feature_device: Where backbones run. Training sets it.
        format_1: Read the table as a run of that format did, to resume one: ids stay features,
            ``Male`` differs from ``male``, ``3.10`` is ``3.1``, whole numbers are amounts, and
            the random split heeds neither copies nor classes.
    """

    traits = frozenset({"reads_files"})
    preprocess: Any = None
    feature_device = "auto"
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
        test_from: str | None = None,
        validation_file: Path | pd.DataFrame | None = None,
        validation_values: tuple[str, ...] = (),
        validation_from: str | None = None,
        images: tuple[str, ...] = (),
        image_root: str | None = None,
        texts: tuple[str, ...] = (),
        features: tuple[str, ...] = (),
        backbones: tuple[str, ...] = (),
    ) -> None:
        self.path, self.test, self.validation_file = map(_source, (path, test, validation_file))
        self.target, self.task, self.test_fraction = target, task, test_fraction
        self.split_by, self.cluster, self.id_column = split_by, cluster, id_column
        self.groups, self.drop, self.categorical = map(_tuple, (groups, drop, categorical))
        self.test_values, self.validation_values = (
            tuple(map(columns.label_of, _tuple(each))) for each in (test_values, validation_values)
        )
        self.test_from, self.validation_from = (
            None if each is None else columns.label_of(each)
            for each in (test_from, validation_from)
        )
        self.base, self.encoding, self.weight, self.exposure = base, encoding, weight, exposure
        self.images, self.texts, self.features, self.backbones = map(
            _tuple, (images, texts, features, backbones)
        )
        self.image_root = None if image_root is None else str(image_root)
        if (self.backbones and not self.images + self.texts) or (image_root and not self.images):
            raise RiskzooError("Name the column of images with --image, or of text with --text.")
        self._frames: dict[str, pd.DataFrame] = {}
        if not 0 <= test_fraction < 1:
            raise RiskzooError(f"--test-fraction must be in [0, 1), not {test_fraction}.")
        self._choices = division.choices_for(
            split_by,
            division.Request(test is not None, self.test_values, self.test_from),
            division.Request(
                validation_file is not None, self.validation_values, self.validation_from
            ),
            test_fraction,
        )

    def load(self, seed: int) -> Data:
        # The files are read once, however many seeds are tried. Copies share the dict.
        self._frames.update(self._frames or self._read())
        frames, frame = self._frames, self._frames["train"]
        for whole in frames.values():
            whole.attrs["format_1"] = self.format_1
        clusters = {file: labels.clusters(whole, self.cluster) for file, whole in frames.items()}
        chosen, times, clusters["train"] = self._divide(frame, clusters["train"], seed)
        places = {
            name: ("train", chosen[name])
            if name in chosen
            else (name, np.arange(len(frames[name])))
            for name in ("train", *_HELD_OUT)
            if name in chosen or name in frames
        }
        training = _rows_of(frame, chosen["train"])
        bands = with_edges(training, self.groups)
        groups = labels.groups(frames, bands, respell=not self.format_1)
        ids = {file: labels.ids(whole, self.id_column) for file, whole in frames.items()}
        encoder = replace(self._fit(training), groups=bands)
        warn_of_counters(frame, encoder.columns)
        if not self.format_1:
            copies.check_overlap(frames, places, self.target, self._inputs(frame))
        # Weak segments of images and texts may show in whatever else is known of them.
        metadata = self._unassigned(frame) if self.images + self.texts else []
        described_by = (*encoder.columns, *groups, *metadata)
        codes = tuple(category.name for category in encoder.categories)
        splits = {}
        for name, (file, rows) in places.items():
            table = training if name == "train" else _rows_of(frames[file], rows)
            targets, units = encoder.targets(table), clusters[file]
            splits[name] = Split(
                encoder.inputs(table, check=file != "train"),
                targets,
                {column: by_file[file][rows] for column, by_file in groups.items()},
                ids[file][rows],
                None if units is None else units[rows],
                encoder.base_predictions(table),
                times[rows] if times is not None and file == "train" else None,
                encoder.weights(table),
                encoder.exposures(table, targets),
                SourceRows(frames[file], rows, encoder.target, described_by, codes),
            )
        return Data(splits, encoder.classes, encoder)

    def _read(self) -> dict[str, pd.DataFrame]:
        roles = filter(None, [self.target, self.split_by, self.cluster, self.id_column])
        as_written = [*roles, *self.groups, *self.categorical, *self.images, *self.texts]
        frames = {"train": as_frame(self.path, self.encoding, text=as_written)}
        for name, source in (("validation", self.validation_file), ("test", self.test)):
            if source is not None:
                frames[name] = as_frame(source, self.encoding)
        if any(frame.empty for frame in frames.values()):
            raise RiskzooError("The table has no rows of data.")
        # Among a few coarse columns no copies can be told, but the very same table can.
        tests_on_first = self.test_fraction or "test" in self._choices
        tested = self.path if self.test is None and tests_on_first else self.test
        if _is_same(tested, self.validation_file) or _is_same(*map(frames.get, _HELD_OUT)):
            raise copies.validates_on_test_rows()
        return frames

    def _divide(
        self, frame: pd.DataFrame, clusters: NDArray[Any] | None, seed: int
    ) -> tuple[dict[str, NDArray[np.int64]], NDArray[np.float64] | None, NDArray[Any] | None]:
        """Return the rows of each split that the first table supplies, its times and clusters."""
        chosen, times = {"train": np.arange(len(frame))}, None
        if self.split_by is not None:
            marks = division.choose_rows(frame, self.split_by, self._choices)
            chosen = {name: np.flatnonzero(marked) for name, marked in marks.items()}
            if not self.format_1:
                times = division.times_if_forward(frame, self.split_by, marks)
        if "test" in chosen or self.test is not None or not self.test_fraction:
            return chosen, times, clusters
        units, classes = clusters, None
        if not self.format_1:
            classes = division.class_codes(frame, self.target, self._task)
            if clusters is None:
                units, clusters = copies.as_clusters(frame, self.target, self._inputs(frame))
        chosen |= division.draw_test_rows(chosen["train"], self.test_fraction, seed, units, classes)
        return chosen, times, clusters

    @property
    def _task(self) -> Task | None:
        return self.task or (None if self.exposure is None else "regression")

    def _unassigned(self, frame: pd.DataFrame) -> list[str]:
        """Return the columns that have no role, and may therefore be features."""
        roles = [name for name in (self.split_by, self.cluster, self.id_column) if name is not None]
        target, *others = columns.find_columns(frame, [self.target, *self.drop, *roles])
        contents = columns.find_columns(frame, self.images + self.texts)
        if target in contents:
            raise RiskzooError(f"The target {target!r} cannot be the --image or --text too.")
        if target in others[: len(self.drop)]:
            raise RiskzooError(f"The target {target!r} cannot be dropped.")
        # A saved index would let the model learn from the order of the rows.
        excluded = {target, *others, *contents, SAVED_INDEX}
        return [name for name in frame.columns if name not in excluded]

    def _features(self, frame: pd.DataFrame) -> list[str]:
        names = self._unassigned(frame)
        if not self.features + self.images + self.texts:
            return names
        wanted = columns.find_columns(frame, self.features)
        for name in set(wanted) - set(names):
            raise RiskzooError(f"{name!r} has another role, so it cannot be a --feature.")
        return [name for name in names if name in wanted]

    def _inputs(self, frame: pd.DataFrame) -> set[str]:
        return {*self._features(frame), *columns.find_columns(frame, self.images + self.texts)}

    def _fit(self, frame: pd.DataFrame) -> TableEncoder:
        names, contents = self._features(frame), bool(self.images + self.texts)
        codes = columns.find_columns(frame, self.categorical)
        ids = id_columns(frame, [name for name in names if not (name in codes or self.format_1)])
        features, native = [name for name in names if name not in ids], self.preprocess == "native"
        dense = self.format_1 or self.preprocess == "dense"
        roles = (self.base, self.weight, self.exposure)
        encoder = TableEncoder.fit(
            frame, self.target, features, self._task, codes, native, *roles, contents, dense
        )
        encoder = replace(
            encoder, id_column=self.id_column or next(iter((*ids, *self.images)), None)
        )
        if not contents:
            return encoder
        reads = dict.fromkeys(self.images, "image") | dict.fromkeys(self.texts, "text")
        where = {"image_root": self.image_root or ".", "device": self.feature_device}
        return for_images_and_text(encoder, frame, reads, self.backbones, self.preprocess, **where)


def _rows_of(frame: pd.DataFrame, rows: NDArray[np.int64]) -> pd.DataFrame:
    return frame if len(rows) == len(frame) else frame.iloc[rows]


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, str) and isinstance(second, str):
        return Path(first).resolve() == Path(second).resolve()
    return isinstance(first, pd.DataFrame) and bool(first.equals(second))


def _source(source: Any) -> Any:
    """A path is kept as text, which a spec can hold."""
    if source is None:
        return None
    return str(source) if isinstance(source, str | os.PathLike) else as_frame(source)


def _tuple(values: Any) -> tuple[Any, ...]:
    several = isinstance(values, Sequence | np.ndarray | pd.Index) and not isinstance(values, str)
    return tuple(values) if several else (values,)
