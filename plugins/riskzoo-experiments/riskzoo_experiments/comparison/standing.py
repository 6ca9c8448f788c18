"""A candidate's results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskzoo_assessment import Outcomes
from riskzoo_core import Split
from riskzoo_experiments.comparison.candidates import Candidate
from riskzoo_experiments.comparison.family import Family, Tuning
from riskzoo_experiments.comparison.judge import Judge
from riskzoo_training import Predictor, Run, best_constant

_FAR = 10


@dataclass(frozen=True, eq=False)
class Standing:
    """A way to predict, with its outputs for rows that it was not fitted on.

    Attributes:
        label: What it was trained on.
        held_outputs: For the family's ``held_rows``.
        predictor: Turns outputs into outcomes.
        runs: The final model of each seed. The constant and the user's own model have none.
        test_outputs: The outputs of those two for the test rows.
        share: How much of it is kept in a blend with the mean-loss model.
        dropped: Whether it lost on the first fold, and so has outputs for that one alone.
    """

    name: str
    label: str
    family: Family
    held_outputs: Tensor
    predictor: Predictor
    candidate: Candidate | None = None
    tuning: Tuning = field(default_factory=Tuning)
    runs: Sequence[Run] = ()
    test_outputs: Tensor | None = None
    share: float = 1.0
    dropped: bool = False

    @property
    def run(self) -> Run:
        """The model of the first seed, which is the one that is reported and saved."""
        return self.runs[0]

    @cached_property
    def held(self) -> Outcomes:
        return self.predictor.outcomes(self.family.held_rows, self.held_outputs)

    @cached_property
    def score(self) -> float:
        """The goal on the held-out rows. Lower is better, whatever the metric."""
        return self.family.judge.score(self.held)

    @cached_property
    def mean_loss(self) -> float:
        """On the held-out rows."""
        return mean_loss(self.held)

    @property
    def has_tuned_threshold(self) -> bool:
        return bool(self.predictor.offsets) and self.family.goal.threshold is None

    @property
    def collapsed(self) -> bool:
        """Whether, under any seed, it ignores its inputs or has given up on classes."""
        return any(run.training.get("collapsed") for run in self.runs)

    def is_ahead_of(self, other: Standing) -> bool:
        """Whether the held-out rows favour it by more than noise."""
        return self.family.judge.is_ahead(self.held, other.held)

    def is_far_better_on_most_rows(self, other: Standing) -> bool:
        """Whether it ignores wild targets, and so has most losses far below the other's median."""
        if self.predictor.classes or not (self.candidate and self.candidate.is_robust):
            return False
        targets = self.family.held_rows.targets.cpu().numpy()
        low, middle, high = np.quantile(targets, [0.1, 0.5, 0.9])
        if np.abs(targets - middle).max() < _FAR * (high - low):
            return False
        return bool(0 <= _FAR * np.quantile(self.held.losses, 0.75) < np.median(other.held.losses))

    def tested(self, repeat: int = 0) -> Outcomes:
        """Return one seed's results on the test rows. Nothing that chooses may call this."""
        return self._tested[min(repeat, len(self._tested) - 1)][1]

    def trained(self) -> Outcomes:
        """Return the first seed's results on the rows that it was given."""
        rows, known = self.family.trained_rows(), self.run.outcomes.get("train")
        if known is None or len(known.losses) != len(rows):
            return self.predictor.outcomes(rows, self.family.outputs(self.run, rows))
        return replace(known, groups=rows.groups)

    def totals(self) -> tuple[float, float]:
        """Return the predicted and actual total of the test targets, or of the rarest class."""
        (outputs, rows), targets = self._tested[0], self.family.data.splits["test"].targets.cpu()
        columns: Any = rows.predictions, rows.targets
        if self.predictor.classes:
            rarest = rarest_class(self.family)
            columns = outputs.softmax(1)[:, rarest], targets == rarest
        weights = np.ones(len(targets)) if rows.weights is None else rows.weights
        predicted, actual = (float(weights @ np.asarray(each, float)) for each in columns)
        return predicted, actual

    @cached_property
    def _tested(self) -> list[tuple[Tensor, Outcomes]]:
        rows = self.family.data.splits["test"]
        outputs = [self.family.outputs(run, rows) for run in self.runs]
        outputs += [] if self.test_outputs is None else [self.test_outputs]
        return [(each, self.predictor.outcomes(rows, each)) for each in outputs]

    def varied(self, label: str, **changes: object) -> Standing:
        """Return a variant under another label."""
        name = self.name.removesuffix(self.label) + label
        return replace(self, name=name, label=label, **changes)  # type: ignore[arg-type]


def mean_loss(outcomes: Outcomes) -> float:
    return float(np.nan_to_num(np.average(outcomes.losses, weights=outcomes.weights), nan=np.inf))


def rarest_class(family: Family) -> int:
    classes, counts = family.data.splits["train"].targets.unique(return_counts=True)
    return int(classes[counts.argmin()])


def references(like: Standing) -> list[Standing]:
    """Return the constant that is best for the goal, and the user's existing model if any."""
    family, predictor = like.family, like.predictor
    train, held, test = family.data.splits["train"], family.held_rows, family.data.splits["test"]
    train = replace(train, source=None)
    judge = Judge.of(family.goal, train)
    row = best_constant(
        lambda outputs: judge.score(predictor.outcomes(train, outputs)),
        train.targets.cpu(),
        like.held_outputs.shape[1],
        train.weights,
    )

    def existing(rows: Split) -> Tensor:
        return predictor.from_predictions(torch.as_tensor(rows.base), rows)

    outputs = {"constant": [row.expand(len(rows), -1) for rows in (held, test)]}
    outputs |= {} if train.base is None else {"base": [existing(held), existing(test)]}
    return [
        Standing(name, "", family, on_held, predictor, test_outputs=on_test)
        for name, (on_held, on_test) in outputs.items()
    ]
