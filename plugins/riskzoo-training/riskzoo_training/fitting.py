"""The one way to fit a model, behind ``train``, ``compare`` and the scikit-learn estimators."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from riskzoo_assessment import goal_score
from riskzoo_core import (
    Data,
    OptimizerPlan,
    Problem,
    RiskFunctional,
    RiskzooError,
    Solver,
    Split,
    build_model,
    intersect,
    is_matrix,
    missing_groups,
    registry,
    traits_of,
)
from riskzoo_functionals import choose_loss
from riskzoo_gradients import choose_device, fetch, keep_on, launch
from riskzoo_training.checkpoints import Checkpoints
from riskzoo_training.diagnosis import diagnose
from riskzoo_training.loop import Callback, Loop
from riskzoo_training.predictor import Predictor
from riskzoo_training.runs import Run
from riskzoo_training.scaling import Scaling
from riskzoo_training.settings import Settings, default_batch_size
from riskzoo_training.weights import can_weigh, repeated_rows


def fit(
    data: Data,
    risk: RiskFunctional | str,
    optimizer: str,
    model: nn.Module | str,
    settings: Settings,
    callbacks: Sequence[Callback] = (),
    checkpoints: Checkpoints | None = None,
) -> Run:
    """Train a model on the ``train`` split, choosing the epoch on ``validation`` if there is one.

    A module is trained in place. The run holds the outcomes of the training rows and no records;
    :meth:`Run.assess` adds the rest. With no epochs, the model is built and left as it is.
    """
    if "train" not in data.splits and settings.epochs != 0:
        raise RiskzooError("This dataset has no training rows. Assess a model with --epochs 0.")
    device, context = choose_device(settings.device), _model_context(data)
    config = settings.config(risk, optimizer, model) | {"model_context": context}
    loss = choose_loss(settings.loss, data.classes is not None)
    seed = torch.default_generator.manual_seed if device.type == "cpu" else torch.manual_seed
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        seed(settings.seed)
        module = build_model(model, context) if isinstance(model, str) else model
        predictor = Predictor(module.to(device), Scaling(), loss, data.classes, data.transform)
        predictor.check(next(iter(data.splits.values())).inputs)
        seed(settings.seed + 1 + launch.rank())
        run = Run(config, predictor, data.encoder, registry.as_risk(risk))
        if settings.epochs != 0:
            problem = _optimize(run, data, settings, callbacks, checkpoints)
            diagnose(run, problem, data.splits["train"])
        return run


def _model_context(data: Data) -> dict[str, Any]:
    """Return what a model's constructor may ask for by name."""
    rows = next(iter(data.splits.values())).inputs
    example = fetch(rows, torch.arange(1), torch.device("cpu"), data.transform)[0]
    return {
        "input_shape": tuple(example.shape),
        "in_features": example.numel(),
        "out_features": len(data.classes) if data.classes else 1,
        "classes": data.classes,
    }


def _optimize(
    run: Run,
    data: Data,
    settings: Settings,
    callbacks: Sequence[Callback],
    checkpoints: Checkpoints | None,
) -> Problem:
    problem, plan = _plan(run, data.splits["train"], settings)
    run.training = {"optimizer": plan.spec}
    if hasattr(plan.factory, "notes_for"):
        run.notes += plan.factory.notes_for(problem)
    if isinstance(plan.factory, Solver):
        run.training |= plan.build().solve(problem)
        run.notes += run.training.pop("notes", [])
        return problem

    def score() -> float:
        held_out = run.predictor.outcomes(data.splits["validation"])
        return goal_score(settings.select or problem.risk, held_out)

    loop = Loop(problem, plan, data, settings, score if "validation" in data.splits else None)
    if settings.l2_in_given_units:
        loop.l2 = run.predictor.scaling.penalties(settings.l2 / problem.unit).to(
            problem.targets.device
        )
    if checkpoints:
        checkpoints.restore(loop)
    hooked = [callback for _, callback in registry.catalog().collect("riskzoo_callbacks")]
    loop.run([*([checkpoints] if checkpoints else []), *hooked, *callbacks])
    run.training |= loop.diagnostics()
    return problem


def _plan(run: Run, rows: Split, settings: Settings) -> tuple[Problem, OptimizerPlan]:
    """Fit the run's scaling, and choose the optimizer of the scaled problem."""
    predictor = run.predictor
    if settings.l2_in_given_units or rows.weights is not None:
        problem = _problem(rows, predictor, run.risk, settings)
        plan = OptimizerPlan(run.config["optimizer"], problem)
        solver = isinstance(plan.factory, Solver)
        if rows.weights is not None and not (solver and can_weigh(run.risk)):
            reason = f"{plan.spec} cannot weigh rows under {registry.spec_of(run.risk)}"
            repeats = repeated_rows(
                rows.weights, run.config["model_context"]["in_features"], reason
            )
            return _plan(run, replace(rows, weights=None).take(repeats.numpy()), settings)
        # A solver needs no scaling, and could not penalise each scaled feature differently.
        if solver and settings.l2_in_given_units:
            return problem, plan
    if settings.standardize:
        scaling = Scaling.fit(rows, regression=predictor.classes is None)
        if settings.l2_in_given_units:
            scaling = scaling.for_given_units(settings.l2, predictor.model.bias is not None)
        run.predictor = replace(predictor, scaling=scaling)
    problem = _problem(rows, run.predictor, run.risk, settings)
    return problem, OptimizerPlan(run.config["optimizer"], problem)


def _problem(
    rows: Split, predictor: Predictor, risk: RiskFunctional, settings: Settings
) -> Problem:
    device, scaling = predictor.device, predictor.scaling
    if not rows.groups and "needs_groups" in traits_of(risk):
        raise missing_groups(registry.spec_of(risk))
    targets = rows.targets if predictor.classes else scaling.targets(rows.targets, predictor.dtype)
    batch_size = settings.batch_size or default_batch_size(risk, is_matrix(rows.inputs))
    return Problem(
        risk=risk,
        model=predictor.model,
        inputs=keep_on(device, scaling.features(rows.inputs, predictor.dtype)),
        targets=targets.to(device),
        loss=predictor.loss,
        batch_size=min(batch_size, len(rows)),
        unit=scaling.target_scale ** getattr(registry.as_loss(predictor.loss), "degree", 0),
        l2=settings.l2,
        groups=torch.from_numpy(intersect(rows.groups)[0]).to(device) if rows.groups else None,
        weights=rows.weights,
        epochs=settings.epochs,
        seed=settings.seed,
    )
