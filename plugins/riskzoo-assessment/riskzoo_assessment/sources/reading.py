"""Assessing what ``riskzoo evaluate`` is given: run folders, and files of losses or predictions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

import riskzoo_core
from riskzoo_assessment.assessing import assess
from riskzoo_assessment.assessment import Assessment
from riskzoo_assessment.inputs import RowsDifferError
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.sources.nested import with_nested
from riskzoo_assessment.sources.runs import require_same_draw, score_run, stored_outcomes
from riskzoo_assessment.sources.tabular import NothingToAssessError, Roles, Sheet, shared_key
from riskzoo_core import RiskzooError, unknown
from riskzoo_functionals import choose_loss
from riskzoo_tables import as_frame, columns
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
            require_same_draw([runs[name] for name in models if name in runs and not data])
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
            splits.setdefault(split, {})[name] = score_run(source, table, roles, device, tell)
        else:
            for part, rows in stored_outcomes(source, roles, split).items():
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
