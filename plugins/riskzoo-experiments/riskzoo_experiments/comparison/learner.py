"""One kind of model in a comparison: its rows, and the fits that validate a candidate."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskzoo_core import Data, Split, is_matrix, model_factory, parse_spec, registry, traits_of
from riskzoo_experiments.comparison.candidates import Candidate
from riskzoo_experiments.comparison.goal import Goal
from riskzoo_experiments.comparison.loading import train_and_validation
from riskzoo_experiments.comparison.scorer import Scorer
from riskzoo_experiments.engine.trial import Trial
from riskzoo_functionals import intersect
from riskzoo_gradients import choose_device
from riskzoo_training import (
    BackboneEncoder,
    Fold,
    Run,
    Settings,
    find_copies,
    make_folds,
    takes_weights,
    with_validation,
)

_HELD_OUT = 0.2
_AMPLE_ROWS_A_FEATURE = 30
_CELLS_OF_A_SMALL_TABLE = 200_000


@dataclass(frozen=True)
class Hyperparameters:
    """The settings that are tuned: the penalty and the learning rate."""

    l2: float = 0.0
    lr: float | None = None


@dataclass(frozen=True, eq=False)
class Learner:
    """A model with the data in the encoding that it asks for.

    On a table, fits on folds validate a candidate, and the final model is fitted on all the
    training rows. On images, or where the data has validation rows, the validated model is final.

    Attributes:
        validation: The share of the rows to hold out, in place of cross-validation.
        origin: How the data and the goal were named, for the config of a run.
        most_folds: Validate on only so many folds.
    """

    model: nn.Module | str
    data: Data
    goal: Goal
    settings: Settings
    seeds: int
    validation: float | None
    origin: Mapping[str, Any]
    most_folds: int | None = None

    @property
    def name(self) -> str:
        return model_name(self.model)

    @property
    def is_linear(self) -> bool:
        kind = model_class(self.model)
        return kind is nn.Linear or bool(vars(kind).get("is_linear"))

    @property
    def traits(self) -> frozenset[str]:
        return traits_of(model_class(self.model))

    @property
    def has_backbone(self) -> bool:
        return isinstance(self.data.encoder, BackboneEncoder)

    @property
    def first_l2(self) -> float:
        """A backbone's features are many and alike, so they need more than a table's columns."""
        return 0.1 if self.has_backbone else 1e-3

    @property
    def largest_robust_l2(self) -> float:
        """Outliers call for a large penalty only where the risk lets them pull."""
        return 0.01 if self.has_backbone else 1e-3

    @property
    def refits(self) -> bool:
        """Whether the final model is fitted again, on all the training rows."""
        return is_matrix(self.data.splits["train"].inputs) and "validation" not in self.data.splits

    @property
    def is_cross_validated(self) -> bool:
        return self.refits and self.validation is None

    @cached_property
    def on_first_fold(self) -> Learner:
        """The same learner, validated on one fold under one seed."""
        return replace(self, most_folds=1, seeds=1)

    @property
    def feature_count(self) -> int:
        return self.data.splits["train"].inputs[torch.arange(1)].numel()

    @property
    def is_small(self) -> bool:
        return len(self.data.splits["train"]) * self.feature_count <= _CELLS_OF_A_SMALL_TABLE

    @property
    def has_few_rows(self) -> bool:
        """Whether there are so few rows for each feature that a penalty decides much."""
        targets = self.data.splits["train"].targets
        count = len(targets)
        if self.data.classes:
            count = min(count, 2 * (count - int(targets.bincount().max())))
        return count < _AMPLE_ROWS_A_FEATURE * self.feature_count

    @cached_property
    def held_rows(self) -> Split:
        """The rows on which candidates are scored, in the order of the fits, without inputs."""
        rows = self.data.splits.get("validation", self.data.splits["train"])
        rows = replace(rows, inputs=torch.empty(len(rows), 0), source=None)
        return rows.take(np.concatenate([fold.held for each in self._folds for fold in each]))

    @property
    def held_count(self) -> int:
        """How many of those are the first seed's."""
        return sum(len(fold.held) for fold in self._folds[0])

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer.of(self.goal, self.held_rows)

    def validation_trials(
        self, candidate: Candidate, hyperparameters: Hyperparameters
    ) -> list[Trial]:
        """Return the fits whose held-out outputs score a candidate."""
        if self.final_is_validated(candidate):
            return self.final_trials(candidate, hyperparameters)
        if candidate.trains_on_validation:
            count = len(self.data.splits["train"])
            return [
                replace(trial, rows=np.r_[:count, count + fold.train])
                for trial in self.final_trials(candidate, hyperparameters)
                for fold in self._validation_folds
            ]
        return [
            replace(self._trial(candidate, hyperparameters, repeat), rows=fold.train, splits=())
            for repeat, folds in enumerate(self._folds)
            for fold in folds
        ]

    def final_trials(self, candidate: Candidate, hyperparameters: Hyperparameters) -> list[Trial]:
        """Return the fit that is tested, once for each seed."""
        return [self._trial(candidate, hyperparameters, repeat) for repeat in range(self.seeds)]

    def final_is_validated(self, candidate: Candidate) -> bool:
        return self._validates_itself(candidate) or not (
            self.refits or candidate.trains_on_validation
        )

    def held_outputs(self, candidate: Candidate, runs: list[Run]) -> Tensor:
        """Return the outputs for ``held_rows``, from the runs of ``validation_trials``."""
        if self._validates_itself(candidate):
            return torch.cat([
                run.predictor.scaling.restore(run.predictor.model.held_out()[fold.held])  # type: ignore[operator]
                for run, folds in zip(runs, self._folds, strict=True)
                for fold in folds
            ])  # fmt: skip
        rows = self.data.splits.get("validation", self.data.splits["train"])
        by_seed = (
            [self._validation_folds] * self.seeds if candidate.trains_on_validation else self._folds
        )
        folds = [fold for each in by_seed for fold in each]
        parts = [self.outputs(r, rows.take(f.held)) for r, f in zip(runs, folds, strict=True)]
        if not candidate.trains_on_validation:
            return torch.cat(parts)
        order = np.argsort(np.concatenate([fold.held for fold in self._validation_folds]))
        return torch.cat([each[order] for each in torch.cat(parts).split(len(rows))])

    def outputs(self, run: Run, rows: Split) -> Tensor:
        """Predict on the device, and free it again."""
        run.predictor.model.to(choose_device(self.settings.device))
        outputs = run.predictor.outputs_for(rows)
        run.predictor.model.cpu()
        return outputs

    def trained_rows(self) -> Split:
        """Return the rows that the first final model was given."""
        rows = self.data.splits["train"]
        whole = self.refits or "validation" in self.data.splits
        return rows if whole else rows.take(self._folds[0][0].train)

    def _validates_itself(self, candidate: Candidate) -> bool:
        # A risk that takes no weights is trained on repeated rows, which have other folds.
        own_rows = self.data.splits["train"].weights is None or takes_weights(candidate.risk)
        return "cross_fits" in self.traits and self.is_cross_validated and own_rows

    @cached_property
    def _folds(self) -> list[list[Fold]]:
        """The folds of each seed. Rows of a ``validation`` split are counted within it."""
        rows, seeds = (
            self.data.splits["train"],
            range(self.settings.seed, self.settings.seed + self.seeds),
        )
        if "validation" in self.data.splits:
            return [
                [Fold(np.arange(len(rows)), np.arange(len(self.data.splits["validation"])))]
            ] * self.seeds
        if self.is_cross_validated:
            classes = rows.targets.cpu().numpy() if self.data.classes else None
            order = {"clusters": rows.clusters, "times": rows.times, "classes": classes}
            return [make_folds(len(rows), seed, **order)[: self.most_folds] for seed in seeds]
        numbered = Data({"train": replace(rows, inputs=torch.empty(len(rows), 0), ids=None)})
        cuts = [
            with_validation(numbered, self.validation or _HELD_OUT, seed).splits for seed in seeds
        ]
        return [[Fold(cut["train"].ids, cut["validation"].ids)] for cut in cuts]  # type: ignore[arg-type]

    @cached_property
    def _validation_folds(self) -> list[Fold]:
        """Folds within a ``validation`` split, over which its groups are spread evenly."""
        rows = self.data.splits["validation"]
        groups = intersect(rows.groups)[0]
        clusters = (
            find_copies(rows.inputs, rows.targets) if rows.clusters is None else rows.clusters
        )
        return make_folds(len(rows), self.settings.seed, clusters=clusters, classes=groups)

    @cached_property
    def _pooled_data(self) -> Data:
        return self.goal.for_training(train_and_validation(self.data))

    @cached_property
    def _seeds_data(self) -> list[Data]:
        data = self.goal.for_training(self.data)
        if self.refits or "validation" in data.splits:
            return [data] * self.seeds
        rows = data.splits["train"]
        cuts = [
            {"train": rows.take(f.train), "validation": rows.take(f.held)} for (f,) in self._folds
        ]
        return [replace(data, splits={**data.splits, **cut}) for cut in cuts]

    def _trial(self, candidate: Candidate, hyperparameters: Hyperparameters, repeat: int) -> Trial:
        settings = replace(self.settings, **vars(hyperparameters), seed=self.settings.seed + repeat)
        return Trial(
            self._pooled_data if candidate.trains_on_validation else self._seeds_data[repeat],
            candidate.risk,
            candidate.optimizer or registry.provided_by("riskzoo-optimizers", "auto"),
            self.model,
            replace(settings, select=self.goal.given),
            ("train",),
            {**self.origin, "risk": candidate.spec},
            shares_work="cross_fits" in self.traits,
        )


def model_name(model: nn.Module | str) -> str:
    spec = model if isinstance(model, str) else type(model).__name__
    return spec.removeprefix("riskzoo-models/")


def model_class(model: nn.Module | str) -> Any:
    """Return what builds a model, without building it."""
    return model_factory(parse_spec(model)[0]) if isinstance(model, str) else type(model)
