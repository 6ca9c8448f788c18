"""The training loop of the stochastic optimizers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import deepcopy
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from riskzoo_core import Data, DivergedError, OptimizerPlan, Problem, RiskOptimizer
from riskzoo_gradients import backward, fetch, home, launch, planner_of, send
from riskzoo_training.settings import Settings, default_epochs, default_lr, share_of_mean
from riskzoo_training.torch_optimizers import build_torch_optimizer


class Callback(Protocol):
    """Called after each epoch, in every process."""

    def __call__(self, loop: Loop, /) -> None: ...


class _Objective:
    """The optimizer's objective on the current batch, in the form of a risk."""

    def __init__(self, optimizer: RiskOptimizer, unit: float) -> None:
        self.optimizer, self.unit = optimizer, unit
        self.indices: Tensor | None = None
        self.share_of_mean = 0.0

    def __call__(self, losses: Tensor) -> Tensor:
        value = self.optimizer.objective(losses, self.indices)
        if self.share_of_mean:
            value = torch.lerp(value, losses.mean().to(value.dtype), self.share_of_mean)
        # Adam's epsilon and the penalty are meant for a standardised target.
        return value if self.unit == 1 else value / self.unit


class Loop:
    """Runs epochs, and holds all that is needed to go on from the end of one.

    Attributes:
        l2: The penalty on every weight, or on those of each feature.
        history: The mean objective of each finished epoch, in the user's units.
        scores: The validation score of each finished epoch, where there is one; lower is better.
    """

    def __init__(
        self,
        problem: Problem,
        plan: OptimizerPlan,
        data: Data,
        settings: Settings,
        score: Callable[[], float] | None = None,
    ) -> None:
        self.problem, self.data, self.settings, self.score = problem, data, settings, score
        self.steps_an_epoch = math.ceil(len(problem) / problem.batch_size)
        self.epochs = problem.epochs or default_epochs(self.steps_an_epoch, problem.is_linear)
        self.lr = settings.lr or default_lr(problem.is_linear)
        self.torch_optimizer = build_torch_optimizer(
            settings.torch_optimizer, problem.model, self.lr
        )
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.torch_optimizer, lambda step: settings.lr_factor(self._progress(step))
        )
        self.optimizer: RiskOptimizer = plan.build(optimizer=self.torch_optimizer)
        # The mean of a batch that the optimizer drew is not the mean of the data.
        plain = problem.is_linear or hasattr(self.optimizer, "draw")
        steps = self.epochs * self.steps_an_epoch
        self.anneal = settings.anneal_for(problem.risk, network_steps=0 if plain else steps)
        self.order = torch.Generator().manual_seed(problem.seed)
        self.l2: Tensor | float = problem.l2
        self.history: list[float] = []
        self.scores: list[float] = []
        self._best: dict[str, Tensor] | None = None
        self._objective = _Objective(self.optimizer, problem.unit)
        self._device = problem.targets.device
        self._model = problem.model
        if launch.world_size() > 1:
            self._model = nn.parallel.DistributedDataParallel(problem.model)

    def run(self, callbacks: Sequence[Callback] = ()) -> None:
        """Train to the last epoch, then keep the one that validated best."""
        while len(self.history) < self.epochs:
            self._model.train()
            values = torch.stack([self._step(batch) for batch in self._batches()])
            # The only place in an epoch where the host waits for the device.
            self.history.append(values.mean().item() * self.problem.unit)
            if not math.isfinite(self.history[-1]):
                raise DivergedError(
                    f"Training diverged in epoch {len(self.history)}: the objective is "
                    f"{self.history[-1]}. Try a learning rate below {self.lr:g}."
                )
            if self.score is not None:
                self.scores.append(self.score())
                if self.scores[-1] < min(self.scores[:-1], default=math.inf):
                    self._best = deepcopy(self.problem.model.state_dict())
            if self.settings.tolerance and self.settings.has_settled(torch.tensor(self.history)):
                self.epochs = len(self.history)
            for callback in callbacks:
                callback(self)
        if self._best is not None:
            self.problem.model.load_state_dict(self._best)

    def diagnostics(self) -> dict[str, Any]:
        report = {"epochs": self.epochs, "lr": self.lr, "anneal": self.anneal}
        report |= {
            "batch_size": self.problem.batch_size,
            "steps": self.epochs * self.steps_an_epoch,
        }
        kept = {"best_epoch": self.scores.index(min(self.scores)) + 1} if self.scores else {}
        return report | kept | {"history": self.history}

    def _progress(self, step: int) -> float:
        return step / (self.epochs * self.steps_an_epoch)

    def _batches(self) -> Any:
        if draw := getattr(self.optimizer, "draw", None):
            return (draw(self.problem.batch_size) for _ in range(self.steps_an_epoch))
        order = send(
            torch.randperm(len(self.problem), generator=self.order), home(self.problem.inputs)
        )
        # Equal batches: the tail of a short last one would be a different objective.
        return order.tensor_split(self.steps_an_epoch)

    def _step(self, batch: Tensor) -> Tensor:
        problem, objective = self.problem, self._objective
        objective.indices = send(batch, self._device)
        progress = self._progress(self.schedule.last_epoch)
        objective.share_of_mean = share_of_mean(progress, self.anneal)
        inputs = fetch(problem.inputs, launch.own_share(batch), self._device, self.data.transform)
        if self.data.augment is not None:
            inputs = self.data.augment(inputs)
        targets = problem.targets.index_select(0, launch.own_share(objective.indices))

        self.optimizer.zero_grad()
        half = self.settings.precision == "bfloat16"
        with torch.autocast(self._device.type, torch.bfloat16) if half else nullcontext():
            size = self.settings.micro_batch_size
            value = backward(objective, self._model, problem.criterion, inputs, targets, size)
        if problem.l2:
            for weight in problem.model.parameters():
                if weight.ndim > 1 and weight.grad is not None:
                    weight.grad.add_(weight.detach() * self.l2)
        if self.settings.clip:
            nn.utils.clip_grad_norm_(problem.model.parameters(), self.settings.clip)
        self.torch_optimizer.step()
        self.schedule.step()
        return value

    def state_dict(self) -> dict[str, Any]:
        """Collect the state. Every process must call it, as each has its own random state."""
        return {
            "model": self.problem.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "torch_optimizer": self.torch_optimizer.state_dict(),
            "schedule": self.schedule.state_dict(),
            "order": self.order.get_state(),
            "random": launch.from_everyone([part.get_rng_state() for part in self._generators()]),
            "planner": launch.from_everyone(planner_of(self._model).state_dict()),
            "history": self.history,
            "scores": self.scores,
            "best": self._best,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.problem.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.torch_optimizer.load_state_dict(state["torch_optimizer"])
        self.schedule.load_state_dict(state["schedule"])
        self.order.set_state(state["order"])
        for part, saved in zip(self._generators(), state["random"][launch.rank()], strict=True):
            part.set_rng_state(saved)
        planner_of(self._model).load_state_dict(state["planner"][launch.rank()])
        self.history, self.scores, self._best = state["history"], state["scores"], state["best"]

    def _generators(self) -> list[Any]:
        on_cpu = self._device.type == "cpu"
        return [torch] if on_cpu else [torch, torch.get_device_module(self._device)]
