"""Variants of trained models that need no more training."""

from __future__ import annotations

import math
from bisect import bisect_left
from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from riskzoo_core import traits_of
from riskzoo_experiments.comparison.scored import ScoredModel
from riskzoo_training import Run

_MATCHING_STEPS = 12
_COARSE, _FINE = np.linspace(-8, 8, 33), np.linspace(-0.5, 0.5, 41)


def blended_with_mean(
    model: ScoredModel, mean: ScoredModel, loss_limit: float, recenter: bool
) -> ScoredModel | None:
    """Move a model toward its learner's mean-loss model, until its mean loss is within the limit.

    Only where outputs are linear in the parameters is the blend of two models one model again.

    Args:
        recenter: Keep the classes' total probabilities as the mean-loss model has them. Where a
            threshold will be tuned, shifting them would spend the limit for nothing.
    """
    learner, risk = model.learner, model.candidate and model.candidate.risk
    blends = learner.is_linear or "linear_in_parameters" in learner.traits
    # A risk that plays down hard rows has its own scaling and its own first stage of trees.
    alike = model.run.predictor.scaling == mean.run.predictor.scaling
    if not (blends and alike) or "risk_seeking" in traits_of(risk):
        return None

    @cache
    def blend(percentage: int) -> tuple[ScoredModel, tuple[float, ...]]:
        outputs = mean.held_outputs.lerp(model.held_outputs, percentage / 100)
        shift = _matching_totals(outputs, mean.held_outputs) if recenter else outputs.new_zeros(())
        label = f"{percentage}% of" if percentage < 100 else "recentered"
        changes = {"held_outputs": outputs + shift, "strength": percentage / 100}
        intercepts = tuple(shift.tolist()) if recenter else ()
        return model.varied(f"{label} {model.label}", **changes), intercepts

    # A convex loss crosses the limit only once on the way from one model to the other.
    percentages = range(100 if recenter else 95, 0, -5)
    first = bisect_left(percentages, True, key=lambda x: blend(x)[0].mean_loss <= loss_limit)
    if first == len(percentages):
        return None
    found, intercepts = blend(percentages[first])
    pairs = zip(model.runs, mean.runs, strict=True)
    return replace(found, runs=[_blended_run(*pair, found.strength, intercepts) for pair in pairs])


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
def _blended_run(run: Run, mean: Run, share: float, intercepts: tuple[float, ...]) -> Run:
    model = deepcopy(run.predictor.model)
    for ours, theirs in zip(model.parameters(), mean.predictor.model.parameters(), strict=True):
        ours.lerp_(theirs, 1 - share)
    training = {"optimizer": run.training["optimizer"], "l2": run.training["l2"], "share": share}
    return _changed(run, training, model=model, intercepts=intercepts)


def with_threshold(model: ScoredModel) -> ScoredModel:
    """Move the line between the classes to where the goal is best. Probabilities stay as they are.

    One number is tuned: how far the logits are shifted in favour of the rarer classes.
    """
    learner, predictor, outputs = model.learner, model.predictor, model.held_outputs
    counts = learner.data.splits["train"].targets.cpu().bincount(minlength=outputs.shape[1])
    direction = -counts.double().clamp(min=1).log() if len(counts) > 2 else torch.arange(2.0)
    direction = direction.double() / (float(direction.max() - direction.min()) or 1)
    targets, labels = learner.held_rows.targets.cpu().numpy(), np.array(predictor.classes, object)

    def score(size: float) -> float:
        chosen = (outputs + size * direction).argmax(1).numpy()
        moved = replace(model.held_out, correct=chosen == targets, predictions=labels[chosen])
        return learner.scorer.score(moved)

    def best_of(sizes: np.ndarray) -> float:
        scores = np.array([score(size) for size in sizes])
        tied = sizes[scores == scores.min()]
        return float(tied[len(tied) // 2])

    offsets = tuple((best_of(best_of(_COARSE) + _FINE) * direction).tolist())
    return _with_offsets(model, offsets).varied(f"{model.label} with a threshold")


def at_given_threshold(model: ScoredModel) -> ScoredModel:
    """Predict the second class from the probability that the user named, if any."""
    if (threshold := model.learner.goal.threshold) is None:
        return model
    return _with_offsets(model, (0.0, math.log((1 - threshold) / threshold)))


def _with_offsets(model: ScoredModel, offsets: tuple[float, ...]) -> ScoredModel:
    runs = [_changed(run, dict(run.training), offsets=offsets) for run in model.runs]
    return replace(model, predictor=replace(model.predictor, offsets=offsets), runs=runs)


def _changed(run: Run, training: dict[str, object], **changes: object) -> Run:
    predictor = replace(run.predictor, **changes)  # type: ignore[arg-type]
    notes = [] if "share" in training else list(run.notes)
    return Run(dict(run.config), predictor, run.encoder, run.risk, training, notes=notes)
