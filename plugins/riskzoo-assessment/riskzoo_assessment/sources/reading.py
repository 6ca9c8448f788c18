"""Assessing what ``riskzoo evaluate`` is given: run folders, and files of losses or predictions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import riskzoo_core
from riskzoo_assessment.assessing import Assessment, assess
from riskzoo_assessment.inputs import RowsDifferError
from riskzoo_assessment.outcomes import About, Outcomes
from riskzoo_assessment.sources.nested import with_nested
from riskzoo_assessment.sources.tabular import NothingToAssessError, Roles, Sheet, shared_key
from riskzoo_assessment.statistics.metrics import classes_of, places_in
from riskzoo_core import RiskzooError, parse_spec, registry, traits_of, unknown
from riskzoo_functionals import choose_loss, loss_of_predictions, unsuitable_rows
from riskzoo_tables import Number, SourceRows, as_frame, columns, group_columns
from riskzoo_tables.options import is_table

_ID_NAMES = ("id", "doc_id")

Tell = Callable[[str], None]


def assess_sources(
    sources: Sequence[Path],
    roles: Roles,
    tell: Tell,
    data: Path | None = None,
    split: str | None = None,
    device: str = "cpu",
    encoding: str | None = None,
    baseline: str | None = None,
    **options: Any,
) -> list[Assessment]:
    """Return one assessment a split, or one a run where the runs' rows differ.

    Args:
        data: A labelled table to score the runs on, and to find the columns that a file lacks.
        options: For :func:`~riskzoo_core.assess`.
    """
    named = dict(zip(_names(sources), sources, strict=True))
    runs = {name: source for name, source in named.items() if not is_table(source)}
    only_runs = len(runs) == len(named)
    if only_runs and (roles.losses or roles.scores or roles.predictions or roles.kind):
        raise RiskzooError("The options that name losses or predictions apply to files, not runs.")
    if only_runs and not data and (roles.weight or roles.exposure):
        raise RiskzooError("A run keeps its own weights and exposures. To change them, add --data.")
    if only_runs and not data and (roles.target or roles.id):
        raise RiskzooError("A run keeps its own targets and ids: --target and --id need --data.")
    if split is not None and (data or not runs):
        raise RiskzooError("--split picks stored rows of a run, and every row of a file counts.")
    if runs and split is None and (data or not only_runs):
        split = "data" if data else "test"
    splits = _read(named, roles, data, split, device, encoding, tell)
    splits = _without_columns(splits, roles.dropped) if roles.dropped else splits
    if baseline is not None:
        baseline = next((n for n, source in named.items() if source == Path(baseline)), baseline)
        if baseline not in (known := [name for models in splits.values() for name in models]):
            raise unknown("baseline", baseline, known)
    found, options["positive"] = [], roles.positive
    for part, given in splits.items():
        models = _on_one_scale(given, runs, roles.loss, tell)
        try:
            _require_same_draw([runs[name] for name in models if name in runs and not data])
            reference = baseline if baseline in models else None
            found.append(assess(models, split=part, baseline=reference, **options))
        except RowsDifferError as error:
            if not only_runs:
                raise
            tell(f"Warning: no differences are given for the {part} split. {error}")
            found += [assess(rows, model=n, split=part, **options) for n, rows in models.items()]
    return found


def _read(
    named: dict[str, Path],
    roles: Roles,
    data: Path | None,
    split: str | None,
    device: str,
    encoding: str | None,
    tell: Tell,
) -> dict[str | None, dict[str, Outcomes]]:
    """Return the outcomes by split and then by model."""

    def read(path: Path) -> pd.DataFrame:
        return with_nested(as_frame(path, encoding), roles.named())

    frames = {name: read(path) for name, path in named.items() if is_table(path)}
    table = None if data is None else read(data)
    tables = [*frames.values(), *([] if table is None else [table])]
    if roles.id is None and tables:
        shared = (name for name in _ID_NAMES if all(columns.has_column(t, name) for t in tables))
        roles = replace(roles, id=next(shared, None))
    if roles.id is None and len(tables) > 1:
        roles = replace(roles, id=shared_key(tables, roles, data is not None))
        tell(f"Rows are matched by {roles.id or 'their position'}. To name a column, add --id.")
    splits: dict[str | None, dict[str, Outcomes]] = {}
    for name, source in named.items():
        if name in frames:
            try:
                models = Sheet(frames[name], roles, table).models(tell)
            except NothingToAssessError as error:
                if data or len(frames) == len(named):
                    raise
                hint = f"To score a run on its rows, pass it as --data {source}"
                raise RiskzooError(f"{error} {hint}") from None
            for column, rows in models.items():
                full_name = column if len(named) == 1 else f"{name}:{column}"
                asked = len(named) == 1 and bool(roles.predictions or roles.losses or roles.scores)
                splits.setdefault(split, {})[full_name if asked or len(models) > 1 else name] = rows
        elif table is not None:
            splits.setdefault(split, {})[name] = _scored(source, table, roles, device, tell)
        else:
            for part, rows in _stored(source, roles, split).items():
                splits.setdefault(part, {})[name] = rows
    return splits


def _names(sources: Sequence[Path]) -> list[str]:
    """Name each source by its stem, or else by as little more as tells them apart."""
    paths = [source.resolve() for source in sources]
    if len(set(paths)) < len(paths):
        raise RiskzooError("A source is given twice. Give each once.")
    stems = [p.name if p.is_dir() else Path(p.name.removesuffix(".gz")).stem for p in paths]
    choices = (stems, [p.name for p in paths], [f"{p.parent.name}/{p.name}" for p in paths])
    return next((c for c in choices if len(set(c)) == len(c)), list(map(str, sources)))


def _stored(folder: Path, roles: Roles, split: str | None) -> dict[str, Outcomes]:
    stored = riskzoo_core.read_outcomes(folder)
    if split is not None and split not in stored:
        raise unknown(f"split of {folder}:", split, stored)
    found = {}
    for part, rows in stored.items():
        if split not in (None, part):
            continue
        kept = pd.DataFrame(columns=list(rows.groups))
        trained = _trained_roles(folder)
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


def _scored(folder: Path, table: pd.DataFrame, roles: Roles, device: str, tell: Tell) -> Outcomes:
    """Score a run on new rows, grouped and clustered as in training where the table allows."""
    from riskzoo_core import Split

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


def _without_columns(
    splits: dict[str | None, dict[str, Outcomes]], names: Sequence[str]
) -> dict[str | None, dict[str, Outcomes]]:
    """Take columns out of the features. Each must be among some model's."""
    unused, known = list(names), list[str]()
    for models in splits.values():
        for model, rows in models.items():
            if (frame := rows.features) is not None:
                held = [name for name in names if columns.has_column(frame, name)]
                kept = frame.drop(columns=columns.find_columns(frame, held))
                models[model] = replace(rows, features=None if kept.empty else kept)
                unused, known = [name for name in unused if name not in held], [*known, *frame]
    if unused:
        raise unknown("feature to drop:", next(iter(unused)), known)
    return splits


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


