"""One step of a stochastic optimizer, with the run's penalty, clipping, annealing and units."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

from riskzoo_core import Loss, RiskOptimizer, takes
from riskzoo_functionals import WithExposure
from riskzoo_gradients import across_ranks, backward, launch
from riskzoo_training.preparation import Prepared


class PlainStep:
    """Does the work of an optimizer's plain ``step``, and skips the rows of no weight.

    Attributes:
        l2: The penalty on every weight, or on those of each feature.
        largest_loss: Higher losses are left out of the mean that annealing starts from.
        share_of_mean: That mean's weight in the objective.
        losses: Those of the latest batch, from every process.
    """

    def __init__(
        self, prepared: Prepared, optimizer: RiskOptimizer, torch_optimizer: torch.optim.Optimizer
    ) -> None:
        problem, predictor = prepared.problem, prepared.predictor
        self.problem, self.settings = problem, prepared.settings
        self.optimizer, self.torch_optimizer = optimizer, torch_optimizer
        self.l2: Tensor | float = problem.l2
        if self.settings.l2_in_given_units:
            penalties = predictor.scaling.penalties(problem.l2 / problem.unit)
            self.l2 = penalties.to(predictor.device, predictor.dtype)
        self.largest_loss, self.share_of_mean = prepared.largest_loss(), 0.0
        self.model = problem.model
        if launch.world_size() > 1:
            self.model = nn.parallel.DistributedDataParallel(problem.model)
        self.losses = torch.empty(0)
        self._indices: Tensor | None = None
        self._criterion: Loss = problem.criterion
        if problem.log_exposure is not None:
            self._criterion = WithExposure(problem.criterion)

    def __call__(self, inputs: Tensor, targets: Tensor, indices: Tensor) -> Tensor:
        """Step on this process's rows of the batch ``indices``. Return the scaled objective."""
        self._indices, size = indices, self.settings.micro_batch_size
        self.optimizer.zero_grad()
        with self._autocast():
            value = backward(self._objective, self.model, self._criterion, inputs, targets, size)
        if self.problem.l2:
            for weight in self.problem.model.parameters():
                self._penalize(weight, weight.grad)
        if self.settings.clip:
            nn.utils.clip_grad_norm_(self.problem.model.parameters(), self.settings.clip)
        self.torch_optimizer.step()
        return value

    def targets(self, rows: Tensor) -> Tensor:
        """Return some rows' targets, with any log exposure as a second column."""
        targets, exposure = self.problem.targets.index_select(0, rows), self.problem.log_exposure
        return targets if exposure is None else torch.stack([targets, exposure[rows]], 1)

    def _objective(self, losses: Tensor) -> Tensor:
        value = self._blend(self.optimizer.objective(losses, self._indices), losses)
        # Adam's epsilon and the penalty are meant for a standardised target.
        return value if self.problem.unit == 1 else value / self.problem.unit

    def _blend(self, value: Tensor, losses: Tensor) -> Tensor:
        self.losses = losses.detach()
        if not self.share_of_mean:
            return value
        mean = (losses * self._weights_of_mean(losses)).sum()
        return torch.lerp(value, mean.to(value.dtype), self.share_of_mean)

    def _weights_of_mean(self, losses: Tensor) -> Tensor:
        ordinary = losses.detach() <= self.largest_loss
        return ordinary / ordinary.sum().clamp_min(1)

    def _penalize(self, weight: Tensor, gradient: Tensor | None) -> None:
        if weight.ndim > 1 and gradient is not None:
            gradient.add_(weight.detach() * self.l2)

    def _autocast(self) -> AbstractContextManager[Any]:
        if self.settings.precision == "bfloat16":
            return torch.autocast(self.problem.targets.device.type, torch.bfloat16)
        return nullcontext()


