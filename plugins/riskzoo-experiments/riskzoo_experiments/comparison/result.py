"""The result of a comparison: the choice, and how it fares on the test rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from riskzoo_assessment import ACCURACIES, Assessment, Record, assess, goal_score, record
from riskzoo_core import RiskFunctional, registry
from riskzoo_experiments.comparison.candidates import MEAN, TAIL
from riskzoo_experiments.comparison.selection import Standing, rank


@dataclass(frozen=True)
class Comparison:
    """The result of :func:`~riskzoo_experiments.compare`. It prints as a table and a verdict.

    Attributes:
        standings: The candidates that trained, best on validation first.
        baselines: Mean-loss training and, where there are groups, the group-balanced mean.
        failures: The reasons of the models that could not be trained, by candidate.
        size: The number of models in the grid.
    """

    goal: RiskFunctional | str
    standings: list[Standing]
    baselines: list[Standing]
    failures: dict[str, Sequence[str]]
    size: int

    @property
    def winner(self) -> Standing:
        """The choice of the validation rows. Its ``run`` is an ordinary run."""
        return self.standings[0]

    @property
    def goal_name(self) -> str:
        return registry.spec_of(self.goal)

    @property
    def sign(self) -> int:
        """Turns a value of the goal into a score, where lower is better, and back."""
        return -1 if self.goal in ACCURACIES else 1

    @property
    def confidence(self) -> float:
        return self.winner.cells[0].settings.confidence or 0.95

    @cached_property
    def assessment(self) -> Assessment:
        """Every candidate on the test rows, with paired differences from mean-loss training."""
        return self._assess(self._metrics, MEAN)

    @cached_property
    def matrix(self) -> dict[str, dict[str, float]]:
        """The test value of every training risk, by candidate and then by risk."""
        risks = {s.candidate.spec: s.candidate.risk for s in self.standings}
        return {
            each.name: {name: goal_score(risk, each.tested()) for name, risk in risks.items()}
            for each in self.standings
        }

    @property
    def verdict(self) -> str:
        """The conclusion in plain words."""
        from riskzoo_experiments.comparison.verdict import verdict

        return " ".join(verdict(self))

    def records(self) -> list[Record]:
        """Return every candidate's results, the winner's first. ``model`` names the candidate.

        Validation values are means over the seeds. The others are those of the first seed.
        """
        return [*self._tested, *self._others()]

    def on_test(
        self, model: str, metric: str, versus: str | None = None, group: str | None = None
    ) -> Record:
        """Look up one test record, or one difference from a baseline."""
        return self._index[model, metric, versus, group]

    def write_report(self, path: str | Path) -> None:
        """Write the comparison as one self-contained HTML page."""
        from riskzoo_experiments.comparison.page import write_page

        write_page(self, Path(path))

    def __repr__(self) -> str:
        from riskzoo_experiments.comparison.text import as_text

        return as_text(self)

    @property
    def _metrics(self) -> list[Any]:
        classes = self.winner.run.predictor.classes
        metrics = [self.goal, MEAN, TAIL, *(["accuracy"] if classes else [])]
        return list({registry.spec_of(metric): metric for metric in metrics}.values())

    def _assess(self, metrics: Sequence[Any], baseline: str) -> Assessment:
        outcomes = {each.name: each.tested() for each in self.standings}
        return assess(outcomes, metrics, None, self.confidence, split="test", baseline=baseline)

    @cached_property
    def _tested(self) -> list[Record]:
        records = self.assessment.records()
        for baseline in self.baselines[1:]:
            records += [
                r for r in self._assess([self.goal], baseline.name).records() if "versus" in r
            ]
        return records

    @cached_property
    def _index(self) -> dict[tuple[str, str, str | None, str | None], Record]:
        return {(r["model"], r["metric"], r.get("versus"), r["group"]): r for r in self._tested}

    def _others(self) -> Iterator[Record]:
        """Give the rest of the matrix, and the splits on which intervals would mislead."""
        for each in self.standings:
            for name, value in self.matrix[each.name].items():
                if (each.name, name, None, None) not in self._index:
                    yield record(each.name, "test", None, name, value, n=len(each.tested().losses))
            metrics = {registry.spec_of(metric): metric for metric in self._metrics}
            metrics[each.candidate.spec] = each.candidate.risk
            for split, runs in [("validation", each.runs), ("train", each.runs[:1])]:
                for name, metric in metrics.items():
                    score = fmean(goal_score(metric, run.outcomes[split]) for run in runs)
                    value = -score if metric in ACCURACIES else score
                    n = len(runs[0].outcomes[split].losses)
                    yield record(each.name, split, None, name, value, n=n)


def conclude(
    standings: Sequence[Standing], goal: RiskFunctional | str, baselines: Sequence[str], size: int
) -> Comparison:
    """Make the choice, and only then complete the winner's run with its test results."""
    ranked = rank(standings, goal)
    winner, cell = ranked[0], ranked[0].cells[0]
    winner.tested()
    winner.run.assess(cell.data)
    return Comparison(
        goal,
        ranked,
        [each for each in standings if each.name in baselines and each.runs],
        {each.name: each.failures for each in standings if each.failures},
        size,
    )
