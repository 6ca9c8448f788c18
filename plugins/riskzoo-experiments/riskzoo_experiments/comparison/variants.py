"""Variants of trained models that need no more training."""

from __future__ import annotations

import math
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from riskzoo_core import traits_of
from riskzoo_experiments.comparison.standing import Standing
from riskzoo_training import Run

_MATCHING_STEPS = 12
_COARSE, _FINE = np.linspace(-8, 8, 33), np.linspace(-0.5, 0.5, 41)


def softened(
    standing: Standing, mean: Standing, most_loss: float, recenter: bool
) -> Standing | None:
    """Move a model toward its family's mean-loss model, until its mean loss is within the limit.

    Only where outputs are linear in the parameters is the blend of two models one model again.

    Args:
        recenter: Keep the classes' total probabilities as the mean-loss model has them. Where a
            threshold will be tuned, shifting them would spend the limit for nothing.
    """
    family, risk = standing.family, standing.candidate and standing.candidate.risk
    blends = family.is_linear or "linear_in_parameters" in family.traits
    # A risk that plays down hard rows has its own scaling and its own first stage of trees.
    alike = standing.run.predictor.scaling == mean.run.predictor.scaling
    if not (blends and alike) or "risk_seeking" in traits_of(risk):
        return None
    for percentage in range(100 if recenter else 95, 0, -5):
        outputs = mean.held_outputs.lerp(standing.held_outputs, percentage / 100)
        shift = _matching_totals(outputs, mean.held_outputs) if recenter else outputs.new_zeros(())
        label = f"{percentage}% of" if percentage < 100 else "recentered"
        changes = {"held_outputs": outputs + shift, "share": percentage / 100}
        found = standing.varied(f"{label} {standing.label}", **changes)
        if found.mean_loss <= most_loss:
            intercepts = tuple(shift.tolist()) if recenter else ()
            pairs = zip(standing.runs, mean.runs, strict=True)
            runs = [_blended(*pair, percentage / 100, intercepts) for pair in pairs]
            return replace(found, runs=runs)
    return None


def _matching_totals(logits: Tensor, wanted: Tensor) -> Tensor:
    """Return what to add to the logits, to give each class its total probability in ``wanted``."""
    # With a row for each class, as torch reduces a short last axis slowly.
    logits, totals = logits.T.contiguous(), wanted.T.softmax(0).sum(1, keepdim=True)
    shift = torch.zeros_like(totals)
    for _ in range(_MATCHING_STEPS):
        shift += (
            (totals / (logits + shift).softmax(0).sum(1, keepdim=True)).log().nan_to_num(0, 0, 0)
        )
    return shift[:, 0]


@torch.no_grad()
def _blended(run: Run, mean: Run, share: float, intercepts: tuple[float, ...]) -> Run:
    model = deepcopy(run.predictor.model)
    for ours, theirs in zip(model.parameters(), mean.predictor.model.parameters(), strict=True):
        ours.lerp_(theirs, 1 - share)
    training = {"optimizer": run.training["optimizer"], "l2": run.training["l2"], "share": share}
    return _changed(run, training, model=model, intercepts=intercepts)


def with_threshold(standing: Standing) -> Standing:
    """Move the line between the classes to where the goal is best. Probabilities stay as they are.

    One number is tuned: how far the logits are shifted in favour of the rarer classes.
    """
    family, predictor, outputs = standing.family, standing.predictor, standing.held_outputs
    counts = family.data.splits["train"].targets.cpu().bincount(minlength=outputs.shape[1])
    direction = -counts.double().clamp(min=1).log() if len(counts) > 2 else torch.arange(2.0)
    direction = direction.double() / (float(direction.max() - direction.min()) or 1)
    targets, labels = family.held_rows.targets.cpu().numpy(), np.array(predictor.classes, object)

    def score(size: float) -> float:
        chosen = (outputs + size * direction).argmax(1).numpy()
        moved = replace(standing.held, correct=chosen == targets, predictions=labels[chosen])
        return family.judge.score(moved)

    def best_of(sizes: np.ndarray) -> float:
        scores = np.array([score(size) for size in sizes])
        tied = sizes[scores == scores.min()]
        return float(tied[len(tied) // 2])

    offsets = tuple((best_of(best_of(_COARSE) + _FINE) * direction).tolist())
    return _with_offsets(standing, offsets).varied(f"{standing.label} with a threshold")


def at_given_threshold(standing: Standing) -> Standing:
    """Predict the second class from the probability that the user named, if any."""
    if (threshold := standing.family.goal.threshold) is None:
        return standing
    return _with_offsets(standing, (0.0, math.log((1 - threshold) / threshold)))


def _with_offsets(standing: Standing, offsets: tuple[float, ...]) -> Standing:
    runs = [_changed(run, dict(run.training), offsets=offsets) for run in standing.runs]
    return replace(standing, predictor=replace(standing.predictor, offsets=offsets), runs=runs)


def _changed(run: Run, training: dict[str, object], **changes: object) -> Run:
    predictor = replace(run.predictor, **changes)  # type: ignore[arg-type]
    notes = [] if "share" in training else list(run.notes)
    return Run(dict(run.config), predictor, run.encoder, run.risk, training, notes=notes)
