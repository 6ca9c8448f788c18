"""Running the paper's studies, and setting our numbers beside the printed ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from riskzoo_assessment import Record
from riskzoo_core import RiskzooError
from riskzoo_experiments.engine.grid import Progress, run_grid
from riskzoo_experiments.engine.store import Store
from riskzoo_experiments.engine.trial import Failure, Trial
from riskzoo_experiments.paper.claims import CLAIMS
from riskzoo_experiments.paper.published import printed_tables
from riskzoo_experiments.paper.results import ResultTable, StudyResults, is_miss
from riskzoo_experiments.paper.study import ModelKey, Study, studies
from riskzoo_experiments.paper.text import KEY, as_text
from riskzoo_gradients import choose_device

SYNTHETIC_TABLES = range(3, 15)


@dataclass(frozen=True)
class Reproduction:
    """The result of :func:`reproduce`. It prints as tables."""

    studied: list[StudyResults]
    sections: list[ResultTable]

    def records(self) -> list[Record]:
        """Return one record a cell: the printed value, its status and tolerance, and ours."""
        return [record for section in self.sections for record in section.records]

    def misses(self) -> list[Record]:
        """Return the reproducible cells that lie outside their tolerance."""
        return [record for record in self.records() if is_miss(record)]

    def claims(self) -> dict[str, bool]:
        """Tell for each tested claim of the paper whether it holds in our own results."""
        return {
            f"{found.study.title}: {claim.text}": claim.holds(found)
            for found in self.studied
            for claim in CLAIMS.get(found.study.name, [])
        }

    def failures(self) -> list[str]:
        """Describe each model that could not be trained."""
        return [
            f"{found.study.title}, {key.row}, seed {key.seed}: {result.reason}"
            for found in self.studied
            for key, result in found.results.items()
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

        # The first line is the page's headline, which the key to the marks should not be.
        lines = sorted([*self._conclusions(), *self.failures()], key=KEY.__eq__)
        write_page(self.studied, self.sections, lines, Path(path))

    def __repr__(self) -> str:
        return "\n".join([*map(as_text, self.sections), *self._conclusions()])

    def _conclusions(self) -> list[str]:
        has_print = any(section.study.tables for section in self.sections)
        lines = [KEY, self.summary()] if has_print else []
        if claims := self.claims():
            lines.append(
                f"{sum(claims.values())} of {len(claims)} tested claims hold in our results."
            )
        return lines + [f"Does not hold: {text}." for text, holds in claims.items() if not holds]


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
    grids: dict[Study, dict[ModelKey, Trial]] = {}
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
    studied = [
        StudyResults(study, grid, {key: results[trial] for key, trial in grid.items()})
        for study, grid in grids.items()
    ]
    sections = []
    for found in studied:
        study = found.study
        for number in sorted(set(study.tables) & set(tables)):
            title = f"Table {number}. {study.title}"
            sections.append(ResultTable(title, study, list(found.table(number))))
        if not study.tables:
            sections.append(ResultTable(study.title, study, list(found.untabled())))
    return Reproduction(studied, sections)
