"""Plain full-batch gradient descent on many linear models as one tensor.

A small model's step is nearly all overhead, which a stack pays once.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from riskzoo_core import RiskFunctional, example_weights, is_matrix, registry, takes, traits_of
from riskzoo_experiments.engine.trial import Trial
from riskzoo_functionals import loss_derivatives
from riskzoo_training import Run

_PLAIN_DESCENT = {"torch_optimizer": "sgd", "schedule": "constant", "anneal": 0, "l2": 0}
_PLAIN_DESCENT |= {"standardize": False, "precision": "float32", "clip": None}


def can_stack(trial: Trial) -> bool:
    """Whether a stack would give the model that ``fit`` does."""
    settings, data, risk = trial.settings, trial.data, trial.risk
    rows = data.splits.get("train")
    return bool(
        trial.model == registry.provided_by("riskzoo-models", "linear")
        and trial.optimizer == registry.provided_by("riskzoo-optimizers", "first_order")
        and _PLAIN_DESCENT.items() <= vars(settings).items()
        and rows
        and isinstance(rows.inputs, Tensor)
        and is_matrix(rows.inputs)
        and (settings.batch_size or 0) >= len(rows)
        and settings.epochs
        and settings.lr
        and not (data.transform or data.augment or "validation" in data.splits)
        and rows.weights is rows.base is None
        and "needs_groups" not in traits_of(risk)
        and takes(risk, "mask")
        and takes(risk, "dim")
        and _has_no_state(risk)
    )


def _has_no_state(risk: RiskFunctional) -> bool:
    """The models of a stack share a risk, so it must neither learn nor remember."""
    copy = registry.new_risk(risk)
    before = repr(getattr(copy, "__dict__", None))
    learns = copy(torch.arange(4.0)).requires_grad
    return not learns and before == repr(getattr(copy, "__dict__", None))


@torch.no_grad()
@np.errstate(all="ignore")
def train_stack(trials: Sequence[Trial]) -> list[Run]:
    """Train trials that differ only in their rows, risks and seeds.

    Neighbours that share a risk object are weighed in one call.
    """
    runs, settings = [trial.fit(epochs=0) for trial in trials], trials[0].settings
    layers = [cast(nn.Linear, run.predictor.model) for run in runs]
    final = torch.stack([torch.column_stack([layer.weight, layer.bias]) for layer in layers])
    history = np.zeros((cast(int, settings.epochs), len(runs)), np.float32)
    steps, active = np.full(len(runs), len(history)), np.arange(len(runs))
    moving, batch = final.clone(), _Batch(trials, runs[0])
    for step in range(len(history)):
        values, gradients = batch.evaluate(moving)
        history[step, active] = values.numpy(force=True)
        moving.sub_(gradients, alpha=cast(float, settings.lr))
        settled = settings.has_settled(history[: step + 1])[active]
        if settled.any():
            final[active.tolist()], steps[active[settled]] = moving, step + 1
            active, moving = active[~settled], moving[torch.from_numpy(~settled)]
            if not len(active):
                break
            batch = _Batch([trials[index] for index in active.tolist()], runs[0])
    final[active.tolist()] = moving
    for run, layer, weights, objectives, count in zip(
        runs, layers, final, history.T, steps.tolist(), strict=True
    ):
        layer.weight.copy_(weights[:, :-1])
        layer.bias.copy_(weights[:, -1])
        run.training = {"optimizer": trials[0].optimizer, "lr": settings.lr, "epochs": count}
        run.training |= {"steps": count, "history": objectives[:count].tolist()}
    # A model whose objective rose is trained again by `fit`, which says what went wrong.
    return [
        run if run.training["history"][-1] <= run.training["history"][0] else trial.fit()
        for trial, run in zip(trials, runs, strict=True)
    ]


class _Batch:
    """The rows of the models that are still training, with the examples along the last axis."""

    def __init__(self, trials: Sequence[Trial], example: Run) -> None:
        predictor, splits = example.predictor, [trial.data.splits["train"] for trial in trials]

        def padded(parts: list[Tensor]) -> Tensor:
            joined = nn.utils.rnn.pad_sequence(parts, batch_first=True)
            dtype = predictor.dtype if joined.is_floating_point() else None
            return joined.to(predictor.device, dtype)

        inputs = padded([cast(Tensor, rows.inputs) for rows in splits])
        self.inputs = nn.functional.pad(inputs, (0, 1), value=1.0).mT.contiguous()
        self.targets = padded([rows.targets for rows in splits]).flatten()
        self.loss: Any = registry.as_loss(predictor.loss)
        self.binary = len(predictor.classes or ()) == 2 and hasattr(self.loss, "of_margin")
        if self.binary:
            # With the label's sign in the inputs, the loss needs only one output.
            self.loss = cast(Any, self.loss).of_margin
            self.inputs *= 1 - 2 * self.targets.view(len(trials), 1, -1)
        real = padded([torch.ones(len(rows), dtype=torch.bool) for rows in splits])
        self.parts, position = [], 0
        for risk, equal in groupby(trial.risk for trial in trials):
            models = slice(position, position := position + len(list(equal)))
            self.parts.append((risk, models, {} if real[models].all() else {"mask": real[models]}))

    def evaluate(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """Return each model's objective and its gradient."""
        outputs = (parameters.diff(dim=1) if self.binary else parameters) @ self.inputs
        by_output = outputs.transpose(0, 1)
        flat = by_output.flatten(1).T
        losses = self.loss(flat, self.targets).view_as(by_output[0])
        slopes = loss_derivatives(self.loss, flat, self.targets).first.T.reshape(by_output.shape)
        values = []
        for risk, models, keywords in self.parts:
            value, weights = example_weights(risk, losses[models], dim=-1, **keywords)
            slopes[:, models].mul_(weights)
            values.append(value)
        gradients = slopes.transpose(0, 1) @ self.inputs.mT
        if self.binary:
            gradients = torch.cat([-gradients, gradients], 1)
        return torch.cat(values), gradients
