"""The reproduced tables and figures as one page."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from riskzoo_assessment import COLOURS, DisplayTable, Section, Summary
from riskzoo_assessment import write_page as write_sections
from riskzoo_core import Data
from riskzoo_experiments import plots
from riskzoo_experiments.paper.results import ResultTable, StudyResults
from riskzoo_experiments.paper.text import caption, pivot
from riskzoo_training import Run


def write_page(
    studied: list[StudyResults], tables: list[ResultTable], conclusions: list[str], path: Path
) -> None:
    """Write each study's figures, with its tables folded below them."""
    sections = []
    for found in studied:
        sections.append(Section(found.study.title, figures=list(_figures(found))))
        for section in tables:
            if section.study is found.study:
                headers, rows = pivot(section.records)
                header = [" ".join(words) for words in zip(*headers, strict=True)]
                title = section.title if found.study.tables else "The numbers"
                table = DisplayTable(header, rows)
                sections.append(Section(title, caption(section), [table], folded=True))
    write_sections(
        path,
        "RiskyZoo, reproduced",
        Summary(conclusions),
        sections,
        "The experiments of Wong et al. (2022). Tables and figures carry the paper's numbers.",
    )


def _figures(found: StudyResults) -> Iterator[Figure]:
    numbers = found.study.figures
    if "data" in numbers:
        yield _data(found, f"Figure {numbers['data']}. The rows of the first seed.")
    for noise in found.study.datasets:
        at = "" if noise is None else f" at noise {noise:g}"
        runs = {row: seeds for row in found.study.trained if (seeds := found.runs(noise, row))}
        if runs and "boundaries" in numbers:
            text = f"Figure {numbers['boundaries']}. Decision boundaries{at}; paler is less sure."
            rows, first = _rows(found, noise).splits["train"], {k: v[0] for k, v in runs.items()}
            # The covariate-shift data has the product of its two coordinates as a third feature.
            features = _with_product if rows.inputs[torch.arange(1)].numel() == 3 else torch.clone
            yield plots.boundaries(first, rows, text, features)
        if runs and "losses" in numbers:
            text = f"Figure {numbers['losses']}. Losses{at}: training in blue, test in orange."
            yield _distributions(runs, text)
    if "steps" in numbers:
        steps = {row: fmean(each) for row in found.study.trained if (each := found.steps(row))}
        text = f"Figure {numbers['steps']}. Mean number of steps until the stopping rule is met."
        yield plots.bars(steps, "steps", text)
    if "optimizers" in numbers:
        pairs = {
            row: [found.value(None, row, "test", metric) for metric in ("expected", "cvar")]
            for row in found.study.trained
        }
        points = {row: (x, y) for row, (x, y) in pairs.items() if x is not None and y is not None}
        text = f"Figure {numbers['optimizers']}. Test rows; newton is the exact optimum."
        yield plots.tradeoff(points, ("mean loss", found.study.risks["cvar"]), text)


def _rows(found: StudyResults, noise: float | None) -> Data:
    return next(trial.data for key, trial in found.trials.items() if key.noise == noise)


def _with_product(plane: Tensor) -> Tensor:
    return torch.column_stack([plane, plane.prod(1)])


def _data(found: StudyResults, text: str) -> Figure:
    if None in found.study.datasets:
        shown = dict(_rows(found, None).splits)
    else:
        shown = {f"noise {k:g}": _rows(found, k).splits["train"] for k in found.study.datasets}
    figure, all_axes = plots.panels(list(shown), text)
    for axes, rows in zip(all_axes, shown.values(), strict=True):
        plots.scatter(axes, rows)
    return figure


def _distributions(runs: dict[str, list[Run]], text: str) -> Figure:
    """Pool the seeds. The share is on a log scale, so that the tails show."""
    figure, all_axes = plots.panels(list(runs), text, sharex=True, sharey=True)
    pooled = [
        [np.concatenate([run.outcomes[s].losses for run in seeds]) for s in ("train", "test")]
        for seeds in runs.values()
    ]
    edges = np.linspace(0, max(np.quantile(part, 0.999) for pair in pooled for part in pair), 41)
    for axes, pair in zip(all_axes, pooled, strict=True):
        for losses, colour in zip(pair, COLOURS, strict=False):
            axes.stairs(np.histogram(losses, edges)[0] / len(losses), edges, color=colour)
        axes.set(yscale="log", ylim=(1e-4, 1.5), yticks=[1e-4, 1e-2, 1])
        axes.set_yticklabels(["0.01%", "1%", "100%"])
        axes.minorticks_off()
    return figure
