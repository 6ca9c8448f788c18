"""The one way to fit a model, behind ``train``, ``compare`` and the scikit-learn estimators."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from riskzoo_assessment import goal_score
from riskzoo_core import Data, RiskFunctional, RiskzooError, Split, build_model, registry
from riskzoo_functionals import choose_loss
from riskzoo_gradients import choose_device, fetch, launch
from riskzoo_training.checkpoints import Checkpoints
from riskzoo_training.diagnosis import diagnose
from riskzoo_training.loop import Callback, Loop
from riskzoo_training.penalty import choose_penalty
from riskzoo_training.predictor import Predictor
from riskzoo_training.preparation import Prepared, prepare
from riskzoo_training.risk_state import risk_state, with_state
from riskzoo_training.runs import Run
from riskzoo_training.scaling import Scaling
from riskzoo_training.settings import Settings

_STEPS_TO_TRY_A_PENALTY = 200


def fit(
    data: Data,
    risk: RiskFunctional | str,
    optimizer: str,
    model: nn.Module | str,
    settings: Settings,
    callbacks: Sequence[Callback] = (),
    checkpoints: Checkpoints | None = None,
    progress: Callable[[int, int], None] | None = None,
    trust_solver: bool = False,
) -> Run:
    """Train a model on the ``train`` split, choosing the epoch on ``validation`` if there is one.

    A module is trained in place, and a risk is copied. The run holds the outcomes of the training
    rows; :meth:`Run.assess` adds the rest. With no epochs, the model is built and left as it is.

    Args:
        progress: Receives the number of finished epochs and the total, where there are epochs.
        trust_solver: Save the pass over the rows that scores and diagnoses a solver's model.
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
        predictor.check(next(iter(data.splits.values())))
        run = Run(config, predictor, data.encoder, risk)
        if settings.epochs == 0:
            return run
        seed(settings.seed + 1 + launch.rank())
        format_1 = checkpoints is not None and checkpoints.format == 1
        prepared = prepare(data, predictor, risk, optimizer, settings, bool(callbacks), format_1)
        if settings.l2 is None and prepared.problem.is_linear:
            prepared = prepared.with_penalty(_default_penalty(prepared, data, risk, settings))
        problem, plan, run.predictor = prepared.problem, prepared.plan, prepared.predictor
        run.training = {"optimizer": plan.spec, "l2": problem.l2}
        run.notes += plan.factory.notes_for(problem) if hasattr(plan.factory, "notes_for") else []
        if prepared.has_solver:
            run.training |= plan.build().solve(problem)
            run.notes += run.training.pop("notes", [])
        else:
            loop = _loop(prepared, risk, settings, format_1)
            if checkpoints:
                checkpoints.restore(loop)
            watchers: list[Callback] = [checkpoints] if checkpoints else []
            watchers += [hook for _, hook in registry.catalog().collect("riskzoo_callbacks")]
            watchers += [lambda loop: progress(len(loop.history), loop.epochs)] if progress else []
            loop.run([*watchers, *callbacks])
            run.training |= loop.diagnostics()
        run.risk = with_state(risk, risk_state(problem.risk))
        if not (trust_solver and prepared.has_solver):
            final = problem.risk if run.risk is risk else registry.new_risk(run.risk)
            diagnose(run, final, data.splits["train"], problem.unit)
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
        "categorical": tuple(getattr(data.encoder, "categorical_inputs", ())),
        "has_base": next(iter(data.splits.values())).base is not None,
    }


def _loop(
    prepared: Prepared, risk: RiskFunctional | str, settings: Settings, format_1: bool
) -> Loop:
    problem, predictor, data = prepared.problem, prepared.predictor, prepared.data

    def score() -> tuple[float, float]:
        held_out = predictor.outcomes(data.splits["validation"])
        goal = settings.select or with_state(risk, risk_state(problem.risk))
        mean = np.minimum(held_out.losses, prepared.largest_loss).mean()
        return goal_score(goal, held_out), float(mean)

    validated = "validation" in data.splits
    loop = Loop(problem, prepared.plan, data, settings, score if validated else None, format_1)
    loop.step.largest_loss = prepared.largest_loss
    if settings.l2_in_given_units:
        penalties = predictor.scaling.penalties(problem.l2 / problem.unit)
        loop.step.l2 = penalties.to(predictor.device, predictor.dtype)
    return loop


def _default_penalty(
    prepared: Prepared, data: Data, risk: RiskFunctional | str, settings: Settings
) -> float:
    problem = prepared.problem
    if not prepared.has_solver:
        epochs = math.ceil(_STEPS_TO_TRY_A_PENALTY / math.ceil(len(problem) / problem.batch_size))
        settings = replace(settings, epochs=min(epochs, settings.epochs or epochs))

    def held_out_losses(kept: Split, held: Split, l2: float) -> NDArray[np.float64]:
        model, tried = deepcopy(problem.model), replace(settings, l2=l2)
        run = fit(replace(data, splits={"train": kept}), risk, prepared.plan.spec, model, tried)
        return run.predictor.outcomes(held).losses

    # Where weights repeated the problem's rows, the rows that are split stay those that were given.
    rows, scaled = data.splits["train"], cast(torch.Tensor, problem.inputs)
    if len(scaled) != len(rows):
        scaled = cast(torch.Tensor, prepared.predictor.scaling.features(rows.inputs, scaled.dtype))
    return choose_penalty(rows, scaled, registry.new_risk(risk), settings.seed, held_out_losses)
