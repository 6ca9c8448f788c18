"""Loading the data, and putting model and rows in the form that optimizers take."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import torch
from torch import Tensor, nn

from riskzoo_core import (
    MAX_GROUPS,
    Data,
    Problem,
    RiskFunctional,
    RiskzooError,
    ShiftDataset,
    Split,
    build_model,
    intersect,
    is_matrix,
    missing_groups,
    model_preprocessing,
    registry,
    traits_of,
)
from riskzoo_functionals import choose_loss
from riskzoo_gradients import fetch, keep_on
from riskzoo_training.predictor import Predictor
from riskzoo_training.scaling import Scaling
from riskzoo_training.settings import Settings, default_batch_size


def resolve_dataset(data: ShiftDataset | str, model: nn.Module | str | None) -> Any:
    """Build a dataset, with the image preprocessing that the model asks for."""
    preprocess = model_preprocessing(model) if isinstance(model, str) else None
    dataset = registry.resolve(data, "datasets")
    if preprocess and getattr(dataset, "preprocess", True) is None:
        dataset = copy(dataset)
        dataset.preprocess = preprocess
    return dataset


def load_data(
    data: ShiftDataset | str,
    model: nn.Module | str | None,
    shifts: Sequence[str],
    validation: float | None,
    seed: int,
) -> Data:
    """Load and check the splits. Validation rows are cut after the shifts, so they are shifted."""
    dataset = resolve_dataset(data, model)
    for shift in shifts:
        dataset = registry.resolve(shift, "datasets", {"dataset": dataset})
    if not isinstance(dataset, ShiftDataset):
        raise RiskzooError(
            f"data must be a dataset, its spec or a Data, not {type(data).__name__}."
        )
    loaded = dataset.load(seed).checked()
    for rows in loaded.splits.values():
        # The assessment would refuse too many groups, but only after all the training.
        if rows.groups and len(rows) > MAX_GROUPS:
            intersect(rows.groups, MAX_GROUPS)
    return loaded.with_validation(validation, seed) if validation else loaded


def model_context(data: Data) -> dict[str, Any]:
    """Return what a model's constructor may ask for by name."""
    rows = next(iter(data.splits.values())).inputs
    example = fetch(rows, torch.arange(1), torch.device("cpu"), data.transform)[0]
    return {
        "input_shape": tuple(example.shape),
        "in_features": example.numel(),
        "out_features": len(data.classes) if data.classes else 1,
        "classes": data.classes,
    }


def build_predictor(
    data: Data,
    model: nn.Module | str,
    context: Mapping[str, Any],
    settings: Settings,
    device: torch.device,
) -> Predictor:
    """Build the model and fit its scaling on the training rows alone."""
    if "train" not in data.splits and settings.epochs != 0:
        raise RiskzooError("This dataset has no training rows. Assess a model with --epochs 0.")
    loss = choose_loss(settings.loss, data.classes is not None)
    scaling = Scaling()
    # A model that is only assessed was not trained on standardised rows.
    if settings.standardize and settings.epochs != 0:
        scaling = Scaling.fit(data.splits["train"], regression=data.classes is None)
    module = build_model(model, context) if isinstance(model, str) else model
    predictor = Predictor(module.to(device), scaling, loss, data.classes, data.transform)
    predictor.check(next(iter(data.splits.values())).inputs)
    return predictor


def build_problem(
    rows: Split, predictor: Predictor, risk: RiskFunctional, settings: Settings
) -> Problem:
    device, scaling = predictor.device, predictor.scaling
    groups: Tensor | None = None
    if rows.groups:
        groups = torch.from_numpy(intersect(rows.groups)[0]).to(device)
    elif "needs_groups" in traits_of(risk):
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
        groups=groups,
        epochs=settings.epochs,
        seed=settings.seed,
    )
