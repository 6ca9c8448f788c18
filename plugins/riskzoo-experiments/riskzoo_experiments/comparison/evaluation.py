"""The choice of a comparison, and how it fares on the test rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from riskzoo_assessment import Assessment, Outcomes, Record, as_measure, assess, record
from riskzoo_experiments.comparison.goal import BALANCED, MEAN, TAIL, Goal, built_in
from riskzoo_experiments.comparison.scored import ScoredModel


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The numbers of a comparison, without words.

    Attributes:
        goal: The goal, with its limit on the mean loss.
        models: The candidates that trained: the winner, then the best on held-out rows first.
        references: The best constant, and the user's existing model if there is one.
        mean: The mean-loss model, of any learner, that is best on the goal.
        unlimited: The best model that has not collapsed, had there been no limit on the mean loss.
        failures: The reasons of the fits that failed, by candidate.
    """

    goal: Goal
    models: list[ScoredModel]
    references: list[ScoredModel]
    mean: ScoredModel
    unlimited: ScoredModel
    failures: Mapping[str, Sequence[str]]

    @property
    def winner(self) -> ScoredModel:
        """The choice of the held-out rows. Its ``run`` is an ordinary run."""
        return self.models[0]

    @property
    def existing(self) -> ScoredModel | None:
        """The user's own model, from ``--base``."""
        return next((each for each in self.references if each.name == "base"), None)

    @property
    def confidence(self) -> float:
        return self.winner.learner.settings.confidence or 0.95

    @property
    def all_models(self) -> list[ScoredModel]:
        return [*self.models, *self.references]

    @property
    def baselines(self) -> list[ScoredModel]:
        """Each learner's mean-loss and group-balanced models, and then the references."""
        plain = [s for label in (MEAN, BALANCED) for s in self.models if s.label == label]
        return [*plain, *self.references]

    def allows(self, model: ScoredModel, ordinary: ScoredModel | None = None) -> bool:
        """Whether a model's mean loss is within the limit, from the winning ordinary model's."""
        level, limit = (ordinary or self.mean).mean_loss, self.goal.limit
        return limit is None or model.mean_loss <= level + limit * abs(level)

    def changed_nothing(self, model: ScoredModel) -> bool:
        """Whether a model that did not win is just the ordinary one, which its risk left alone."""
        return model is not self.winner and any(
            mean.learner is model.learner
            and mean.candidate is not model.candidate
            and mean.predictor.offsets == model.predictor.offsets
            and mean.held_outputs.equal(model.held_outputs)
            for mean in self.models
            if mean.candidate and mean.candidate.name == MEAN
        )

    @cached_property
    def assessment(self) -> Assessment:
        """All models on the test rows, with paired differences from the best mean-loss model."""
        apart = self.goal.name if self.goal.leaves_out_rows else None
        metrics = [metric for name, metric in self._metrics.items() if name != apart]
        return self._assess(
            {each.name: each.test_outcomes() for each in self.all_models},
            metrics,
            self.mean,
        )

    @cached_property
    def matrix(self) -> dict[str, dict[str, float]]:
        """The test value of every training risk, by candidate and then by risk."""
        risks = {s.candidate.spec: s.candidate.risk for s in self.models if s.candidate}
        return {
            each.name: {
                name: self._value(risk, each.test_outcomes()) for name, risk in risks.items()
            }
            for each in self.models
        }

    def records(self) -> list[Record]:
        """Return all models' results, the winner's first. ``model`` names the candidate.

        Validation values are those of all held-out rows together. The others are the first seed's.
        """
        return [*self._tested.values(), *self._others()]

    def on_test(
        self, model: str, metric: str, versus: str | None = None, group: str | None = None
    ) -> Record:
        """Look up one test record, or one difference from a baseline."""
        return self._tested[model, metric, versus, group]

    @cached_property
    def _metrics(self) -> dict[str, Any]:
        usual = {MEAN: built_in(MEAN), TAIL: built_in(TAIL)}
        usual |= {"accuracy": "accuracy"} if self.winner.predictor.classes else {}
        return {self.goal.name: self.goal.given} | usual

    def _assess(
        self, outcomes: dict[str, Outcomes], metrics: Sequence[Any], baseline: ScoredModel
    ) -> Assessment:
        return assess(
            outcomes, metrics, None, self.confidence, split="test", baseline=baseline.name
        )

    @cached_property
    def _tested(self) -> dict[tuple[str, str, str | None, str | None], Record]:
        counted = {each.name: self.goal.counted(each.test_outcomes()) for each in self.all_models}
        if not self.goal.needs_groups:
            counted = {name: replace(rows, groups={}) for name, rows in counted.items()}
        records = [
            row
            for baseline in self.baselines
            for row in self._assess(counted, [self.goal.given], baseline).records()
        ]
        found: dict[tuple[str, str, str | None, str | None], Record] = {}
        for row in [*records, *self.assessment.records()]:
            found.setdefault((row["model"], row["metric"], row.get("versus"), row["group"]), row)
        return found

    def _value(self, metric: Any, outcomes: Outcomes) -> float:
        measure = as_measure(metric)
        return measure.of(self.goal.counted(outcomes) if measure.needs_groups else outcomes)

    def _others(self) -> Iterator[Record]:
        """Give the rest of the matrix, and the splits on which intervals would mislead."""
        for each in self.all_models:
            count, (predicted, actual) = len(each.test_outcomes().losses), each.totals()
            if self.goal.name != "bias":
                bias = predicted / actual if actual else None
                yield record(each.name, "test", None, "bias", bias, n=count)
            for name, value in self.matrix.get(each.name, {}).items():
                if (each.name, name, None, None) not in self._tested:
                    yield record(each.name, "test", None, name, value, n=count)
            metrics, splits = dict(self._metrics), {"validation": each.held_out}
            if each.candidate:
                metrics.setdefault(each.candidate.spec, each.candidate.risk)
                splits["train"] = each.train_outcomes()
            for split, outcomes in splits.items():
                for name, metric in metrics.items():
                    value = self._value(metric, outcomes)
                    yield record(each.name, split, None, name, value, n=len(outcomes.losses))
