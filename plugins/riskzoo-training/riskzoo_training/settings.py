"""The settings of a training run, and the defaults that depend on the problem."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from riskzoo_core import (
    Data,
    Loss,
    RiskFunctional,
    RiskzooError,
    is_matrix,
    registry,
    traits_of,
    unknown,
)
from riskzoo_functionals import is_mean

_BATCH = 256
_LARGEST_BATCH = 4096
_TAIL_ROWS_A_BATCH = 50
_STEPS = 2000
_FEWEST_EPOCHS = 10
_MOST_NETWORK_EPOCHS = 200
_ANNEAL = 0.3
_NETWORK_ANNEAL = 0.5
_FEWEST_STEPS_TO_ANNEAL = 200
_EPOCHS_TO_SETTLE = 5
_AMPLE_HELD_OUT_ROWS = 500
_FEWEST_ROWS_TO_SPARE = 100
_STEP_OPTIONS = ("lr", "schedule", "torch_optimizer", "clip", "precision", "anneal", "tolerance")


@dataclass(frozen=True)
class Settings:
    """How to train. None picks a default from the problem.

    Attributes:
        loss: A spec, or a function of outputs and targets that gives a loss for each row.
        epochs: 0 only assesses the model, as for a pretrained one.
        batch_size: The most rows a step, over all processes.
        micro_batch_size: The most rows whose activations are held at once.
        lr: The first learning rate.
        schedule: ``cosine`` takes the rate to zero at the last step; ``constant`` keeps it.
        l2: Adds ``(l2 / 2) * |w|^2`` on standardised features and target, sparing intercepts.
            By default cross-validation chooses it for a linear model on few rows, and else it is 0.
        l2_in_given_units: For a linear model, penalise the weights of the features as given.
        torch_optimizer: A spec for a class in ``torch.optim``, such as ``sgd:momentum=0.9``.
        clip: The largest gradient norm.
        precision: ``bfloat16`` runs the forward passes of training under autocast.
        anneal: The share of the steps over which the objective moves from the mean to the risk.
            By default 0.3 for a risk that plays down hard examples. Under other risks it is 0.5
            for a network that takes 200 steps or more on shuffled batches, and else 0.
        select: Where the data has a validation split, the epoch that does best there on this
            metric is kept. By default it is the training risk.
        holdout: The share of its training rows that a network sets aside to choose its epoch, where
            the data has no validation split. By default 10% to 20%, from 100 rows.
        tolerance: Stop once the objective lies this close to its mean over the last five epochs.
        standardize: Whether to standardise a matrix of features and a numeric target.
        confidence: The level of the intervals in the records; None leaves them out.
    """

    loss: Loss | str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    micro_batch_size: int | None = None
    lr: float | None = None
    schedule: str = "cosine"
    l2: float | None = None
    torch_optimizer: str = "adam"
    clip: float | None = None
    precision: str = "float32"
    anneal: float | None = None
    select: RiskFunctional | str | None = None
    standardize: bool = True
    confidence: float | None = 0.95
    seed: int = 0
    device: str = "auto"
    holdout: float | None = None
    tolerance: float | None = None
    l2_in_given_units: bool = False

    format_1: ClassVar[bool] = False
    """Whether to go on as the release that wrote a checkpoint of that format would have."""

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Settings:
        """Build settings from a user's keywords."""
        known = [field.name for field in fields(cls)]
        for name in options.keys() - set(known):
            raise unknown("training option", name, known)
        return cls(**options)

    def __post_init__(self) -> None:
        for name in ("batch_size", "micro_batch_size", "lr", "clip", "tolerance"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise RiskzooError(f"{name} must be above 0, not {value}.")
        for name, most in (("epochs", 10**9), ("l2", 1e30), ("anneal", 1), ("seed", 2**32 - 1)):
            value = getattr(self, name)
            if value is not None and not 0 <= value <= most:
                raise RiskzooError(f"{name} must be from 0 to {most:,}, not {value}.")
        if self.confidence is not None and not 0 < self.confidence < 1:
            raise RiskzooError(f"confidence must be in (0, 1), not {self.confidence}.")
        if self.precision not in ("float32", "bfloat16"):
            raise RiskzooError(f"precision must be float32 or bfloat16, not {self.precision!r}.")
        if self.schedule not in ("cosine", "constant"):
            raise RiskzooError(f"schedule must be cosine or constant, not {self.schedule!r}.")

    def config(self, risk: object, optimizer: str, model: object) -> dict[str, Any]:
        """Return the arguments of ``fit`` in the form that a run stores them."""
        spec = model if isinstance(model, str) else None
        named = {"risk": registry.spec_of(risk), "optimizer": optimizer, "model": spec}
        objects = {"loss": self.loss, "select": self.select}
        specs = {key: registry.spec_of(x) for key, x in objects.items() if x is not None}
        return named | vars(self) | specs

    def step_options(self) -> list[str]:
        """Name the options that were set, and that only an optimizer with steps can honour."""
        given = [name for name in _STEP_OPTIONS if getattr(self, name)]
        return [name for name in given if getattr(self, name) != getattr(Settings, name)]

    def holdout_for(self, rows: int) -> float:
        """Return ``holdout``, or its default for so many training rows."""
        if self.holdout is not None:
            return self.holdout
        share = min(max(_AMPLE_HELD_OUT_ROWS / rows, 0.1), 0.2)
        return share if rows >= _FEWEST_ROWS_TO_SPARE else 0

    def has_settled(self, history: ArrayLike) -> NDArray[np.bool_]:
        """Apply ``tolerance`` to objectives whose first axis is the epoch."""
        latest = np.asarray(history)[-_EPOCHS_TO_SETTLE:]
        close: NDArray[np.bool_] = abs(latest[-1] - latest.mean(0)) < (self.tolerance or 0)
        return close & (len(latest) == _EPOCHS_TO_SETTLE)

    def lr_factor(self, progress: float) -> float:
        """Return the share of the first learning rate that is left, for progress from 0 to 1."""
        return 1.0 if self.schedule == "constant" else (1 + math.cos(math.pi * progress)) / 2

    def anneal_for(self, risk: object, network_steps: int = 0) -> float:
        """Return ``anneal``, or its default for this risk and so many steps of a network."""
        if self.anneal is not None:
            return self.anneal
        if "risk_seeking" in traits_of(risk):
            return _ANNEAL
        # A network learns its features much faster from all the rows than from a tail.
        long_enough = network_steps >= _FEWEST_STEPS_TO_ANNEAL
        return _NETWORK_ANNEAL if long_enough and not is_mean(risk) else 0.0


def share_of_mean(progress: float, anneal: float) -> float:
    """Return the mean's weight in the objective. The first third of the annealing is all mean."""
    return min(max(1.5 * (1 - progress / anneal), 0.0), 1.0) if anneal else 0.0


def default_model(data: Data) -> str:
    """Return the spec of the usual model for such inputs."""
    rows = next(iter(data.splits.values()))
    name = "linear" if is_matrix(rows.inputs) else "convnet"
    return registry.provided_by("riskzoo-models", name if rows.base is None else "boosted")


def default_batch_size(risk: object, tabular: bool) -> int:
    """Take enough rows that the tail of a batch stands for the tail of the data."""
    wanted = math.ceil(_TAIL_ROWS_A_BATCH / (getattr(risk, "tail_fraction", None) or 1))
    return min(max(wanted, _BATCH), _LARGEST_BATCH) if tabular else _BATCH


def default_epochs(steps_an_epoch: int, linear: bool) -> int:
    """Aim at a number of steps, but keep a network from memorising a small table."""
    epochs = max(math.ceil(_STEPS / steps_an_epoch), _FEWEST_EPOCHS)
    return epochs if linear else min(epochs, _MOST_NETWORK_EPOCHS)


def default_lr(linear: bool) -> float:
    """Return a rate for Adam on standardised data."""
    return 0.05 if linear else 0.002
