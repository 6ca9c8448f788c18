"""Full-batch training of many linear models as one tensor.

A small model's step is nearly all overhead, which a stack pays once. The gradients of the losses
are written out, so that autograd follows the risks alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from riskzoo_core import Problem, example_weights, takes, traits_of
from riskzoo_experiments.engine.cell import WINDOW, has_settled
from riskzoo_training import Settings, build_torch_optimizer, share_of_mean


def train_stack(
    problems: Sequence[Problem], settings: Settings, tolerance: float | None = None
) -> list[list[float]]:
    """Train each problem's model in place, as ``first_order`` would on all rows at once.

    The problems agree in loss and model shape, and ``settings`` gives ``epochs`` and ``lr``. They
    may differ in their number of rows if every risk takes a ``mask``. Neighbours that share a risk
    object are weighed in one call. Returns each model's objective by step.
    """
    epochs, lr = cast(int, settings.epochs), cast(float, settings.lr)
    layers = [cast(nn.Linear, problem.model) for problem in problems]
    start = torch.stack([torch.column_stack([layer.weight, layer.bias]) for layer in layers])
    moving, final = nn.Parameter(start.detach()), start.detach().clone()
    optimizer = build_torch_optimizer(settings.torch_optimizer, nn.ParameterList([moving]), lr)
    moving.grad = torch.zeros_like(moving)
    history = moving.new_zeros(epochs, len(problems))
    steps = [epochs] * len(problems)
    active = torch.arange(len(problems), device=moving.device)
    batch = _Batch(problems, settings)

    with torch.no_grad():
        for step in range(epochs):
            progress = step / epochs
            history[step, active], moving.grad[active] = batch.evaluate(moving[active], progress)
            optimizer.param_groups[0]["lr"] = lr * settings.lr_factor(progress)
            optimizer.step()
            if tolerance is None or step + 1 < WINDOW:
                continue
            settled = has_settled(history[step + 1 - WINDOW : step + 1, active], tolerance)
            if settled.any():
                done, active = active[settled], active[~settled]
                final[done] = moving[done]
                for index in done.tolist():
                    steps[index] = step + 1
                if not len(active):
                    break
                batch = _Batch([problems[index] for index in active.tolist()], settings)
        final[active] = moving[active]
        for layer, weights in zip(layers, final, strict=True):
            layer.weight.copy_(weights[:, :-1])
            layer.bias.copy_(weights[:, -1])
    return [values[:count].tolist() for values, count in zip(history.T.cpu(), steps, strict=True)]


class _Batch:
    """The rows of the models that are still training, with the examples along the last axis."""

    def __init__(self, problems: Sequence[Problem], settings: Settings) -> None:
        first = problems[0]
        classes = cast(nn.Linear, first.model).out_features
        self.loss, self.binary = first.loss, classes == 2
        # Models of one dataset keep a single copy of it, and take one matrix product together.
        sources = [first] if all(p.inputs is first.inputs for p in problems) else problems
        inputs = _padded([cast(Tensor, source.inputs) for source in sources]).mT.contiguous()
        inputs = functional.pad(inputs.to(first.targets.device), (0, 0, 0, 1), value=1.0)
        targets = _padded([source.targets for source in sources])[:, None]
        if self.binary:
            # With the label's sign in the inputs, the loss is the softplus of a single output.
            inputs *= 1 - 2 * targets
        elif classes > 2:
            targets = functional.one_hot(targets[:, 0], classes).mT.to(inputs.dtype).contiguous()
        self.inputs, self.targets = inputs.squeeze(0), targets
        self.units = inputs.new_tensor([problem.unit for problem in problems])[:, None]
        self.penalties = inputs.new_zeros(len(problems), 1, inputs.shape[1])
        self.penalties[:, 0, :-1] = inputs.new_tensor([problem.l2 for problem in problems])[:, None]

        self.parts, position = [], 0
        for _, equal in groupby(problems, lambda problem: id(problem.risk)):
            part = list(equal)
            rows = slice(position, position := position + len(part))
            self.parts.append((rows, _Objective(part, settings, inputs.shape[-1])))

    def evaluate(self, parameters: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """Return each model's objective in the user's units, and its gradient."""
        directions = parameters.diff(dim=1) if self.binary else parameters
        losses, slopes = self._losses(directions @ self.inputs)
        values = []
        for rows, objective in self.parts:
            value, weights = objective.weigh(losses[rows], progress)
            slopes[rows].mul_(weights[:, None])
            values.append(value)
        gradients = slopes @ self.inputs.mT
        if self.binary:
            gradients = torch.cat([-gradients, gradients], 1)
        return torch.cat(values), gradients.addcmul_(self.penalties, parameters)

    def _losses(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the losses in the user's units, and their slopes in standardised units."""
        if self.binary:
            return functional.softplus(outputs[:, 0]), outputs.sigmoid_()
        if self.loss == "cross_entropy":
            logs = outputs.log_softmax(1)
            return -(logs * self.targets).sum(1), logs.exp_().sub_(self.targets)
        errors = outputs.sub_(self.targets)
        if self.loss == "absolute":
            return errors[:, 0].abs().mul_(self.units), errors.sign_()
        return errors[:, 0].square().mul_(self.units), errors.mul_(2)


class _Objective:
    """One risk of several models' losses, which lie in rows of the given length."""

    def __init__(self, problems: Sequence[Problem], settings: Settings, length: int) -> None:
        self.risk = problems[0].risk
        self.anneal, self.takes_dim = settings.anneal_for(self.risk), takes(self.risk, "dim")
        device = problems[0].targets.device
        counts = torch.tensor([len(problem) for problem in problems], device=device)[:, None]
        real = torch.arange(length, device=device) < counts
        self.even = real / counts
        self.keywords = {} if real.all() else {"mask": real}
        if "needs_groups" in traits_of(self.risk):
            groups = _padded([cast(Tensor, problem.groups) for problem in problems])
            self.keywords["groups"] = functional.pad(groups, (0, length - groups.shape[-1]))

    def weigh(self, losses: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """Return each model's objective, and the weight of each example in it."""
        if self.takes_dim:
            values, weights = example_weights(self.risk, losses, dim=-1, **self.keywords)
        else:
            pairs = [
                example_weights(self.risk, row, **{k: v[model] for k, v in self.keywords.items()})
                for model, row in enumerate(losses)
            ]
            values, weights = (torch.stack(part).to(losses) for part in zip(*pairs, strict=True))
            values = values.reshape(-1)
        if share := share_of_mean(progress, self.anneal):
            return values.lerp((losses * self.even).sum(-1), share), weights.lerp(self.even, share)
        return values, weights


def _padded(parts: list[Tensor]) -> Tensor:
    return nn.utils.rnn.pad_sequence(parts, batch_first=True)
