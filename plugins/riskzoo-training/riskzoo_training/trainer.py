"""From a dataset and a risk to a finished run."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from riskzoo_assessment import assess, goal_score
from riskzoo_core import (
    Data,
    DivergedError,
    OptimizerPlan,
    Problem,
    RiskFunctional,
    RiskzooError,
    ShiftDataset,
    Solver,
    Split,
    intersect,
    is_matrix,
    registry,
    unknown,
)
from riskzoo_gradients import choose_device, launch
from riskzoo_training.checkpoints import Checkpoints, checkpoint_path, require_same
from riskzoo_training.diagnosis import collapse_note, no_gain_note, require_converged
from riskzoo_training.loop import Callback, Loop
from riskzoo_training.predictor import Predictor
from riskzoo_training.run_folder import read_manifest, require_free
from riskzoo_training.runs import Run, load_run
from riskzoo_training.settings import Settings
from riskzoo_training.setup import build_predictor, build_problem, load_data, model_context


def train(
    data: ShiftDataset | str,
    risk: RiskFunctional | str = "mean",
    optimizer: str = "auto",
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
        model: A spec, an import path such as ``my_module:Net``, or a module, which is trained in
            place. By default ``linear`` for a matrix of features and ``convnet`` for images.
        shifts: Specs of datasets that wrap another, such as ``label_noise:rate=0.4``.
        validation: The share of the training rows to hold out for choosing the best epoch.
        out: The run folder to write. Until then, a checkpoint is kept beside it.
        resume: Continue from that checkpoint.
        overwrite: Replace an earlier run at ``out``.
        options: The fields of :class:`~riskzoo_training.settings.Settings`.

    >>> run = train("minority_group", "cvar:alpha=0.1")
    >>> sorted(run.outcomes)
    ['test', 'train']
    """
    known = [field.name for field in fields(Settings)]
    for name in options.keys() - set(known):
        raise unknown("training option", name, known)
    settings, folder = Settings(**options), None if out is None else Path(out)
    registry.as_risk(risk)
    device = choose_device(settings.device)
    cards = [device] if device.type == "cuda" else []
    with launch.processes(device), torch.random.fork_rng(cards):
        finished = launch.on_first(lambda: _check_destination(folder, resume, overwrite))
        loaded = load_data(data, model, shifts, validation, settings.seed)
        first = next(iter(loaded.splits.values()))
        if model is None:
            model = "linear" if is_matrix(first.inputs) else "convnet"
        config = {
            "data": registry.spec_of(data),
            "shifts": list(shifts),
            "validation": validation,
            "risk": registry.spec_of(risk),
            "optimizer": optimizer,
            "model": model if isinstance(model, str) else None,
            **asdict(settings),
            "data_digest": _digest(first) if folder else None,
        }
        identity = {key: value for key, value in config.items() if key not in ("data", "device")}
        if folder and finished:
            require_same(read_manifest(folder)["config"], identity, folder)
            return load_run(folder, None if isinstance(model, str) else model)

        torch.manual_seed(settings.seed)
        context = model_context(loaded)
        predictor = build_predictor(loaded, model, context, settings, device)
        torch.manual_seed(settings.seed + 1 + launch.rank())
        run = Run(config | {"model_context": context}, predictor, loaded.encoder)
        checkpoints = Checkpoints(folder, identity) if folder else None
        try:
            _fit(run, loaded, registry.as_risk(risk), settings, callbacks, checkpoints, resume)
        except DivergedError:
            _discard(checkpoints)
            raise
        assess_splits(run, loaded, risk, settings)
        if folder:
            launch.on_first(lambda: run.save(folder, overwrite))
            _discard(checkpoints)
        return run


def _check_destination(folder: Path | None, resume: bool, overwrite: bool) -> bool:
    """Fail before training rather than after it. Return whether the run to resume is finished."""
    if folder is None:
        if resume:
            raise RiskzooError("--resume needs the --out of the run to continue.")
        return False
    stopped = checkpoint_path(folder).exists()
    if resume and not stopped and folder.is_dir() and any(folder.iterdir()):
        return True
    if stopped and not (resume or overwrite):
        raise RiskzooError(
            f"{checkpoint_path(folder)} holds an unfinished run. Continue it with --resume, or "
            "start again with --overwrite."
        )
    require_free(folder, overwrite or resume)
    return False


def _digest(split: Split) -> str:
    """Fingerprint the rows, so that a run is never resumed on other data."""
    digest = hashlib.sha256()
    for values in (split.inputs, split.targets):
        if isinstance(values, Tensor):
            digest.update(values.detach().cpu().contiguous().view(torch.uint8).numpy().data)
    if split.groups:
        digest.update(intersect(split.groups)[0].data)
    return digest.hexdigest()[:16]


def _discard(checkpoints: Checkpoints | None) -> None:
    if checkpoints and launch.rank() == 0:
        checkpoints.path.unlink(missing_ok=True)


def _fit(
    run: Run,
    data: Data,
    risk: RiskFunctional,
    settings: Settings,
    callbacks: Sequence[Callback],
    checkpoints: Checkpoints | None,
    resume: bool,
) -> None:
    """Train the run's model, and note how it went."""
    if settings.epochs == 0:
        return
    predictor, rows = run.predictor, data.splits["train"]
    problem = build_problem(rows, predictor, risk, settings)
    plan = OptimizerPlan(run.config["optimizer"], problem)
    run.training = {"optimizer": plan.spec}
    if hasattr(plan.factory, "notes_for"):
        run.notes += plan.factory.notes_for(problem)
    if isinstance(plan.factory, Solver):
        run.training |= plan.build().solve(problem)
        run.notes += run.training.pop("notes", [])
    else:
        score = _scorer(predictor, data.splits.get("validation"), settings.select or risk)
        loop = Loop(problem, plan, data, settings, score)
        if checkpoints and resume:
            checkpoints.restore(loop)
        hooked = [callback for _, callback in registry.catalog().collect("riskzoo_callbacks")]
        loop.run([*([checkpoints] if checkpoints else []), *hooked, *callbacks])
        run.training |= {"batch_size": problem.batch_size, **loop.diagnostics()}
    conclude(run, problem, rows)


def conclude(run: Run, problem: Problem, rows: Split) -> None:
    """Score a trained model on its training rows, and catch a divergence or a collapse."""
    predictor = run.predictor
    outputs = predictor.outputs(rows.inputs)
    targets = rows.targets.cpu() if predictor.classes else rows.targets.cpu().double()
    require_converged(problem, predictor.scaling, targets, outputs)
    if note := collapse_note(problem, targets, outputs):
        run.notes.append(note)
        run.training["collapsed"] = True
    elif not run.notes:
        run.notes += filter(None, [no_gain_note(problem, targets, outputs)])
    run.outcomes["train"] = predictor.outcomes(rows, outputs)


def _scorer(
    predictor: Predictor, rows: Split | None, metric: RiskFunctional | str
) -> Callable[[], float] | None:
    return None if rows is None else lambda: goal_score(metric, predictor.outcomes(rows))


def assess_splits(run: Run, data: Data, risk: RiskFunctional | str, settings: Settings) -> None:
    """Add the records of every split: the training risk, the mean and, for classes, accuracy."""
    metrics = [risk, *(["mean"] if registry.spec_of(risk) != "mean" else [])]
    metrics += ["accuracy"] if data.classes else []
    for name, rows in data.splits.items():
        if name not in run.outcomes:
            run.outcomes[name] = run.predictor.outcomes(rows)
        result = assess(
            run.outcomes[name], metrics, confidence=settings.confidence, model=run.name, split=name
        )
        run.records += result.records()
