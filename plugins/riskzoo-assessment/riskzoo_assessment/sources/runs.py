"""The outcomes of a run folder: those that it stored, or those on a new table."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import riskzoo_core
from riskzoo_assessment.inputs import RowsDifferError
from riskzoo_assessment.outcomes import About, Outcomes
from riskzoo_assessment.sources.tabular import Roles, Sheet
from riskzoo_assessment.statistics.metrics import classes_of, places_in
from riskzoo_core import RiskzooError, Split, parse_spec, registry, traits_of, unknown
from riskzoo_functionals import choose_loss, loss_of_predictions, unsuitable_rows
from riskzoo_tables import Number, SourceRows, columns, group_columns


def stored_outcomes(folder: Path, roles: Roles, split: str | None) -> dict[str, Outcomes]:
    """Return what a run kept of each split, with the groups, clusters and loss asked for."""
    stored = riskzoo_core.read_outcomes(folder)
    if split is not None and split not in stored:
        raise unknown(f"split of {folder}:", split, stored)
    found, trained = {}, _trained_roles(folder)
    for part, rows in stored.items():
        if split not in (None, part):
            continue
        kept = pd.DataFrame(columns=list(rows.groups))
        groups = group_columns(kept, roles.groups)
        if cut := {*roles.groups} - {*groups, *trained.groups}:
            raise RiskzooError(
                f"{folder} kept only the labels of its groups: {min(cut)} needs --data."
            )
        wanted = [*groups]
        wanted += [roles.cluster] if roles.cluster not in (None, trained.cluster) else []
        if lacking := [name for name in wanted if not columns.has_column(kept, name)]:
            raise RiskzooError(
                f"{folder} did not keep the column {lacking[0]!r}; it kept "
                f"{', '.join(rows.groups) or 'no groups'}. Train with that column as a --group, or "
                "score the run on a table with --data."
            )
        stored_labels = {name: rows.groups[columns.find_column(kept, name)] for name in wanted}
        rows = replace(
            rows,
            groups={name: stored_labels[name] for name in groups} or rows.groups,
            clusters=stored_labels.get(roles.cluster or "", rows.clusters),
        )
        found[part] = _under_loss(rows, roles.loss)
    return found


def score_run(
    folder: Path, table: pd.DataFrame, roles: Roles, device: str, tell: Callable[[str], None]
) -> Outcomes:
    """Score a run on new rows, grouped and clustered as in training where the table allows."""
    run, trained = riskzoo_core.load_run(folder, device=device), _trained_roles(folder)
    if run.encoder is None:
        raise RiskzooError(f"{folder} was not trained on a table, so --data does not apply.")
    encoder = replace(run.encoder, target=roles.target or run.encoder.target)
    if roles.exposure and encoder.exposure is None:
        raise RiskzooError(f"{folder} was trained without an exposure, so it predicts totals.")
    if roles.exposure:
        encoder = replace(encoder, exposure=Number(roles.exposure))
    targets, base = encoder.targets(table), encoder.base_predictions(table)
    exposure = encoder.exposures(table, targets)
    for _, wrong, reason in unsuitable_rows(roles.loss or run.predictor.loss, targets):
        columns.refuse(table, columns.find_column(table, encoder.target), wrong, reason)
    if encoder.weight and not roles.weight and not columns.has_column(table, encoder.weight.name):
        tell(
            f"Warning: the table has no column {encoder.weight.name!r}, so its rows count equally."
        )
        encoder = replace(encoder, weight=None)
    weights = None if roles.weight else encoder.weights(table)
    inputs = encoder.inputs(table, check=True)
    rows = Split(inputs, targets, base=base, weights=weights, exposure=exposure)
    about = About(
        columns.source_of(table),
        encoder.target,
        encoder.amount.unit if encoder.amount else "",
        registry.spec_of(run.predictor.loss),
        bool(run.training.get("collapsed")),
    )
    outcomes = replace(run.predictor.outcomes(rows), about=about)
    known = encoder.groups or trained.groups
    named = zip(known, group_columns(table, known), strict=True)
    groups = roles.groups or [group for group, name in named if columns.has_column(table, name)]
    cluster = (
        trained.cluster if trained.cluster and columns.has_column(table, trained.cluster) else None
    )
    sheet = Sheet(table, replace(roles, groups=groups, cluster=roles.cluster or cluster))
    outcomes = sheet.labelled(_under_loss(outcomes, roles.loss))
    described_by = (*encoder.columns, *outcomes.groups)
    codes = tuple(category.name for category in encoder.categories)
    target = columns.find_column(table, encoder.target)
    source = SourceRows(table, np.arange(len(table)), target, described_by, codes)
    return replace(outcomes, features=source.features())


def require_same_draw(folders: Sequence[Path]) -> None:
    """Generated rows may agree in position, class and group, and still be another seed's."""
    configs = [riskzoo_core.read_manifest(folder)["config"] for folder in folders]
    for folder, config in zip(folders[1:], configs[1:], strict=True):
        first = configs[0]
        names = {each["data"].partition(":")[0] for each in (first, config)}
        # A run that a comparison chose has no digest.
        digests = {each.get("data_digest") for each in (first, config)}
        same = (len(digests) == 1 and None not in digests) or names == {"table"}
        if not same and first["data"] == config["data"] and names <= {*registry.names("datasets")}:
            fixed = "fixed_rows" in traits_of(registry.load(names.pop(), "datasets"))
            same = fixed or first["seed"] == config["seed"]
        if not same:
            raise RowsDifferError(f"{folder} and {folders[0]} come from different data or seeds.")


def _trained_roles(folder: Path) -> Roles:
    with suppress(RiskzooError):
        given = parse_spec(riskzoo_core.read_manifest(folder)["config"]["data"])[1]
        cluster = given.get("cluster")
        return Roles(
            groups=list(map(str, given.get("groups", ()))), cluster=cluster and str(cluster)
        )
    return Roles()


def _under_loss(rows: Outcomes, loss: str | None) -> Outcomes:
    if loss is None:
        return rows
    choose_loss(loss, rows.correct is not None)
    if rows.correct is None:
        predictions, targets = torch.tensor(rows.predictions), torch.tensor(rows.targets)
    elif rows.probabilities is not None and rows.targets is not None:
        predictions = torch.tensor(rows.probabilities).double().clamp(min=1e-300)
        targets = torch.tensor(places_in(rows.targets, classes_of(rows)))
    elif loss == "cross_entropy":
        return rows
    else:
        raise RiskzooError(f"The run kept no probabilities, so --loss {loss} needs --data.")
    for _, wrong, reason in unsuitable_rows(loss, targets):
        raise RiskzooError(f"A target of the run is {targets.numpy()[wrong][0]:g}, and {reason}")
    losses = loss_of_predictions(loss, predictions, targets).numpy()
    return replace(rows, losses=losses).described(loss=loss)
