"""The choice of a comparison, and how it fares on the test rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from riskzoo_assessment import Assessment, Outcomes, Record, as_measure, assess, record
from riskzoo_experiments.comparison.goal import BALANCED, MEAN, TAIL, Goal, built_in
from riskzoo_experiments.comparison.standing import Standing


@dataclass(frozen=True, repr=False)
class Findings:
    """The numbers of a comparison, without words.

    Attributes:
        aim: The goal, with its limit on the mean loss.
        standings: The candidates that trained: the winner, then the best on held-out rows first.
        references: The best constant, and the user's existing model if there is one.
        mean: The mean-loss model, of any family, that is best on the goal.
        unlimited: The best model that has not collapsed, had there been no limit on the mean loss.
        failures: The reasons of the fits that failed, by candidate.
        size: The number of fits.
    """

    aim: Goal
    standings: list[Standing]
    references: list[Standing]
    mean: Standing
    unlimited: Standing
    failures: Mapping[str, Sequence[str]]
    size: int

    @property
    def winner(self) -> Standing:
        """The choice of the held-out rows. Its ``run`` is an ordinary run."""
        return self.standings[0]

    @property
    def goal(self) -> Any:
        """The risk or the metric, or its spec."""
        return self.aim.given

    @property
    def existing(self) -> Standing | None:
        """The user's own model, from ``--base``."""
        return next((each for each in self.references if each.name == "base"), None)

    @property
    def confidence(self) -> float:
        return self.winner.family.settings.confidence or 0.95

    @property
    def everyone(self) -> list[Standing]:
        return [*self.standings, *self.references]

    @property
    def baselines(self) -> list[Standing]:
        """Each family's mean-loss and group-balanced models, and then the references."""
        plain = [s for label in (MEAN, BALANCED) for s in self.standings if s.label == label]
        return [*plain, *self.references]

    @cached_property
    def assessment(self) -> Assessment:
        """Everyone on the test rows, with paired differences from the best mean-loss model."""
        apart = self.aim.name if self.aim.leaves_out_rows else None
        metrics = [metric for name, metric in self._metrics.items() if name != apart]
        return self._assess(
            {each.name: each.tested() for each in self.everyone}, metrics, self.mean
        )

    @cached_property
    def matrix(self) -> dict[str, dict[str, float]]:
        """The test value of every training risk, by candidate and then by risk."""
        risks = {s.candidate.spec: s.candidate.risk for s in self.standings if s.candidate}
        return {
            each.name: {name: self._value(risk, each.tested()) for name, risk in risks.items()}
            for each in self.standings
        }

    def records(self) -> list[Record]:
        """Return everyone's results, the winner's first. ``model`` names the candidate.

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
        return {self.aim.name: self.aim.given} | usual

    def _assess(
        self, outcomes: dict[str, Outcomes], metrics: Sequence[Any], baseline: Standing
    ) -> Assessment:
        return assess(
            outcomes, metrics, None, self.confidence, split="test", baseline=baseline.name
        )

    @cached_property
    def _tested(self) -> dict[tuple[str, str, str | None, str | None], Record]:
        deciding = {each.name: self.aim.deciding(each.tested()) for each in self.everyone}
        if not self.aim.needs_groups:
            deciding = {name: replace(rows, groups={}) for name, rows in deciding.items()}
        records = [
            row
            for baseline in self.baselines
            for row in self._assess(deciding, [self.aim.given], baseline).records()
        ]
        found: dict[tuple[str, str, str | None, str | None], Record] = {}
        for row in [*records, *self.assessment.records()]:
            found.setdefault((row["model"], row["metric"], row.get("versus"), row["group"]), row)
        return found

    def _value(self, metric: Any, outcomes: Outcomes) -> float:
        measure = as_measure(metric)
        return measure.of(self.aim.deciding(outcomes) if measure.needs_groups else outcomes)

    def _others(self) -> Iterator[Record]:
        """Give the rest of the matrix, and the splits on which intervals would mislead."""
        for each in self.everyone:
            count, (predicted, actual) = len(each.tested().losses), each.totals()
            if self.aim.name != "bias":
                bias = predicted / actual if actual else None
                yield record(each.name, "test", None, "bias", bias, n=count)
            for name, value in self.matrix.get(each.name, {}).items():
                if (each.name, name, None, None) not in self._tested:
                    yield record(each.name, "test", None, name, value, n=count)
            metrics, splits = dict(self._metrics), {"validation": each.held}
            if each.candidate:
                metrics.setdefault(each.candidate.spec, each.candidate.risk)
                splits["train"] = each.trained()
            for split, outcomes in splits.items():
                for name, metric in metrics.items():
                    value = self._value(metric, outcomes)
                    yield record(each.name, split, None, name, value, n=len(outcomes.losses))
