"""Predicting each training row with a model that has not seen it."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from riskzoo_core import Data, Split, model_factory, parse_spec, registry, traits_of
from riskzoo_gradients import progress_bar
from riskzoo_training.copies import find_copies
from riskzoo_training.fitting import fit
from riskzoo_training.folds import make_folds
from riskzoo_training.predictor import Predictor
from riskzoo_training.settings import Settings


def held_out_outputs(
    data: Data, model: str, settings: Settings, counted: Tensor | None = None
) -> Tensor:
    """Return the outputs for every training row, from mean-loss models of the other folds.

    Clusters, or else the copies of a row, stay together. The order of time is ignored, as the
    earliest rows need outputs too.

    Args:
        counted: Marks the rows that may be trained on, if not all.
    """
    rows = replace(data.splits["train"], times=None)
    if rows.clusters is None:
        rows = replace(rows, clusters=find_copies(rows.inputs, rows.targets))
    if counted is not None:
        rows = replace(rows, weights=counted * (1.0 if rows.weights is None else rows.weights))
    mean = registry.provided_by("riskzoo-functionals", "mean")
    auto = registry.provided_by("riskzoo-optimizers", "auto")

    def predictor(part: Split) -> Predictor:
        alone = replace(data, splits={"train": part})
        return fit(alone, mean, auto, model, settings, trusted=True, rough=True).predictor

    if "cross_fits" in traits_of(model_factory(parse_spec(model)[0])):
        whole = predictor(rows)
        return whole.scaling.restore(cast(Any, whole.model).held_out())
    classes = rows.targets.cpu().numpy() if data.classes else None
    folds = make_folds(len(rows), settings.seed, clusters=rows.clusters, classes=classes)
    parts: list[Tensor] = []
    with progress_bar("Cross-validating") as advance:
        for kept, held in folds:
            advance(len(parts), len(folds))
            parts.append(predictor(rows.take(kept)).outputs_for(rows.take(held)))
    return torch.cat(parts)[np.argsort(np.concatenate([fold.held for fold in folds]))]
