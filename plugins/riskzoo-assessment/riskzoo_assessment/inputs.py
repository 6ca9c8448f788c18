"""Turning what a user passes into outcomes whose rows line up."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

import riskzoo_tables
from riskzoo_assessment.display.numerals import write_count
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_core import RiskzooError
from riskzoo_functionals import numbered


class RowsDifferError(RiskzooError):
    """Two models were not scored on the same rows, so they cannot be paired."""


def as_outcomes(
    losses: Any, groups: Any = None, clusters: Any = None, ids: Any = None, weights: Any = None
) -> Outcomes:
    """Check the losses, and attach the columns that were given."""
    outcomes = losses if isinstance(losses, Outcomes) else Outcomes(losses)
    outcomes = replace(outcomes, losses=as_numbers(outcomes.losses, "losses"))
    if (weights := outcomes.weights if weights is None else weights) is not None:
        outcomes = replace(outcomes, weights=_as_weights(weights))
    if groups is not None:
        columns = groups if is_mapping(groups) else {getattr(groups, "name", None): groups}
        named = {str(name or "group"): _as_labels(labels) for name, labels in columns.items()}
        outcomes = replace(outcomes, groups=named)
    if clusters is not None:
        outcomes = replace(outcomes, clusters=as_array(clusters))
    if ids is not None:
        outcomes = replace(outcomes, ids=as_array(ids))
    given = {name: getattr(outcomes, name) for name in ("clusters", "ids", "correct", "weights")}
    for name, column in (*given.items(), *outcomes.groups.items()):
        if column is not None and np.shape(column) != outcomes.losses.shape:
            raise RiskzooError(
                f"{name} has shape {np.shape(column)}, for "
                f"{write_count(len(outcomes.losses), 'loss')}. Give one value for each loss."
            )
    return outcomes


def with_features(outcomes: Outcomes, features: Any) -> Outcomes:
    """Attach a table of the rows' other columns."""
    frame = features if hasattr(features, "columns") and hasattr(features, "iloc") else None
    frame = riskzoo_tables.as_frame(features) if frame is None else frame
    if len(frame) != len(outcomes.losses):
        raise RiskzooError(
            f"features has {write_count(len(frame), 'row')}, for "
            f"{write_count(len(outcomes.losses), 'loss')}. Give one row for each loss."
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
        if outcomes.higher_is_better != first.higher_is_better:
            raise RiskzooError(f"Of {name} and {first_name}, one has scores and the other losses.")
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
    positives = (rows.positive for rows in aligned.values() if rows.positive is not None)
    common |= {"separate_groups": first.separate_groups, "min_group_size": first.min_group_size}
    common |= {"positive": next(positives, None)}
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
    keys = [first.ids, other.ids]
    named = first.groups and first.groups.keys() == other.groups.keys()
    if named and _mismatches(*keys) and numbered(first.ids).max() + 1 < len(first.ids):
        # An item may occur once in each group, as when a log scores it in several ways.
        for column, labels in first.groups.items():
            parts = zip(keys, (labels, other.groups[column]), strict=True)
            keys = [np.strings.add(key.astype(str) + " in ", x.astype(str)) for key, x in parts]
    return other.take(matching_rows(keys[0], keys[1], problem))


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


def as_numbers(values: Any, name: str, matrix: bool = False) -> NDArray[np.float64]:
    """Return one number a row, or else a matrix of them."""
    if isinstance(values, np.ma.MaskedArray):
        raise RiskzooError(f"{name} is a masked array. Pass the rows that count: .compressed()")
    try:
        array = np.asarray(values.detach().cpu().double() if isinstance(values, Tensor) else values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"found {array.dtype.name}")
        array = np.require(array, np.float64, ["C", "W"])
    except (TypeError, ValueError, RuntimeError) as error:
        raise RiskzooError(f"{name} must be an array of numbers: {error}") from None
    if array.size == 0:
        raise RiskzooError(f"{name} is empty. An assessment needs at least one row.")
    if matrix and array.ndim in (1, 2):
        return array.reshape(len(array), -1)
    if array.ndim == 0 or array.size != len(array):
        hint = "loss a row, with reduction='none', and several models as a dict"
        hint = hint if name == "losses" else "number a row"
        raise RiskzooError(f"{name} has shape {array.shape}. Give one {hint}.")
    return array.reshape(-1)


def as_array(labels: Any) -> NDArray[Any]:
    """Return any library's column as NumPy's."""
    return np.asarray(labels.detach().cpu() if isinstance(labels, Tensor) else labels)


def _as_labels(column: Any) -> NDArray[Any]:
    """Write dates, and columns that have blanks, as a file's reader does."""
    labels = as_array(column)
    kind = labels.dtype.kind
    if kind == "U" and isinstance(column, list | tuple) and (labels == "nan").any():
        return np.asarray(column, object)
    if labels.ndim != 1 or not (kind == "M" or (kind == "f" and np.isnan(labels).any())):
        return labels
    import pandas as pd

    return riskzoo_tables.columns.labels(pd.DataFrame({"group": labels}), "group")


def _as_weights(given: Any) -> NDArray[np.float64]:
    """Scale to a largest weight of 1, so that no sum overflows and two scales compare as equal."""
    weights = as_numbers(given, "weights")
    if (wrong := ~((weights >= 0) & (weights < np.inf))).any():
        raise RiskzooError(
            f"The weight of row {wrong.argmax():,} is {weights[wrong][0]:g}. A weight must be a "
            "finite number of 0 or more."
        )
    if not weights.any():
        raise RiskzooError("Every weight is 0, so no row would count.")
    return np.asarray(weights / weights.max())
