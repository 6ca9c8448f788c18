"""One model of a grid, and training it by itself."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from torch import Tensor, nn, tensor

from riskzoo_core import Data, RiskFunctional, registry
from riskzoo_training import Loop, Run, Settings, train

WINDOW = 5
"""How many of the latest objectives the stopping rule looks at."""


@dataclass(frozen=True, eq=False)
class Cell:
    """All that decides one trained model.

    Attributes:
        data: Cells that hold the same object share the work of preparing it.
        model: A spec, or a module of which a copy is trained.
        settings: With ``select``, the epoch that is best on the validation rows is kept; without
            it, the last.
        tolerance: Stop once the objective lies this close to the mean of its latest five values.
        splits: The splits whose per-example results are kept.
        origin: How the data and the risk were named, for the config of the run.
    """

    data: Data
    risk: RiskFunctional
    optimizer: str
    model: nn.Module | str
    settings: Settings
    tolerance: float | None = None
    splits: tuple[str, ...] = ("train", "test")
    origin: Mapping[str, Any] = field(default_factory=dict)

    def config(self) -> dict[str, Any]:
        """Return the options in the form that a run stores them."""
        select = self.settings.select
        return {
            "risk": registry.spec_of(self.risk),
            **self.origin,
            "optimizer": self.optimizer,
            "model": self.model if isinstance(self.model, str) else None,
            **vars(self.settings),
            "select": select and registry.spec_of(select),
            "tolerance": self.tolerance,
        }

    def fresh_model(self) -> nn.Module | str:
        """Return the spec, or a copy that leaves the user's module untouched."""
        return deepcopy(self.model)


@dataclass(frozen=True)
class Failure:
    """Why a cell has no model."""

    reason: str


def has_settled(latest: Tensor, tolerance: float) -> Tensor:
    """Apply the stopping rule to the latest objectives, which run along the first axis."""
    return (latest[-1] - latest.mean(0)).abs() < tolerance


def train_alone(cell: Cell) -> Run:
    """Train a cell with the ordinary loop or solver, which is shown no test row."""
    visible = ["train", "validation"] if cell.settings.select else ["train"]
    if cell.settings.epochs == 0:
        visible = list(cell.splits)
    data = replace(cell.data, splits={name: cell.data.splits[name] for name in visible})

    def stop_when_settled(loop: Loop) -> None:
        latest = loop.history[-WINDOW:]
        if cell.tolerance and len(latest) == WINDOW and has_settled(tensor(latest), cell.tolerance):
            loop.epochs = len(loop.history)

    options = asdict(replace(cell.settings, confidence=None))
    model = cell.fresh_model()
    run = train(data, cell.risk, cell.optimizer, model, callbacks=[stop_when_settled], **options)
    return finish(cell, run)


def finish(cell: Cell, run: Run) -> Run:
    """Score the splits that the cell asks for, and free the device for the next model."""
    known, predictor = run.outcomes, run.predictor
    run.outcomes = {
        name: known.get(name) or predictor.outcomes(cell.data.splits[name]) for name in cell.splits
    }
    run.config |= cell.config()
    run.records = []
    predictor.model.zero_grad()
    predictor.model.cpu()
    return run