def _on_one_scale(
    models: dict[str, Outcomes], runs: dict[str, Path], loss: str | None, tell: Tell
) -> dict[str, Outcomes]:
    """Give all the models one loss, as a difference between two kinds of loss means nothing."""
    numeric = [n for n, rows in models.items() if rows.correct is None and rows.targets is not None]
    if loss is None and len(numeric) > 1:
        own = {
            n: riskzoo_core.read_manifest(runs[n])["config"].get("loss")
            for n in numeric
            if n in runs
        }
        used = {choose_loss(own.get(name), classification=False): name for name in numeric}
        if len(used) > 1:
            each = " and ".join(f"{name} has the {kind} loss" for kind, name in used.items())
            raise RiskzooError(f"{each}. Choose one for all of them with --loss.")
    labels = [name for name, rows in models.items() if rows.counts_errors]
    if not labels:
        return models
    scored = {
        name: replace(rows, losses=(rows.correct == 0).astype(float))
        for name, rows in models.items()
        if rows.correct is not None and name not in labels
    }
    if scored:
        tell(
            f"Warning: {labels[0]} gives only labels, so for {', '.join(scored)} too the loss is 1 "
            "for a wrong label, and not the cross-entropy."
        )
    return models | scored


def _require_same_draw(folders: Sequence[Path]) -> None:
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
