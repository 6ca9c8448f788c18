"""Turning what a user passes into outcomes whose rows line up."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

import riskzoo_tables
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_core import RiskzooError


class RowsDifferError(RiskzooError):
    """Two models were not scored on the same rows, so they cannot be paired."""


def as_outcomes(losses: Any, groups: Any, clusters: Any, ids: Any) -> Outcomes:
    """Check the losses, and attach the columns that were given."""
    outcomes = losses if isinstance(losses, Outcomes) else Outcomes(losses)
    outcomes = replace(outcomes, losses=_as_losses(outcomes.losses))
    if groups is not None:
        columns = groups if is_mapping(groups) else {getattr(groups, "name", None): groups}
        named = {str(name or "group"): _as_labels(labels) for name, labels in columns.items()}
        outcomes = replace(outcomes, groups=named)
    if clusters is not None:
        outcomes = replace(outcomes, clusters=_as_labels(clusters))
    if ids is not None:
        outcomes = replace(outcomes, ids=_as_labels(ids))
    given = {"clusters": outcomes.clusters, "ids": outcomes.ids, "correct": outcomes.correct}
    for name, column in (*given.items(), *outcomes.groups.items()):
        if column is not None and np.shape(column) != outcomes.losses.shape:
            raise RiskzooError(
                f"{name} has shape {np.shape(column)}, and there are {len(outcomes.losses):,} "
                "losses. Give one value for each."
            )
    return outcomes


def with_features(outcomes: Outcomes, features: Any) -> Outcomes:
    """Attach a table of the rows' other columns."""
    frame = features if hasattr(features, "columns") and hasattr(features, "iloc") else None
    frame = riskzoo_tables.as_frame(features) if frame is None else frame
    if len(frame) != len(outcomes.losses):
        raise RiskzooError(
            f"features has {len(frame):,} rows, and there are {len(outcomes.losses):,} losses."
        )
    return replace(outcomes, features=frame)


def as_columns(value: Any) -> Any:
    """Turn another library's data frame, or a list of dicts, into a pandas DataFrame."""
    records = isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)
    if records or (hasattr(type(value), "columns") and not hasattr(value, "iloc")):
        return riskzoo_tables.as_frame(value)
    return value


def is_mapping(value: Any) -> bool:
    """Tell a dict or a DataFrame from a single column."""
    return isinstance(value, Mapping) or hasattr(value, "columns")


def align(models: Mapping[Any, Outcomes]) -> dict[Any, Outcomes]:
    """Put every model's rows in the first one's order, and give all the same groups and clusters.

    Raises:
        RowsDifferError: If ids, targets, groups or clusters show that the rows are not the same.
    """
    (first_name, first), *others = models.items()
    aligned = {first_name: first}
    for name, outcomes in others:
        problem = f"{name} and {first_name} were not scored on the same rows"
        aligned[name] = _in_order_of(first, outcomes, problem)
    shared: dict[tuple[str, str], NDArray[Any]] = {}
    for name, outcomes in aligned.items():
        columns = {("targets", ""): outcomes.targets, ("clusters", ""): outcomes.clusters}
        columns[("weights", "")] = outcomes.weights
        columns |= {("groups", column): labels for column, labels in outcomes.groups.items()}
        for key, column in columns.items():
            if column is not None and (
                count := _mismatches(shared.setdefault(key, column), column)
            ):
                raise RowsDifferError(
                    f"{name} and {first_name} were not scored on the same rows in the same order: "
                    f"their {key[0]} differ in {count:,} of {len(column):,} rows."
                )
    groups = {column: labels for (kind, column), labels in shared.items() if kind == "groups"}
    common: dict[str, Any] = {kind: shared.get((kind, "")) for kind in ("clusters", "weights")}
    frames = (rows.features for rows in aligned.values() if rows.features is not None)
    common |= {"groups": groups, "features": next(frames, None)}
    return {name: replace(rows, **common) for name, rows in aligned.items()}


def _in_order_of(first: Outcomes, other: Outcomes, problem: str) -> Outcomes:
    if len(first.losses) != len(other.losses):
        raise RowsDifferError(
            f"{problem}: they have {len(other.losses):,} and {len(first.losses):,}."
        )
    if first.ids is None and other.ids is None:
        return other
    if first.ids is None or other.ids is None:
        raise RowsDifferError(f"{problem}, as far as can be told: only one of them has ids.")
    return other.take(matching_rows(first.ids, other.ids, problem))


def matching_rows(wanted: NDArray[Any], held: NDArray[Any], problem: str) -> NDArray[np.int64]:
    """Return where each wanted id is held. Both must list the same ids."""
    if len(wanted) == len(held) and not _mismatches(wanted, held):
        return np.arange(len(held))
    if not (wanted.dtype.kind in "iu" and held.dtype.kind in "iu"):
        wanted, held = wanted.astype(str), held.astype(str)
    places, order = wanted.argsort(), held.argsort()
    if not np.array_equal(wanted[places], held[order]):
        strays = np.setxor1d(wanted, held)
        detail = f"the id {strays[0]} is in only one" if len(strays) else "their ids differ"
        raise RowsDifferError(f"{problem}: {detail}.")
    if (repeated := held[order][1:] == held[order][:-1]).any():
        raise RowsDifferError(
            f"The id {held[order][repeated.argmax()]} occurs twice, so rows cannot be matched. "
            "Use a column that is unique, and name one that rows share as the cluster."
        )
    rows = np.empty_like(order)
    rows[places] = order
    return rows


def _mismatches(a: NDArray[Any], b: NDArray[Any]) -> int:
    if a is b:
        return 0
    if a.dtype.kind in "iuf" and b.dtype.kind in "iuf" and "f" in a.dtype.kind + b.dtype.kind:
        # One tool may have kept the targets in single precision.
        return int((~np.isclose(a, b, rtol=1e-6, atol=0, equal_nan=True)).sum())
    return int((a != b if a.dtype.kind == b.dtype.kind else a.astype(str) != b.astype(str)).sum())


def _as_losses(losses: Any) -> NDArray[np.float64]:
    if isinstance(losses, np.ma.MaskedArray):
        raise RiskzooError("losses is a masked array. Pass the rows that count: .compressed()")
    try:
        array = np.asarray(losses.detach().cpu().double() if isinstance(losses, Tensor) else losses)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"found {array.dtype.name}")
        array = np.require(array, np.float64, ["C", "W"])
    except (TypeError, ValueError, RuntimeError) as error:
        raise RiskzooError(f"losses must be an array of numbers: {error}") from None
    if array.size == 0:
        raise RiskzooError("losses is empty. An assessment needs at least one loss.")
    if array.ndim == 0 or array.size != len(array):
        raise RiskzooError(
            f"losses has shape {array.shape}. Give one loss a row, with reduction='none', and "
            "several models as a dict."
        )
    return array.reshape(-1)


def _as_labels(labels: Any) -> NDArray[Any]:
    return np.asarray(labels.detach().cpu() if isinstance(labels, Tensor) else labels)
