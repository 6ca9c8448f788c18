"""The files of a run folder, and reading its results without building its model."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError

from riskzoo_assessment import About, Outcomes
from riskzoo_core import RiskzooError, parse_spec, require_replaceable

if TYPE_CHECKING:
    from pandas import DataFrame

FORMAT_VERSION = 2
MANIFEST = "config.json"
PREPROCESSING = "preprocessing.json"
WEIGHTS = "weights.safetensors"
RISK = "risk.safetensors"
LOSSES = "losses.parquet"
RECORDS = "records.json"
FEATURES = {split: f"{split}-features.parquet" for split in ("validation", "test")}
"""Only held-out rows keep their columns, so a run holds no copy of the training table."""
BACKBONE = "backbone-"
"""Starts the name of a folder that holds a frozen network."""
_FILES = {MANIFEST, PREPROCESSING, WEIGHTS, RECORDS}
_BACKBONE_FOLDER = re.compile(BACKBONE + "[0-9a-f]{16}")

_COLUMNS = {
    "id": "ids",
    "loss": "losses",
    "correct": "correct",
    "target": "targets",
    "prediction": "predictions",
    "cluster": "clusters",
    "weight": "weights",
}
_GROUP, _PROBABILITY = "group:", "probability:"
_MOST_CLASSES_TO_STORE = 100


def require_free(folder: Path, overwrite: bool) -> None:
    """Allow a new or empty folder and, when asked, one that holds an earlier run and no more."""
    nearest = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    if not nearest.is_dir():
        raise RiskzooError(f"Cannot write {folder}: {nearest} is a file.")
    present = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if present and not present >= _FILES:
        raise RiskzooError(f"{folder} already exists and is not a run folder. Choose another.")
    if present:
        require_replaceable(folder, "--out", overwrite)
    unknown = present - _FILES - {RISK, LOSSES, *FEATURES.values()}
    if others := sorted(n for n in unknown if not _BACKBONE_FOLDER.fullmatch(n)):
        raise RiskzooError(f"Overwriting {folder} would delete {others[0]}. Move that away first.")


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Name the folder in whatever goes wrong while its files are read."""
    try:
        yield
    except RiskzooError:
        raise
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError) as error:
        raise RiskzooError(f"Cannot open the run {folder}: {error}") from error


def read_manifest(folder: Path) -> dict[str, Any]:
    """Return ``format``, ``versions``, ``config``, ``training`` and ``notes``."""
    if not (folder / MANIFEST).is_file():
        why = f"it has no {MANIFEST}" if folder.exists() else "it does not exist"
        raise RiskzooError(f"{folder} is not a run folder: {why}.")
    with reading(folder):
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] not in (1, FORMAT_VERSION):
            raise RiskzooError(
                f"{folder} has run format {manifest['format']}, and this riskzoo reads up to "
                f"{FORMAT_VERSION}. Upgrade riskzoo."
            )
    return manifest


def write_outcomes(folder: Path, outcomes: Mapping[str, Outcomes], inputs: Collection[str]) -> None:
    """Write every split's rows into one table. A column that a split lacks is null there.

    Run folders get passed on, so of the features only the groups and the model's ``inputs`` stay.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    from riskzoo_tables.columns import name_key

    tables = []
    for split, rows in outcomes.items():
        columns = {name: getattr(rows, attribute) for name, attribute in _COLUMNS.items()}
        columns |= {_GROUP + name: labels for name, labels in rows.groups.items()}
        classes = rows.classes or ()
        if rows.probabilities is not None and len(classes) <= _MOST_CLASSES_TO_STORE:
            columns |= {_PROBABILITY + c: rows.probabilities[:, i] for i, c in enumerate(classes)}
        present = {name: values for name, values in columns.items() if values is not None}
        tables.append(pa.table({"split": pa.repeat(split, len(rows.losses)), **present}))
        if rows.features is not None and split in FEATURES:
            used = {*map(name_key, (*inputs, *rows.groups))}
            if kept := [name for name in rows.features if name_key(name) in used]:
                _write_features(rows.features[kept], folder / FEATURES[split])
    if tables:
        pq.write_table(pa.concat_tables(tables, promote_options="permissive"), folder / LOSSES)


def about_run(
    config: Mapping[str, Any],
    training: Mapping[str, Any],
    loss: str | None,
    encoder: Mapping[str, Any] | None,
) -> About:
    """Say what a run's outcomes are about, from what its folder stores."""
    data, encoder = config.get("data"), encoder or {}
    with suppress(RiskzooError):
        name, given = parse_spec(data or "")
        if encoder and name.lower().endswith("table"):
            data = " and ".join(str(given[key]) for key in ("path", "test") if key in given) or None
    unit, collapsed = (encoder.get("amount") or {}).get("unit", ""), training.get("collapsed")
    return About(data, encoder.get("target"), unit, loss, bool(collapsed))


def read_outcomes(folder: Path) -> dict[str, Outcomes]:
    """Return the stored per-example results by split."""
    import pyarrow.parquet as pq

    manifest = read_manifest(folder)
    if not (folder / LOSSES).exists():
        raise RiskzooError(f"{folder} has no {LOSSES}. Score the run on a table with --data.")
    outcomes = {}
    with reading(folder):
        stored = json.loads((folder / PREPROCESSING).read_bytes())
        about = about_run(
            manifest["config"], manifest["training"], stored["loss"], stored["encoder"]
        )
        table = pq.ParquetFile(folder / LOSSES).read()
        splits = table["split"].to_numpy()
        for split in dict.fromkeys(splits):
            rows = table.filter(splits == split)
            names = [name for name in rows.column_names if not rows[name].null_count]
            columns = {name: np.array(rows[name].to_numpy()) for name in names}
            groups, shares = (
                {n.removeprefix(prefix): columns[n] for n in names if n.startswith(prefix)}
                for prefix in (_GROUP, _PROBABILITY)
            )
            known: dict[str, Any] = {_COLUMNS[n]: columns[n] for n in names if n in _COLUMNS}
            if shares:
                known |= {"classes": (*shares,), "probabilities": np.stack([*shares.values()], 1)}
            if split in FEATURES and (file := folder / FEATURES[split]).exists():
                known["features"] = _read_features(file)
            outcomes[split] = Outcomes(groups=groups, about=about, **known)
    return outcomes


def _write_features(features: "DataFrame", file: Path) -> None:
    """Parquet takes no column of mixed objects, and forgets that whole numbers were categories."""
    import pandas as pd
    from pandas.api.types import infer_dtype

    frame = features.set_axis(list(map(str, features)), axis=1).reset_index(drop=True)
    for place, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "mM" and not (isinstance(dtype, np.dtype) and dtype.kind in "biuf"):
            cells = pd.Series(frame.iloc[:, place].to_numpy())
            if cells.dtype == object and infer_dtype(cells) not in ("string", "boolean"):
                cells = cells.map(str, na_action="ignore")
            frame.isetitem(place, cells)
    frame.attrs = {**features.attrs, "codes": list(map(str, features.select_dtypes("category")))}
    frame.to_parquet(file, use_dictionary=False, write_statistics=False)


def _read_features(file: Path) -> "DataFrame":
    import pandas as pd

    frame = pd.read_parquet(file)
    return frame.astype(dict.fromkeys(frame.attrs.pop("codes"), "category"))
