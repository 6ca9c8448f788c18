"""One model of a grid."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from riskzoo_core import Data, RiskFunctional, traits_of
from riskzoo_training import Predictor, Run, Settings, fit


@dataclass(frozen=True, eq=False)
class Trial:
    """All that decides one trained model: the arguments of ``fit``.

    Attributes:
        model: A spec, or a module of which a copy is trained.
        splits: The splits whose per-example results are kept.
        origin: How the data and the risk were named, for the config of the run.
        rows: The training rows to fit on, if not all. Folds then need no copies of the data.
        shares_work: Whether it gains from the trials before it in the same process.
        start: A neighbour's linear model, from which a solver reaches the same one sooner.
    """

    data: Data
    risk: RiskFunctional
    optimizer: str
    model: nn.Module | str
    settings: Settings
    splits: tuple[str, ...] = ("train", "test")
    origin: Mapping[str, Any] = field(default_factory=dict)
    rows: NDArray[np.int64] | None = None
    shares_work: bool = False
    start: Predictor | None = None

    def config(self) -> dict[str, Any]:
        """Return the options in the form that a run stores them."""
        return {**self.settings.config(self.risk, self.optimizer, self.model), **self.origin}

    def fit(self, **changes: Any) -> Run:
        """Train the model, with any changes to the settings."""
        settings, data = replace(self.settings, **changes), self.data
        if self.rows is not None:
            data = replace(data, splits={"train": data.splits["train"].take(self.rows)})
        # A risk that is not convex spends most of its steps on digits that no fold can show.
        rough = self.rows is not None and "convex" not in traits_of(self.risk)
        model = deepcopy(self.model)
        return fit(data, self.risk, self.optimizer, model, settings, start=self.start, rough=rough)

    def finish(self, run: Run) -> Run:
        """Score the splits that are asked for, and free the device for the next model."""
        known, predictor = run.outcomes, run.predictor
        run.outcomes = {
            name: known.get(name) or predictor.outcomes(self.data.splits[name])
            for name in self.splits
        }
        run.config |= self.config()
        predictor.model.zero_grad()
        predictor.model.cpu()
        return run


@dataclass(frozen=True)
class Failure:
    """Why a trial has no model."""

    reason: str
