"""The one way to fit a model, behind ``train``, ``compare`` and the scikit-learn estimators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from riskzoo_core import Data, RiskFunctional, RiskzooError, build_model, registry
from riskzoo_functionals import choose_loss
from riskzoo_gradients import choose_device, fetch, launch
from riskzoo_tables import SparseRows
from riskzoo_training.checkpoints import Checkpoints
from riskzoo_training.diagnosis import diagnose
from riskzoo_training.loading import require_suitable
from riskzoo_training.loop import Callback, Loop
from riskzoo_training.penalty import with_chosen_penalty
from riskzoo_training.predictor import Predictor
from riskzoo_training.preparation import prepare
from riskzoo_training.runs import Run
from riskzoo_training.scaling import Scaling
from riskzoo_training.settings import Settings


def fit(
    data: Data,
    risk: RiskFunctional | str,
    optimizer: str,
    model: nn.Module | str,
    settings: Settings,
    callbacks: Sequence[Callback] = (),
    checkpoints: Checkpoints | None = None,
    trusted: bool = False,
    start: Predictor | None = None,
    rough: bool = False,
) -> Run:
    """Train a model on the ``train`` split, choosing the epoch on ``validation`` if there is one.

    A module is trained in place, and a risk is copied. The run holds the outcomes of the training
    rows; :meth:`Run.assess` adds the rest. With no epochs, the model is built and left as it is.

    Args:
        trusted: The model is known to suit the data. It is tried first only with a user's loss,
            and a solver's result is neither scored nor diagnosed.
        start: The same linear model fitted to a similar problem, for a solver to start from.
        rough: The run only serves to choose a setting, so a solver may stop early.
    """
    if "train" not in data.splits and settings.epochs != 0:
        raise RiskzooError("This dataset has no training rows. Assess a model with --epochs 0.")
    device, context = choose_device(settings.device), _model_context(data)
    config = settings.config(risk, optimizer, model) | {"model_context": context}
    loss = choose_loss(settings.loss, data.classes is not None)
    for name, rows in data.splits.items():
        require_suitable(name, rows, loss)
    seed = torch.default_generator.manual_seed if device.type == "cpu" else torch.manual_seed
    cards = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(cards, device_type=device.type), torch.enable_grad():
        seed(settings.seed)
        module = build_model(model, context) if isinstance(model, str) else model
        predictor = Predictor(module.to(device), Scaling(), loss, data.classes, data.transform)
        if not trusted or settings.loss is not None:
            predictor.check(next(iter(data.splits.values())))
        run = Run(config, predictor, data.encoder, risk)
        if settings.epochs == 0:
            return run
        seed(settings.seed + 1 + launch.rank())
        prepared = prepare(data, predictor, risk, optimizer, settings, bool(callbacks))
        if settings.l2 is None:
            prepared = with_chosen_penalty(prepared, data.splits["train"])
        if rough:
            prepared = prepared.changed(rough=True)
        prepared = prepared.starting_from(None if start is None else start.model)
        problem, plan, run.predictor = prepared.problem, prepared.plan, prepared.predictor
        run.training = {"optimizer": plan.spec, "l2": problem.l2}
        run.notes += plan.factory.notes_for(problem) if hasattr(plan.factory, "notes_for") else []
        if prepared.has_solver:
            run.training |= plan.build().solve(problem)
            run.notes += run.training.pop("notes", [])
        else:
            loop = Loop(prepared)
            if checkpoints:
                checkpoints.restore(loop)
            watchers: list[Callback] = [checkpoints] if checkpoints else []
            watchers += [hook for _, hook in registry.catalog().collect("riskzoo_callbacks")]
            loop.run([*watchers, *callbacks])
            run.training |= loop.diagnostics()
        run.risk = prepared.trained_risk()
        if not (trusted and prepared.has_solver):
            final = problem.risk if run.risk is risk else registry.new_risk(run.risk)
            diagnose(run, final, data.splits["train"], problem.unit)
        return run


def _model_context(data: Data) -> dict[str, Any]:
    """Return what a model's constructor may ask for by name."""
    rows = next(iter(data.splits.values()))
    example = fetch(rows.inputs, torch.arange(1), torch.device("cpu"), data.transform)[0]
    return {
        "input_shape": tuple(example.shape),
        "in_features": example.numel(),
        "out_features": len(data.classes) if data.classes else 1,
        "classes": data.classes,
        "categorical": tuple(getattr(data.encoder, "categorical_inputs", ())),
        "sparse_features": rows.inputs.sparse.shape[1]
        if isinstance(rows.inputs, SparseRows)
        else 0,
        "has_base": rows.base is not None,
    }
