"""A trained candidate or a reference, with its results on held-out and test rows."""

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
from riskzoo_experiments.comparison.learner import Hyperparameters, Learner
from riskzoo_experiments.comparison.scorer import Scorer
from riskzoo_training import Predictor, Run, best_constant

_FAR = 10


@dataclass(frozen=True, eq=False)
class ScoredModel:
    """A way to predict, with its outputs for rows that it was not fitted on.

    Attributes:
        label: What it was trained on.
        held_outputs: For the learner's ``held_rows``.
        predictor: Turns outputs into outcomes.
        runs: The final model of each seed. The constant and the user's own model have none.
        test_outputs: The outputs of those two for the test rows.
        strength: How much of it is kept in a blend with the mean-loss model.
        dropped: Whether it lost on the first fold, and so has outputs for that one alone.
    """

    name: str
    label: str
    learner: Learner
    held_outputs: Tensor
    predictor: Predictor
    candidate: Candidate | None = None
    hyperparameters: Hyperparameters = field(default_factory=Hyperparameters)
    runs: Sequence[Run] = ()
    test_outputs: Tensor | None = None
    strength: float = 1.0
    dropped: bool = False

    @property
    def run(self) -> Run:
        """The model of the first seed, which is the one that is reported and saved."""
        return self.runs[0]

    @cached_property
    def held_out(self) -> Outcomes:
        return self.predictor.outcomes(self.learner.held_rows, self.held_outputs)

    @cached_property
    def score(self) -> float:
        """The goal on the held-out rows. Lower is better, whatever the metric."""
        return self.learner.scorer.score(self.held_out)

    @cached_property
    def mean_loss(self) -> float:
        """On the held-out rows."""
        return mean_loss(self.held_out)

    @property
    def has_tuned_threshold(self) -> bool:
        return bool(self.predictor.offsets) and self.learner.goal.threshold is None

    @property
    def collapsed(self) -> bool:
        """Whether, under any seed, it ignores its inputs or has given up on classes."""
        return any(run.training.get("collapsed") for run in self.runs)

    def is_clearly_better_than(self, other: ScoredModel) -> bool:
        """Whether the held-out rows favour it by more than noise."""
        return self.learner.scorer.is_clearly_better(self.held_out, other.held_out)

    def is_far_better_on_most_rows(self, other: ScoredModel) -> bool:
        """Whether it ignores outliers, and so has most losses far below the other's median."""
        if self.predictor.classes or not (self.candidate and self.candidate.is_robust):
            return False
        targets = self.learner.held_rows.targets.cpu().numpy()
        low, middle, high = np.quantile(targets, [0.1, 0.5, 0.9])
        if np.abs(targets - middle).max() < _FAR * (high - low):
            return False
        return bool(
            0 <= _FAR * np.quantile(self.held_out.losses, 0.75) < np.median(other.held_out.losses)
        )

    def test_outcomes(self, repeat: int = 0) -> Outcomes:
        """Return one seed's results on the test rows. Nothing that chooses may call this."""
        return self._tested[min(repeat, len(self._tested) - 1)][1]

    def train_outcomes(self) -> Outcomes:
        """Return the first seed's results on the rows that it was given."""
        rows, known = self.learner.trained_rows(), self.run.outcomes.get("train")
        if known is None or len(known.losses) != len(rows):
            return self.predictor.outcomes(rows, self.learner.outputs(self.run, rows))
        return replace(known, groups=rows.groups)

    def totals(self) -> tuple[float, float]:
        """Return the predicted and actual total of the test targets, or of the rarest class."""
        (outputs, rows), targets = self._tested[0], self.learner.data.splits["test"].targets.cpu()
        columns: Any = rows.predictions, rows.targets
        if self.predictor.classes:
            rarest = rarest_class(self.learner)
            columns = outputs.softmax(1)[:, rarest], targets == rarest
        weights = np.ones(len(targets)) if rows.weights is None else rows.weights
        predicted, actual = (float(weights @ np.asarray(each, float)) for each in columns)
        return predicted, actual

    @cached_property
    def _tested(self) -> list[tuple[Tensor, Outcomes]]:
        rows = self.learner.data.splits["test"]
        outputs = [self.learner.outputs(run, rows) for run in self.runs]
        outputs += [] if self.test_outputs is None else [self.test_outputs]
        return [(each, self.predictor.outcomes(rows, each)) for each in outputs]

    def varied(self, label: str, **changes: object) -> ScoredModel:
        """Return a variant under another label."""
        name = self.name.removesuffix(self.label) + label
        return replace(self, name=name, label=label, **changes)  # type: ignore[arg-type]


def mean_loss(outcomes: Outcomes) -> float:
    return float(np.nan_to_num(np.average(outcomes.losses, weights=outcomes.weights), nan=np.inf))


def score_and_loss(model: ScoredModel) -> tuple[float, float]:
    """Rank by the goal, and break ties by the mean loss."""
    return model.score, model.mean_loss


def rarest_class(learner: Learner) -> int:
    classes, counts = learner.data.splits["train"].targets.unique(return_counts=True)
    return int(classes[counts.argmin()])


def references(like: ScoredModel) -> list[ScoredModel]:
    """Return the constant that is best for the goal, and the user's existing model if any."""
    learner, predictor = like.learner, like.predictor
    train, held, test = learner.data.splits["train"], learner.held_rows, learner.data.splits["test"]
    train = replace(train, source=None)
    scorer = Scorer.of(learner.goal, train)
    row = best_constant(
        lambda outputs: scorer.score(predictor.outcomes(train, outputs)),
        train.targets.cpu(),
        like.held_outputs.shape[1],
        train.weights,
    )

    def existing(rows: Split) -> Tensor:
        return predictor.from_predictions(torch.as_tensor(rows.base), rows)

    outputs = {"constant": [row.expand(len(rows), -1) for rows in (held, test)]}
    outputs |= {} if train.base is None else {"base": [existing(held), existing(test)]}
    return [
        ScoredModel(name, "", learner, on_held, predictor, test_outputs=on_test)
        for name, (on_held, on_test) in outputs.items()
    ]
