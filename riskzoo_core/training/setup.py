"""Loading the data, and putting model and rows in the form that optimizers take."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from riskzoo_core import registry
from riskzoo_core.data import Data, Split
from riskzoo_core.errors import RiskzooError, missing_groups
from riskzoo_core.groups import MAX_GROUPS, intersect
from riskzoo_core.losses import DEGREES, choose_loss
from riskzoo_core.protocols import RiskFunctional, ShiftDataset, traits_of
from riskzoo_core.training.components import build_model, model_preprocessing
from riskzoo_core.training.devices import fetch, keep_on
from riskzoo_core.training.predictor import Predictor
from riskzoo_core.training.problem import Problem
from riskzoo_core.training.scaling import Scaling, is_matrix
from riskzoo_core.training.settings import Settings, default_batch_size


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
    loaded = dataset.load(seed)
    splits = {name: _checked(name, rows, loaded.classes) for name, rows in loaded.splits.items()}
    loaded = replace(loaded, splits=dict(sorted(splits.items(), key=lambda s: s[0] != "train")))
    return loaded.with_validation(validation, seed) if validation else loaded


def _checked(name: str, rows: Split, classes: tuple[str, ...] | None) -> Split:
    targets = rows.targets
    if not len(rows):
        raise RiskzooError(f"The {name} split has no rows.")
    if targets.numel() != len(rows):
        raise RiskzooError(f"The {name} targets must be one value a row, not {targets.shape}.")
    if not targets.isfinite().all():
        raise RiskzooError(f"The {name} targets hold NaN or infinite values.")
    if classes and (
        targets.is_floating_point() or targets.min() < 0 or targets.max() >= len(classes)
    ):
        raise RiskzooError(f"The {name} targets must be integers from 0 to {len(classes) - 1}.")
    if rows.groups and len(rows) > MAX_GROUPS:
        # The assessment would refuse too many groups, but only after all the training.
        intersect(rows.groups, MAX_GROUPS)
    return replace(rows, targets=(targets.long() if classes else targets).reshape(-1))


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
        unit=scaling.target_scale ** DEGREES[predictor.loss],
        l2=settings.l2,
        groups=groups,
        epochs=settings.epochs,
        seed=settings.seed,
    )
