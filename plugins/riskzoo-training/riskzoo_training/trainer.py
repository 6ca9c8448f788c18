"""From a dataset and a risk to a finished run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from riskzoo_core import (
    Data,
    DivergedError,
    RiskFunctional,
    ShiftDataset,
    model_preprocessing,
    registry,
    traits_of,
)
from riskzoo_functionals import is_mean
from riskzoo_gradients import choose_device, launch
from riskzoo_training import format_1
from riskzoo_training.checkpoints import Checkpoints, require_same
from riskzoo_training.fitting import fit
from riskzoo_training.loading import fingerprint, load_data
from riskzoo_training.loop import Callback
from riskzoo_training.probabilities import unfit_probabilities
from riskzoo_training.resuming import began_in_format_1, check_destination, finished_run
from riskzoo_training.runs import Run
from riskzoo_training.settings import Settings, default_model
from riskzoo_training.weights import takes_weights, weighted_risk


def train(
    data: ShiftDataset | str,
    risk: RiskFunctional | str | None = None,
    optimizer: str | None = None,
    model: nn.Module | str | None = None,
    *,
    shifts: Sequence[str] = (),
    validation: float | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    callbacks: Sequence[Callback] = (),
    **options: Any,
) -> Run:
    """Train a model under a risk, and assess it on every split.

    Args:
        data: A dataset, its spec, or loaded :class:`~riskzoo_core.data.Data`.
        risk, optimizer: By default the mean, and ``auto``.
        model: A spec, an import path such as ``my_module:Net``, or a module, which is trained in
            place. By default ``linear`` for a matrix of features and ``convnet`` for images.
        shifts: Specs of datasets that wrap another, such as ``label_noise:rate=0.4``.
        validation: The share of the training rows to hold out for choosing the best epoch. By
            default a network sets some aside by itself; with 0 it trains on all and keeps the last.
        out: The run folder to write. Until then, a checkpoint is kept beside it.
        resume: Continue from that checkpoint.
        overwrite: Replace an earlier run at ``out``.
        options: The fields of :class:`~riskzoo_training.settings.Settings`.

    >>> run = train("minority_group", "cvar:alpha=0.1")
    >>> sorted(run.outcomes)
    ['test', 'train']
    """
    options = {"holdout": 0.0, **options} if validation == 0 else options
    settings, folder = Settings.of(options), None if out is None else Path(out)
    risk = registry.provided_by("riskzoo-functionals", "mean") if risk is None else risk
    if optimizer is None:
        optimizer = registry.provided_by("riskzoo-optimizers", "auto")
    registry.as_risk(risk)
    with launch.processes(choose_device(settings.device)):
        finished = launch.on_first(lambda: check_destination(folder, resume, overwrite))
        checkpoints = Checkpoints(folder, resume) if folder else None
        old = began_in_format_1(folder if finished else None, checkpoints)
        source = format_1.dataset(data) if old else data
        loaded, model = _load(source, model, shifts, validation, settings)
        _require_assessable(risk, loaded)
        config = {
            "data": registry.spec_of(data),
            "shifts": list(shifts),
            "validation": validation,
            **settings.config(risk, optimizer, model),
            "data_digest": fingerprint(loaded) if folder else None,
        }
        identity = {key: value for key, value in config.items() if key not in ("data", "device")}
        if folder and finished:
            return finished_run(folder, identity, loaded, model, settings)

        if checkpoints:
            checkpoints.identity = identity | {"processes": launch.world_size()}
        if checkpoints and (saved := checkpoints.saved):
            if checkpoints.format == 1:
                checkpoints.identity = format_1.identity(
                    checkpoints.identity, saved["identity"], loaded
                )
                settings = format_1.settings(settings)
                optimizer = format_1.optimizer(optimizer, saved["loop"])
            require_same(saved["identity"], checkpoints.identity, checkpoints.path)
        try:
            run = fit(loaded, risk, optimizer, model, settings, callbacks, checkpoints)
        except DivergedError:
            _discard(checkpoints)
            raise
        run.config = config | {"model_context": run.config["model_context"]}
        run.config |= {"began_in_format": 1} if old else {}
        run.assess(loaded)
        run.notes += _probability_notes(run)
        if folder:
            run.folder = launch.on_first(lambda: run.save_at_or_beside(folder, overwrite))
            _discard(checkpoints)
        return run


def _load(
    data: ShiftDataset | str,
    model: nn.Module | str | None,
    shifts: Sequence[str],
    validation: float | None,
    settings: Settings,
) -> tuple[Data, nn.Module | str]:
    """Return the data and its model. The default model may ask for the data in another form."""
    loaded = load_data(data, model, shifts, validation, settings.seed, settings.device)
    if model is None:
        model = default_model(loaded)
        if model_preprocessing(model):
            return _load(data, model, shifts, validation, settings)
    return loaded, model


def _require_assessable(risk: RiskFunctional | str, data: Data) -> None:
    """Refuse weights that the results could not honour, before training rather than after it."""
    function = registry.as_risk(risk)
    for rows in [] if takes_weights(function) else data.splits.values():
        if rows.weights is not None and (rows.weights >= 0).all() and rows.weights.any():
            weighted_risk(function, torch.ones(len(rows)), rows.groups, rows.weights)


def _probability_notes(run: Run) -> list[str]:
    loss = run.predictor.loss
    causes: list[object] = [] if is_mean(registry.as_risk(run.risk)) else [run.risk]
    causes += [loss] if "distorts_probabilities" in traits_of(registry.as_loss(loss)) else []
    if not (causes and run.training) or run.training.get("collapsed"):
        return []
    return unfit_probabilities(" with ".join(map(registry.spec_of, causes)), *run.outcomes.values())


def _discard(checkpoints: Checkpoints | None) -> None:
    if checkpoints and launch.rank() == 0:
        checkpoints.path.unlink(missing_ok=True)
