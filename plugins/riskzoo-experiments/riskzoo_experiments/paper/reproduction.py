"""Running the paper's studies, and setting our numbers beside the printed ones."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from riskzoo_assessment import Outcomes, Record, goal_score
from riskzoo_core import RiskzooError
from riskzoo_experiments.engine.grid import Progress, run_grid
from riskzoo_experiments.engine.store import Store
from riskzoo_experiments.engine.trial import Failure, Trial
from riskzoo_experiments.paper.published import Printed, printed_tables
from riskzoo_experiments.paper.study import Place, Study, studies
from riskzoo_gradients import choose_device
from riskzoo_training import Run

SYNTHETIC_TABLES = range(3, 15)
_GROUPS = ("majority", "minority")


@dataclass(frozen=True)
class Findings:
    """The models of one study."""

    study: Study
    trials: dict[Place, Trial]
    results: dict[Place, Run | Failure]

    def runs(self, noise: float | None, row: str) -> list[Run]:
        """Return a row's model for each seed, or none if any seed failed."""
        found = [run for place, run in self.results.items() if place[:2] == (noise, row)]
        runs = [run for run in found if isinstance(run, Run)]
        return runs if len(runs) == len(found) else []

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


class Section(NamedTuple):
    """A table, or a comparison of optimizers."""

    title: str
    study: Study
    records: list[Record]


@dataclass(frozen=True)
class Reproduction:
    """The result of :func:`reproduce`. It prints as tables."""

    findings: list[Findings]
    sections: list[Section]

    def records(self) -> list[Record]:
        """Return one record a cell: the printed value, its status and tolerance, and ours."""
        return [record for section in self.sections for record in section.records]

    def misses(self) -> list[Record]:
        """Return the reproducible cells that lie outside their tolerance."""
        return [record for record in self.records() if is_miss(record)]

    def failures(self) -> list[str]:
        """Describe each model that could not be trained."""
        return [
            f"{found.study.title}, {place.row}, seed {place.seed}: {result.reason}"
            for found in self.findings
            for place, result in found.results.items()
            if isinstance(result, Failure)
        ]

    def summary(self) -> str:
        """Say how many of the cells that can be tested agree with the print."""
        tested = sum(record["tolerance"] is not None for record in self.records())
        if not tested:
            return "No tolerance applies here. Printed values compare only with a full-size run."
        return f"{tested - len(self.misses())} of {tested} reproducible cells are within tolerance."

    def write_report(self, path: str | Path) -> None:
        """Write the tables and the figures as one HTML page."""
        from riskzoo_experiments.paper.page import write_page

        write_page(self, Path(path))

    def __repr__(self) -> str:
        from riskzoo_experiments.paper.text import as_text

        return as_text(self)


def is_miss(record: Record) -> bool:
    """Whether a cell should agree with the print and does not."""
    if record["tolerance"] is None:
        return False
    value = record["value"]
    return value is None or bool(abs(value - record["published"]) > record["tolerance"])


def reproduce(
    tables: Sequence[int] = SYNTHETIC_TABLES,
    *,
    optimizers: bool = False,
    seed: int = 0,
    data: str | None = None,
    model: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    micro_batch_size: int | None = None,
    device: str = "auto",
    jobs: int | None = None,
    cells: str | Path | None = None,
    progress: Progress | None = None,
) -> Reproduction:
    """Redo tables of RiskyZoo (Wong et al., 2022).

    Args:
        optimizers: Also compare the CVaR optimizers, as its Figure 18 does.
        seed: The first of the seeds over which each cell is averaged.
        data, model, epochs, batch_size, micro_batch_size: Replace those of the image tables, 1, 15
            and 16, to name the files or to run at a reduced size.
        jobs: As in :func:`~riskzoo_experiments.compare`.
        cells: A folder that keeps each finished model, so that a repeated call resumes.

    >>> reproduce([13]).summary()
    '28 of 28 reproducible cells are within tolerance.'
    """
    for number in set(tables) - set(printed_tables()):
        raise RiskzooError(f"The paper's results are in tables 1 and 3 to 16, not {number}.")
    sizes = {"epochs": epochs, "batch_size": batch_size, "micro_batch_size": micro_batch_size}
    changes = [value for value in (data, model, *sizes.values()) if value is not None]
    if changes and (optimizers or set(tables) & set(SYNTHETIC_TABLES)):
        raise RiskzooError(
            "Only the image tables can take other data, models or sizes. Add --table 1, 15 or 16."
        )
    if 1 in tables and data is None:
        raise RiskzooError("Table 1 needs ImageNet's validation images: --data imagenet:root=DIR")
    choose_device(device)
    grids: dict[Study, dict[Place, Trial]] = {}
    for study in studies():
        if set(study.tables) & set(tables) or (optimizers and not study.tables):
            # A small linear model's step takes less time than starting it on an accelerator.
            where = "cpu" if device == "auto" and study.figures else device
            changed = study.changed(data, model, device=where, **sizes)
            grids[changed] = dict(changed.trials(seed))

    everything = [trial for grid in grids.values() for trial in grid.values()]
    results = run_grid(everything, Store(Path(cells)) if cells else None, jobs, progress)
    failures = [result for result in results.values() if isinstance(result, Failure)]
    if failures and len(failures) == len(results):
        raise RiskzooError(failures[0].reason)
    findings = [
        Findings(study, grid, {place: results[trial] for place, trial in grid.items()})
        for study, grid in grids.items()
    ]
    sections = []
    for found in findings:
        study = found.study
        for number in sorted(set(study.tables) & set(tables)):
            title = f"Table {number}. {study.title}"
            sections.append(Section(title, study, list(found.table(number))))
        if not study.tables:
            sections.append(Section(study.title, study, list(found.untabled())))
    return Reproduction(findings, sections)
