"""Finding losses, predictions and the columns beside them in users' tables."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from riskzoo_assessment.inputs import RowsDifferError, matching_rows
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.sources.predictions import (
    Column,
    class_columns,
    score_predictions,
)
from riskzoo_core import RiskzooError
from riskzoo_tables import columns, group_columns, read_groups, read_weights

_LOSS_NAMES = ("loss", "losses")
_TARGET_NAMES = ("target", "label", "y_true", "y", "actual", "truth")
_SCORE_NAMES = ("probability", "proba", "prob", "logit", "logits")
_PREDICTION_NAMES = ("prediction", "y_pred", "pred", "predicted")


class NothingToAssessError(RiskzooError):
    """A table shows neither losses nor predictions."""


@dataclass(frozen=True)
class Roles:
    """What the columns mean, as the options of ``riskzoo evaluate`` say. The rest is guessed."""

    losses: Sequence[str] = ()
    target: str | None = None
    predictions: Sequence[str] = ()
    kind: str | None = None
    positive: str | None = None
    loss: str | None = None
    groups: Sequence[str] = ()
    cluster: str | None = None
    id: str | None = None
    scores: Sequence[str] = ()
    weight: str | None = None
    exposure: str | None = None
    dropped: Sequence[str] = ()

    def named(self) -> list[str]:
        """List the columns that the options name."""
        single = self.target, self.cluster, self.id, self.weight, self.exposure
        return [*self.losses, *self.scores, *self.predictions, *self.groups, *filter(None, single)]


def shared_key(tables: Sequence[pd.DataFrame], roles: Roles, with_data: bool) -> str | None:
    """Return a column that names the rows of every table, if they are not in one order.

    Raises:
        RowsDifferError: If a shared column shows another order or other rows, and none is a key.
    """
    results = [*roles.losses, *roles.scores, *roles.predictions]
    results += [*_LOSS_NAMES, *_SCORE_NAMES, *_PREDICTION_NAMES]
    first, keys, doubts = tables[0], [], []
    for name in first.columns if first.shape[1] > 1 else ():
        alone = pd.DataFrame(columns=[name])
        if (
            name.lower().startswith(("unnamed: ", "column_", "rank"))
            or not all(columns.has_column(table, name) for table in tables)
            or any(
                columns.has_column(alone, stem) or class_columns(alone, stem) for stem in results
            )
        ):
            continue
        with suppress(RiskzooError):
            values = columns.parse_column(first, name).values
            if (np.floor(values) < values).any():
                continue
            own, *others = (columns.labels(table, name, keep_case=True) for table in tables)
            unique = len(set(own)) == len(own)
            if all(np.array_equal(own, other) for other in others):
                if unique:
                    return None
            elif all(np.array_equal(np.sort(own), np.sort(other)) for other in others):
                if unique:
                    keys.append(name)
                # Two models may well share a column such as "correct", and differ in it.
                if with_data:
                    doubts.append(name)
            # Values that never agree may only be spelt another way, as dates often are.
            elif unique and all(np.isin(own, other).mean() > 0.5 for other in others):
                doubts.append(name)
    if doubts and not keys:
        raise RowsDifferError(
            f"The tables disagree on {doubts[0]!r} when their rows are matched by position. Name a "
            "column to match them by with --id, or put the rows in one order."
        )
    return next(iter(keys), None)


class Sheet:
    """A table, and perhaps another of the same rows that holds the columns which it lacks."""

    def __init__(self, frame: pd.DataFrame, roles: Roles, data: pd.DataFrame | None = None) -> None:
        self.frame, self.roles, self.data = frame, roles, data
        self.order: NDArray[np.int64] | slice = slice(None)
        if data is None:
            return
        if len(frame) > len(data):
            # predict answers an empty row, which the other table's reader skips, with one.
            self.frame = frame = frame.dropna(how="all")
        problem = (
            f"{columns.source_of(frame)} and {columns.source_of(data)} do not hold the same rows"
        )
        if roles.id and columns.has_column(frame, roles.id):
            own, other = (columns.labels(t, roles.id, False, keep_case=True) for t in (frame, data))
            self.order = matching_rows(own, other, problem)
        elif len(frame) != len(data):
            raise RowsDifferError(f"{problem}: they have {len(frame):,} and {len(data):,}.")

    def has(self, name: str) -> bool:
        return any(columns.has_column(t, name) for t in (self.frame, self.data) if t is not None)

    def column(self, name: str) -> Column:
        if self.data is None or columns.has_column(self.frame, name):
            return Column(self.frame, columns.find_column(self.frame, name), slice(None))
        return Column(self.data, columns.find_column(self.data, name), self.order)

    def labelled(self, outcomes: Outcomes) -> Outcomes:
        """Attach the groups, clusters, ids and weights."""
        roles, groups = self.roles, {}
        for group in roles.groups:
            tables = [table for table in (self.frame, self.data) if table is not None]
            name = min(
                (group_columns(table, [group])[0] for table in tables),
                key=lambda x: not self.has(x),
            )
            column = self.column(name)
            groups[name] = read_groups(column.frame, [group])[column.name][column.order]
        if len(groups) < len(set(roles.groups)):
            raise RiskzooError("A column is grouped in two ways. Give it one --group.")
        if roles.weight:
            column = self.column(roles.weight)
            weights = read_weights(column.frame, column.name)[column.order]
            outcomes = replace(outcomes, weights=weights)
        return replace(
            outcomes,
            groups=groups,
            clusters=self.column(roles.cluster).labels(keep_case=True) if roles.cluster else None,
            ids=self.column(roles.id).labels(True, keep_case=True) if roles.id else None,
        )

    def models(self, tell: Callable[[str], None]) -> dict[str, Outcomes]:
        """Return the outcomes of each column of losses or of predictions."""
        roles = self.roles
        scored = bool(
            roles.target or roles.predictions or roles.kind or roles.loss or roles.exposure
        )
        if roles.losses and roles.scores:
            raise RiskzooError("Choose one of --loss-column and --score-column.")
        if (roles.losses or roles.scores) and scored:
            named = "--loss-column names losses" if roles.losses else "--score-column names scores"
            raise RiskzooError(f"{named}, so the options for predictions do not apply.")
        target = None
        if roles.scores:
            losses = {name: 0.0 - self.column(name).numbers() for name in roles.scores}
            found = {name: Outcomes(each, higher_is_better=True) for name, each in losses.items()}
        elif names := roles.losses or ([] if scored else self._loss_columns()):
            found = {name: Outcomes(self.column(name).numbers()) for name in names}
        else:
            found = self._predictions(tell)
            target = self._target
        beside = self.labelled(next(iter(found.values())))
        if roles.scores and beside.ids is not None and beside.clusters is None:
            self._require_one_row_an_item(beside)
        shared = {name: getattr(beside, name) for name in ("groups", "clusters", "ids", "weights")}
        taken = [target, roles.cluster, roles.id, roles.weight, roles.exposure]
        shared["features"] = self._features(list(found), list(filter(None, taken)))
        data = columns.source_of(self.frame if self.data is None else self.data)
        return {
            name: replace(rows, **shared).described(data=data, target=target)
            for name, rows in found.items()
        }

    def _features(self, results: Sequence[str], taken: Sequence[str]) -> pd.DataFrame | None:
        """Return both tables' columns but those that are ``taken``, or named after a result."""
        seen = {*map(columns.name_key, (*results, *taken))}
        parts = []
        for table, order in ((self.frame, slice(None)), (self.data, self.order)):
            if table is not None:
                stemmed = {name for stem in results for name in class_columns(table, stem).values()}
                names = [n for n in table if columns.name_key(n) not in seen and n not in stemmed]
                seen |= {*map(columns.name_key, names)}
                parts.append(columns.with_numbers(table[names].iloc[order].reset_index(drop=True)))
        features = pd.concat(parts, axis=1)
        features.attrs = parts[-1].attrs
        return None if features.empty else features

    @property
    def _target(self) -> str | None:
        return self.roles.target or next(filter(self.has, _TARGET_NAMES), None)

    def _require_one_row_an_item(self, rows: Outcomes) -> None:
        """A log may score each item several times, and such rows are not independent."""
        name = str(self.roles.id)
        self.column(name).refuse(
            pd.Series(rows.ids).duplicated().to_numpy(),
            f"an earlier row has the same. If items are scored several times, add "
            f"--cluster {name}, and --group with the column that tells their rows apart.",
        )

    def _loss_columns(self) -> list[str]:
        named = [name for name in _LOSS_NAMES if columns.has_column(self.frame, name)]
        if found := named[:1] or list(class_columns(self.frame, "loss").values()):
            return found
        scored = any(map(self.has, (*_TARGET_NAMES, *_SCORE_NAMES, *_PREDICTION_NAMES)))
        return self._spare if len(self._spare) == 1 and not scored else []

    def _predictions(self, tell: Callable[[str], None]) -> dict[str, Outcomes]:
        frame, roles = self.frame, self.roles
        target = self._target
        names = roles.predictions or self._prediction_columns(target)
        if target is None or not names:
            listed = ", ".join(map(str, frame.columns[:20]))
            raise NothingToAssessError(
                f"Cannot tell what to assess in {columns.source_of(frame)}. Name its losses with "
                f"--loss-column, its scores with --score-column, or its --target and --prediction "
                f"columns. It has: {listed}."
            )
        truth = self.column(target)
        exposure = self.column(roles.exposure) if roles.exposure else None
        return {
            name: score_predictions(
                frame, name, truth, roles.kind, roles.loss, roles.positive, tell, exposure
            )
            for name in names
        }

    def _prediction_columns(self, target: str | None) -> list[str]:
        frame, scores = self.frame, self.roles.kind in (None, "probabilities", "logits")
        for name in _SCORE_NAMES if scores else ():
            if columns.has_column(frame, name) or class_columns(frame, name):
                return [name]
        for name in _PREDICTION_NAMES:
            if columns.has_column(frame, name):
                return [name]
            if several := class_columns(frame, name):
                return list(several.values())
        if self.data is not None and len(class_columns(frame, "column")) == frame.shape[1] > 1:
            return ["column"]
        own = (
            columns.find_column(frame, target)
            if target and columns.has_column(frame, target)
            else None
        )
        spare = [name for name in self._spare if name != own]
        return spare if len(spare) == 1 else []

    @property
    def _spare(self) -> list[str]:
        """The columns that no option names."""
        roles = self.roles
        named = [*group_columns(self.frame, roles.groups)]
        named += filter(None, [roles.cluster, roles.id, roles.weight, roles.exposure])
        taken = {
            columns.find_column(self.frame, name)
            for name in named
            if columns.has_column(self.frame, name)
        }
        return [name for name in self.frame.columns if name not in taken]