class OwnStep(PlainStep):
    """Calls the optimizer's ``step`` with the losses of the whole batch, in the user's units.

    The optimizer may differentiate and update in any way that it likes, so the settings act inside
    the graph of those losses: on the gradient in the losses, and on that in the weights.
    """

    def __call__(self, inputs: Tensor, targets: Tensor, indices: Tensor) -> Tensor:
        problem, device = self.problem, targets.device
        before = random_state(device)

        @torch.enable_grad()
        def closure() -> Tensor:
            now = random_state(device)
            set_random_state(device, before)
            losses = self._losses(inputs, targets)
            set_random_state(device, now)
            return losses

        self.optimizer.zero_grad()
        losses = self._losses(inputs, targets)
        # Further passes over the batch must not move the statistics of batch norm again.
        buffers = [buffer.clone() for buffer in problem.model.buffers()]
        step: Callable[..., Tensor] = self.optimizer.step
        value = step(losses, indices, **({"closure": closure} if takes(step, "closure") else {}))
        for buffer, saved in zip(problem.model.buffers(), buffers, strict=True):
            if launch.world_size() > 1:
                dist.broadcast(saved, 0)
            buffer.copy_(saved)
        return self._blend(torch.as_tensor(value).detach(), losses.detach()) / problem.unit

    def _losses(self, inputs: Tensor, targets: Tensor) -> Tensor:
        problem = self.problem
        trained = {name: p for name, p in problem.model.named_parameters() if p.requires_grad}
        joined = _Joined.apply(self._finish_gradients, *trained.values())
        weights = dict(zip(trained, joined, strict=True))

        def forward(inputs: Tensor, targets: Tensor) -> Tensor:
            with self._autocast():
                outputs = functional_call(problem.model, weights, (inputs,))
                return self._criterion(outputs, targets).flatten()

        size = self.settings.micro_batch_size
        if not len(inputs):
            losses = joined[0].flatten()[:0]
        elif size and size < len(inputs):
            parts = zip(inputs.split(size), targets.split(size), strict=True)
            losses = torch.cat([checkpoint(forward, *part, use_reentrant=False) for part in parts])
        else:
            losses = forward(inputs, targets)
        everyones: Tensor = across_ranks(lambda gathered: gathered)(losses)
        mean, share = self._weights_of_mean(everyones), self.share_of_mean
        everyones.register_hook(lambda g: g.lerp(mean.to(g), share) / problem.unit)
        return everyones

    def _finish_gradients(self, gradients: tuple[Tensor | None, ...]) -> list[Tensor | None]:
        weights = [p for p in self.problem.model.parameters() if p.requires_grad]
        finished, processes = [], launch.world_size()
        for weight, given in zip(weights, gradients, strict=True):
            gradient = None if given is None else given / processes
            if processes > 1:
                gradient = torch.zeros_like(weight) if gradient is None else gradient.contiguous()
                dist.all_reduce(gradient)
            self._penalize(weight, gradient)
            finished.append(gradient)
        if not (clip := self.settings.clip):
            return finished
        norm = nn.utils.get_total_norm([g for g in finished if g is not None])
        return [g if g is None else g * (clip / (norm + 1e-6)).clamp_max(1) for g in finished]


class _Joined(torch.autograd.Function):
    """Passes tensors on, and hands all their gradients to one function on the way back."""

    @staticmethod
    def forward(ctx: Any, finish: Callable[..., Any], *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.finish = finish
        ctx.set_materialize_grads(False)
        return tuple(tensor.detach() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *ctx.finish(gradients)


def random_state(device: torch.device) -> list[Tensor]:
    """Return the state of the CPU's generator, and that of this device's."""
    return [module.get_rng_state() for module in _generators(device)]


def set_random_state(device: torch.device, states: list[Tensor]) -> None:
    for module, state in zip(_generators(device), states, strict=True):
        module.set_rng_state(state)


def _generators(device: torch.device) -> list[Any]:
    return [torch] if device.type == "cpu" else [torch, torch.get_device_module(device)]
