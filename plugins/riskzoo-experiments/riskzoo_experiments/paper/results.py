"""A study's models, and our numbers beside the printed ones."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from riskzoo_assessment import Outcomes, Record, goal_score
from riskzoo_experiments.engine.trial import Failure, Trial
from riskzoo_experiments.paper.published import Printed, printed_tables
from riskzoo_experiments.paper.study import ModelKey, Study
from riskzoo_training import Run

_GROUPS = ("majority", "minority")


@dataclass(frozen=True)
class StudyResults:
    """The models of one study."""

    study: Study
    trials: dict[ModelKey, Trial]
    results: dict[ModelKey, Run | Failure]

    def runs(self, noise: float | None, row: str) -> list[Run]:
        """Return a row's model for each seed, or none if any seed failed."""
        found = [run for key, run in self.results.items() if key[:2] == (noise, row)]
        runs = [run for run in found if isinstance(run, Run)]
        return runs if len(runs) == len(found) else []

    def steps(self, row: str) -> list[int]:
        """Return how many steps each of a row's models took, at every noise level."""
        return [
            run.training["steps"] for noise in self.study.datasets for run in self.runs(noise, row)
        ]

    def value(self, noise: float | None, row: str, split: str, metric: str) -> float | None:
        """Return the mean over the seeds. The paper's ``val`` is our ``test``."""
        split = "test" if split == "val" else split
        values = [self._measure(run.outcomes[split], metric) for run in self.runs(noise, row)]
        return fmean(values) if values and all(map(math.isfinite, values)) else None

    def _measure(self, outcomes: Outcomes, metric: str) -> float:
        if metric in _GROUPS:
            return float(outcomes.losses[outcomes.groups["group"] == metric].mean())
        if metric == "accuracy":
            return -goal_score(metric, outcomes)
        return goal_score(self.study.risks[metric], outcomes)

    def table(self, number: int) -> Iterator[Record]:
        """Give the printed cells with our values. A model of the user's own has no printed row."""
        printed = printed_tables()[number]
        for row in self.study.trained:
            own = [cell for cell in printed if cell.objective == row]
            for cell in own or [c for c in printed if c.objective == printed[0].objective]:
                yield self._record(
                    number, cell.noise, row, cell.split, cell.metric, cell if own else None
                )

    def untabled(self) -> Iterator[Record]:
        """Give the results of a study for which the paper prints no numbers."""
        has_classes = next(iter(self.trials.values())).data.classes
        metrics = [*(["accuracy"] if has_classes else []), *self.study.risks]
        for row in self.study.trained:
            for split in ("train", "test"):
                yield from (self._record(None, None, row, split, metric) for metric in metrics)

    def _record(
        self,
        table: int | None,
        noise: float | None,
        row: str,
        split: str,
        metric: str,
        cell: Printed | None = None,
    ) -> Record:
        # A pretrained network has no training risk, so its records carry the metric's parameters.
        risk = self.study.risks.get(self.study.trained[row].get("risk", metric), "")
        return {
            "table": table,
            "dataset": self.study.name if table else self.study.datasets[noise].partition(":")[0],
            "noise": noise,
            "split": split,
            "objective": row,
            "objective_params": risk.partition(":")[2].replace(",", ";") or None,
            "metric": metric,
            "published": cell and cell.value,
            "status": cell and cell.status,
            "tolerance": cell and cell.tolerance,
            "value": self.value(noise, row, split, metric),
        }


class ResultTable(NamedTuple):
    """A table, or a comparison of optimizers."""

    title: str
    study: Study
    records: list[Record]


def is_miss(record: Record) -> bool:
    """Whether a cell should agree with the print and does not."""
    if record["tolerance"] is None:
        return False
    value = record["value"]
    return value is None or bool(abs(value - record["published"]) > record["tolerance"])
