"""The training loop of the stochastic optimizers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from riskzoo_assessment import goal_score
from riskzoo_core import DivergedError, RiskOptimizer, Split, has_plain_step, traits_of
from riskzoo_gradients import fetch, home, launch, planner_of, progress_bar, send
from riskzoo_training.preparation import Prepared
from riskzoo_training.risk_state import (
    fit_risk_parameters,
    load_risk_state,
    risk_state,
    trainable_parameters,
)
from riskzoo_training.settings import default_epochs, default_lr, share_of_mean
from riskzoo_training.steps import OwnStep, PlainStep, random_state, set_random_state
from riskzoo_training.torch_optimizers import build_torch_optimizer
from riskzoo_training.weights import draw_by_weight, rows_that_count

_BATCHES_A_RISK_FIT = 10
_FEWEST_EPOCHS_TO_WAIT = 3
_SHARE_OF_EPOCHS_TO_WAIT = 0.05


class Callback(Protocol):
    """Called after each epoch, in every process."""

    def __call__(self, loop: Loop, /) -> None: ...


class Loop:
    """Runs epochs, and holds all that is needed to go on from the end of one.

    Attributes:
        history: The mean objective of each finished epoch, in the user's units.
        scores: The validation score of each finished epoch, where there is one.
    """

    def __init__(self, prepared: Prepared) -> None:
        problem, settings = prepared.problem, prepared.settings
        self.problem, self.data, self.settings = problem, prepared.data, settings
        self.steps_an_epoch = math.ceil(len(problem) / problem.batch_size)
        self.epochs = problem.epochs or default_epochs(self.steps_an_epoch, problem.is_linear)
        self.lr = settings.lr or default_lr(problem.is_linear)
        self._learns_risk = bool(trainable_parameters(problem.risk)) and not settings.format_1
        self._seen: list[tuple[Tensor, Tensor]] = []
        self.torch_optimizer = build_torch_optimizer(
            settings.torch_optimizer, problem.model, self.lr
        )
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.torch_optimizer, lambda step: settings.lr_factor(self._progress(step))
        )
        self.optimizer: RiskOptimizer = prepared.plan.build(optimizer=self.torch_optimizer)
        kind = PlainStep if has_plain_step(type(self.optimizer)) else OwnStep
        self.step = kind(prepared, self.optimizer, self.torch_optimizer)
        # The mean of a batch that the optimizer drew is not the mean of the data.
        plain = problem.is_linear or hasattr(self.optimizer, "draw")
        steps = self.epochs * self.steps_an_epoch
        self.anneal = settings.anneal_for(problem.risk, network_steps=0 if plain else steps)
        self.order = torch.Generator().manual_seed(problem.seed)
        self.history: list[float] = []
        self.scores: list[float] = []
        self._prepared, self._device = prepared, problem.targets.device
        self._frozen = _frozen_modules(problem.model)
        self._best: dict[str, Any] | None = None

    def run(self, callbacks: Sequence[Callback] = ()) -> None:
        """Train to the last epoch, then keep the one that validated best."""
        with progress_bar("Training") as advance:
            while len(self.history) < self.epochs:
                self._train_an_epoch(advance)
                self._stop_if_settled()
                if "validation" in self.data.splits:
                    self._validate(rows_that_count(self.data.splits["validation"]))
                for callback in callbacks:
                    callback(self)
        self._return_to_best()

    def diagnostics(self) -> dict[str, Any]:
        report = {"batch_size": self.problem.batch_size, "epochs": self.epochs, "lr": self.lr}
        report |= {"anneal": self.anneal, "steps": self.epochs * self.steps_an_epoch}
        kept = {"best_epoch": self._best["epoch"]} if self._best else {}
        return report | kept | {"history": self.history}

    def _train_an_epoch(self, advance: Callable[[int, int], None]) -> None:
        self.step.model.train()
        for module in self._frozen:
            module.training = False
        values = []
        for batch in self._batches():
            values.append(self._step(batch))
            advance(self.schedule.last_epoch, self.epochs * self.steps_an_epoch)
        # The only place in an epoch where the host waits for the device.
        self.history.append(torch.stack(values).mean().item() * self.problem.unit)
        if not math.isfinite(self.history[-1]):
            raise DivergedError(
                f"Training diverged in epoch {len(self.history)}: the objective is "
                f"{self.history[-1]}. Try a learning rate below {self.lr:g}."
            )

    def _stop_if_settled(self) -> None:
        if self.settings.tolerance and self.settings.has_settled(self.history):
            self.epochs = len(self.history)

    def _validate(self, rows: Split) -> None:
        """Remember the best epoch. One of annealing gives way to any that was spent on the risk."""
        held_out = self._prepared.predictor.outcomes(rows)
        score = goal_score(self.settings.select or self._prepared.trained_risk(), held_out)
        mean = float(
            np.average(held_out.losses.clip(max=self.step.largest_loss), weights=held_out.weights)
        )
        self.scores.append(score)
        epoch, best = len(self.history), self._best
        annealing = epoch < self.epochs and (epoch - 1) / self.epochs < self.anneal - 1e-9
        rank = [1, mean] if annealing and not self.settings.format_1 else [0, score]
        if best is None or rank < best["rank"]:
            self._best = deepcopy(self._weights()) | {"rank": rank, "epoch": epoch}
        elif rank[0] and self.settings.anneal is None:
            patience = max(_FEWEST_EPOCHS_TO_WAIT, _SHARE_OF_EPOCHS_TO_WAIT * self.epochs)
            # The mean has begun to overfit, so the risk takes over from the best model so far.
            if epoch - best["epoch"] >= patience and not self.problem.is_linear:
                self.anneal = epoch / self.epochs
                self._return_to_best()

    def _return_to_best(self) -> None:
        if self._best is not None:
            self._load_weights(self._best)

    def _weights(self) -> dict[str, Any]:
        return {"model": self.problem.model.state_dict(), "risk": risk_state(self.problem.risk)}

    def _load_weights(self, state: dict[str, Any]) -> None:
        self.problem.model.load_state_dict(state["model"])
        load_risk_state(self.problem.risk, state["risk"])

    def _progress(self, step: int) -> float:
        return step / (self.epochs * self.steps_an_epoch)

    def _batches(self) -> Any:
        if draw := getattr(self.optimizer, "draw", None):
            return (draw(self.problem.batch_size) for _ in range(self.steps_an_epoch))
        order = torch.randperm(len(self.problem), generator=self.order)
        if self.problem.weights is not None:
            order = draw_by_weight(order, self.problem.weights, self.order)
        # Equal batches: the tail of a short last one would be a different objective.
        return send(order, home(self.problem.inputs)).tensor_split(self.steps_an_epoch)

    def _step(self, batch: Tensor) -> Tensor:
        problem, indices = self.problem, send(batch, self._device)
        progress = self._progress(self.schedule.last_epoch)
        self.step.share_of_mean = share_of_mean(progress, self.anneal)
        inputs = fetch(problem.inputs, launch.own_share(batch), self._device, self.data.transform)
        if self.data.augment is not None:
            inputs = self.data.augment(inputs)
        value = self.step(inputs, self.step.targets(launch.own_share(indices)), indices)
        self.schedule.step()
        if self._learns_risk:
            self._fit_risk(indices)
        return value

    def _fit_risk(self, indices: Tensor) -> None:
        """Fit the risk's parameters to recent batches now and then, and to each whole epoch."""
        self._seen.append((self.step.losses, indices))
        if len(self._seen) == self.steps_an_epoch:
            batches, self._seen = self._seen, []
        elif len(self._seen) % _BATCHES_A_RISK_FIT == 1:
            batches = self._seen[-_BATCHES_A_RISK_FIT:]
        else:
            return
        losses, rows = (torch.cat(column) for column in zip(*batches, strict=True))
        risk, groups = self.problem.risk, self.problem.groups
        grouped = "needs_groups" in traits_of(risk)
        keywords = {"groups": groups[rows]} if groups is not None and grouped else {}
        fit_risk_parameters(risk, losses, **keywords)

    def state_dict(self) -> dict[str, Any]:
        """Collect the state. Every process must call it, as each has its own random state."""
        return {
            **self._weights(),
            "optimizer": self.optimizer.state_dict(),
            "torch_optimizer": self.torch_optimizer.state_dict(),
            "schedule": self.schedule.state_dict(),
            "anneal": self.anneal,
            "order": self.order.get_state(),
            "random": launch.from_everyone(random_state(self._device)),
            "planner": launch.from_everyone(planner_of(self.step.model).state_dict()),
            "history": self.history,
            "scores": self.scores,
            "best": self._best,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._load_weights(state)
        self.optimizer.load_state_dict(state["optimizer"])
        self.torch_optimizer.load_state_dict(state["torch_optimizer"])
        self.schedule.load_state_dict(state["schedule"])
        self.anneal = state.get("anneal", self.anneal)
        self.order.set_state(state["order"])
        set_random_state(self._device, state["random"][launch.rank()])
        planner_of(self.step.model).load_state_dict(state["planner"][launch.rank()])
        self.history, self.scores, self._best = state["history"], state["scores"], state["best"]
        # An epoch had more steps where the saved run repeated its rows by their weights.
        self.schedule.last_epoch = len(self.history) * self.steps_an_epoch
        self._stop_if_settled()


def _frozen_modules(model: nn.Module) -> list[nn.Module]:
    """List the modules that the user put in eval mode, and that must stay there.

    A whole model may be in eval mode merely because it was loaded or assessed. Then only its parts
    without trainable parameters count.
    """
    frozen: list[nn.Module] = []
    for module in model.modules():
        trainable = {parameter.requires_grad for parameter in module.parameters()}
        if model.training or trainable == {False}:
            frozen += [part for part in module.modules() if not part.training]
    return list(dict.fromkeys(frozen))
