"""Variants of trained models that need no more training."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch

from riskzoo_core import traits_of
from riskzoo_experiments.comparison.standing import Standing
from riskzoo_training import Run

_PERCENTAGES = range(95, 0, -5)
_COARSE, _FINE = np.linspace(-8, 8, 33), np.linspace(-0.5, 0.5, 41)


def softened(standing: Standing, mean: Standing, most_loss: float) -> Standing | None:
    """Move a model toward its family's mean-loss model, until its mean loss is within the limit.

    Only where outputs are linear in the parameters is the blend of two models one model again.
    """
    family, risk = standing.family, standing.candidate and standing.candidate.risk
    blends = family.is_linear or "linear_in_parameters" in family.traits
    # A risk that plays down hard rows has its own scaling and its own first stage of trees.
    alike = standing.run.predictor.scaling == mean.run.predictor.scaling
    if not (blends and alike) or "risk_seeking" in traits_of(risk):
        return None
    for percentage in _PERCENTAGES:
        outputs = mean.held_outputs.lerp(standing.held_outputs, percentage / 100)
        found = standing.varied(f"{percentage}% of {standing.label}", held_outputs=outputs)
        if found.mean_loss <= most_loss:
            pairs = zip(standing.runs, mean.runs, strict=True)
            return replace(found, runs=[_blended(*pair, percentage / 100) for pair in pairs])
    return None


@torch.no_grad()
def _blended(run: Run, mean: Run, share: float) -> Run:
    model = deepcopy(run.predictor.model)
    for ours, theirs in zip(model.parameters(), mean.predictor.model.parameters(), strict=True):
        ours.lerp_(theirs, 1 - share)
    training = {"optimizer": run.training["optimizer"], "l2": run.training["l2"], "share": share}
    return _changed(run, training, model=model)


def with_threshold(standing: Standing) -> Standing:
    """Move the line between the classes to where the goal is best. Probabilities stay as they are.

    One number is tuned: how far the logits are shifted in favour of the rarer classes.
    """
    family, predictor, outputs = standing.family, standing.predictor, standing.held_outputs
    counts = family.data.splits["train"].targets.cpu().bincount(minlength=outputs.shape[1])
    direction = -counts.double().clamp(min=1).log() if len(counts) > 2 else torch.arange(2.0)
    direction = direction.double() / (float(direction.max() - direction.min()) or 1)
    targets = family.held_rows.targets.cpu()

    def best_of(sizes: np.ndarray) -> float:
        correct = (((outputs + size * direction).argmax(1) == targets).numpy() for size in sizes)
        scores = np.array([family.judge.score(replace(standing.held, correct=c)) for c in correct])
        tied = sizes[scores == scores.min()]
        return float(tied[len(tied) // 2])

    offsets = tuple((best_of(best_of(_COARSE) + _FINE) * direction).tolist())
    return standing.varied(
        f"{standing.label} with a threshold",
        predictor=replace(predictor, offsets=offsets),
        runs=[_changed(run, dict(run.training), offsets=offsets) for run in standing.runs],
    )


def _changed(run: Run, training: dict[str, object], **changes: object) -> Run:
    predictor = replace(run.predictor, **changes)  # type: ignore[arg-type]
    notes = list(run.notes) if training.get("collapsed") else []
    return Run(dict(run.config), predictor, run.encoder, run.risk, training, notes=notes)
