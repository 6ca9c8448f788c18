"""``compare``: train every candidate, and choose on held-out rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from riskzoo_core import (
    Data,
    RiskFunctional,
    RiskzooError,
    ShiftDataset,
    parse_spec,
    registry,
    traits_of,
)
from riskzoo_experiments.comparison.candidates import infers_groups
from riskzoo_experiments.comparison.goal import Goal
from riskzoo_experiments.comparison.learner import Learner, model_class, model_name
from riskzoo_experiments.comparison.loading import (
    Model,
    load_features,
    load_for,
    load_for_defaults,
    with_copies_together,
)
from riskzoo_experiments.comparison.result import Comparison
from riskzoo_experiments.comparison.search import Search
from riskzoo_experiments.comparison.selection import choose
from riskzoo_experiments.comparison.tuning import Tuner
from riskzoo_experiments.engine.grid import Progress
from riskzoo_experiments.engine.store import Store
from riskzoo_gradients import choose_device
from riskzoo_training import Settings, load_data, require_free, with_backbone


def compare(
    data: ShiftDataset | str = "minority_group",
    goal: RiskFunctional | str | None = None,
    risks: Sequence[RiskFunctional | str] | None = None,
    model: Model | Sequence[Model] | None = None,
    *,
    max_mean_increase: float | str | None = None,
    threshold: float | None = None,
    min_group_size: int | None = None,
    require: Sequence[str] | str = (),
    optimizers: Sequence[str] = (),
    l2: Sequence[float] | float | None = None,
    lr: Sequence[float] | float | None = None,
    seeds: int | None = None,
    shifts: Sequence[str] = (),
    validation: float | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Comparison:
    """Find the model and training risk that serve a goal best, and test them against baselines.

    Args:
        goal: A risk, or a metric such as ``auc``. For numbers the default is the mean of the worst
            10% of losses, or the mean under a loss for counts or quantiles. For classes it is
            accuracy: the worst group's if there are groups, with each class a group if one is rare.
            With a rare class among more than 20, it is the balanced accuracy.
        risks: What to try beside the baselines, in place of the default set. A list in place of
            a number, as in ``cvar:alpha=[0.1,0.5]``, tries each value.
        model: As in :func:`riskzoo_core.train`, or a list of such. Copies of a module are trained.
            By default ``linear`` and ``boosted`` for a table, and ``linear`` on a frozen
            backbone for images and text. With options of gradient steps, images get ``convnet``.
        max_mean_increase: How far the winner's mean loss may exceed the best mean-loss model's, as
            ``"5%"``, ``0.05`` or ``"none"``. By default 5%, and no limit if a goal is named or
            the task is to classify images or text.
        threshold: Predict the second of two classes from this probability on.
        min_group_size: A group with fewer training rows does not count in the goal. By default
            it is 1% of those rows, but from 5 to 30.
        require: Requirements that you will pass to the result's ``gates`` or ``require``. One
            that does not suit the data is refused before any training. They affect no choice.
        optimizers: Train each risk with each of these.
        l2, lr: The values over which every candidate is tuned, the baselines included.
        seeds: How often each model is validated and trained, each time with other folds, first
            weights and batches. The test rows stay.
        validation: Choose on this share of the training rows, in place of cross-validation.
        out: Receives the winner's run. Finished models are kept beside it, in ``<out>.cells``.
        resume: Train only the models that are not there yet.
        jobs: The number of processes. By default, the backend of ``joblib.parallel_config`` if
            one is set, and otherwise several processes only where the grid is long.
        options: Further fields of :class:`~riskzoo_training.settings.Settings`.

    >>> compare("minority_group", "cvar:alpha=0.1", ["cvar:alpha=0.1"], "linear").winner.name
    'cvar:alpha=0.1'
    """
    settings, folder = Settings.of(options), None if out is None else Path(out)
    _check(settings, seeds, optimizers, validation=validation, threshold=threshold)
    if min_group_size is not None and min_group_size < 1:
        raise RiskzooError(f"min_group_size must be at least 1, not {min_group_size}.")
    penalties, rates = _listed(l2), _listed(lr)
    for changes in [*({"l2": each} for each in penalties), *({"lr": each} for each in rates)]:
        replace(settings, **changes)  # type: ignore[arg-type]
    store = open_store(folder, resume, overwrite)

    models = [model] if isinstance(model, str | nn.Module) else list(model or ())
    dataset = registry.resolve(data, "datasets")

    def load(model: Model | None, source: Any = dataset) -> Data:
        return load_data(source, model, shifts, None, settings.seed, settings.device)

    by_steps = rates or settings.epochs or settings.batch_size or settings.step_options()
    if models:
        loaded = load_for(models, load)
    elif not by_steps and (features := with_backbone(dataset)) is not dataset:
        loaded = load_features(load, lambda: load(None, features))
    else:
        loaded = load_for_defaults(load, not optimizers)
    first = next(rows for _, rows in loaded if isinstance(rows, Data))
    for split in {"train", "test"} - first.splits.keys():
        raise RiskzooError(f"compare needs training and test rows, and this data has no {split}.")
    if validation and "validation" in first.splits:
        raise RiskzooError("The data has its own validation rows, so leave out --validation.")
    if goal is None and first.classes and any(map(infers_groups, optimizers)):
        goal = "worst_group_accuracy"
    aim = Goal.of(goal, first, settings.loss, max_mean_increase, threshold, min_group_size)
    aim.check_requirements(require, first)
    origin = {"data": registry.spec_of(data), "shifts": list(shifts), "validation": validation}
    origin["goal"] = aim.name
    tuner, learners = Tuner(penalties, rates, {}, store, jobs, progress), []
    for each, rows in with_copies_together(loaded):
        if (name := model_name(each)) in tuner.prefixes:
            raise RiskzooError(f"Two models are called {name}. Give each its own class.")
        tuner.prefixes[name] = f"{name} " if tuner.prefixes else ""
        if isinstance(rows, str):
            tuner.failures[name].append(rows)
            continue
        own = _for_trees(settings) if len(loaded) > 1 and _cross_fits(each) else settings
        learners.append(Learner(each, aim.prepared(rows), aim, own, seeds or 1, validation, origin))

    risks = [risks] if isinstance(risks, str) or callable(risks) else risks
    trained = Search(tuner, learners, risks or (), optimizers, may_drop=not models).run()
    comparison = Comparison.of(aim, choose(trained, aim), dict(tuner.failures))
    if folder:
        run = comparison.winner.run
        run.folder = run.save_at_or_beside(folder, overwrite or resume)
    return comparison


def _check(
    settings: Settings, seeds: int | None, optimizers: Sequence[str], **shares: float | None
) -> None:
    if settings.epochs == 0 or settings.confidence is None:
        raise RiskzooError("compare needs at least 1 epoch, and a confidence for its intervals.")
    if settings.select is not None:
        raise RiskzooError("compare chooses epochs by its goal, so it takes no select.")
    if seeds is not None and not 1 <= seeds <= 100:
        raise RiskzooError(f"seeds must be from 1 to 100, not {seeds}.")
    for name, share in shares.items():
        if share is not None and not 0 < share < 1:
            raise RiskzooError(f"{name} must be in (0, 1), not {share}.")
    choose_device(settings.device)
    for optimizer in optimizers:
        registry.load(parse_spec(optimizer)[0], "optimizers")


def _cross_fits(model: Model) -> bool:
    return "cross_fits" in traits_of(model_class(model))


def _for_trees(settings: Settings) -> Settings:
    """Leave out the options of gradient steps, which are meant for the other models."""
    kept = ("loss", "standardize", "confidence", "seed", "device")
    return Settings(**{name: getattr(settings, name) for name in kept})


def cells_folder(out: Path) -> Path:
    """Return where the finished models of a grid are kept."""
    out = out.resolve()
    return out.with_name(f"{out.name}.cells")


def open_store(out: Path | None, resume: bool, overwrite: bool) -> Store | None:
    """Check the destination before any training, and open the folder of finished models."""
    if out is None:
        if resume:
            raise RiskzooError("--resume needs the --out of the comparison to continue.")
        return None
    # Resuming may replace this grid's earlier winner, but never a run from elsewhere.
    require_free(out, overwrite or (resume and cells_folder(out).exists()))
    if cells_folder(out).exists() and not (resume or overwrite):
        raise RiskzooError(
            f"{cells_folder(out)} holds an earlier grid. Continue it with --resume, or start "
            "again with --overwrite."
        )
    return Store(cells_folder(out), reuse=resume)


def _listed(values: Sequence[float] | float | None) -> Sequence[float]:
    return [] if values is None else [float(value) for value in np.atleast_1d(values)]
