"""``compare``: train every candidate, and choose on validation rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from riskzoo_assessment import ACCURACIES, Outcomes, goal_score
from riskzoo_core import (
    Data,
    RiskFunctional,
    RiskzooError,
    ShiftDataset,
    is_matrix,
    parse_spec,
    registry,
    unknown,
)
from riskzoo_experiments.comparison import candidates as defaults
from riskzoo_experiments.comparison.candidates import Candidate
from riskzoo_experiments.comparison.result import Comparison, conclude
from riskzoo_experiments.comparison.selection import tune
from riskzoo_experiments.engine.grid import Progress, run_grid
from riskzoo_experiments.engine.store import Store
from riskzoo_experiments.engine.trial import Failure, Trial
from riskzoo_gradients import choose_device
from riskzoo_training import Settings, load_data, require_free

_LINEAR_PENALTIES = (1e-5, 1e-3, 1e-1)
_SEEDS = 3
# Up to this many multiplications a pass, full-batch steps on a stack beat minibatches one by one.
_FULL_BATCH_WORK = 10_000_000
_FULL_BATCH_STEPS, _FULL_BATCH_LR = 400, 0.1


def compare(
    data: ShiftDataset | str = "minority_group",
    goal: RiskFunctional | str | None = None,
    risks: Sequence[RiskFunctional | str] | None = None,
    model: nn.Module | str | None = None,
    *,
    optimizers: Sequence[str] = (),
    l2: Sequence[float] | float | None = None,
    lr: Sequence[float] | float | None = None,
    seeds: int | None = None,
    shifts: Sequence[str] = (),
    validation: float = 0.2,
    out: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Comparison:
    """Find the training risk that serves a goal best, and test it against mean-loss training.

    Args:
        goal: A risk, ``accuracy`` or ``worst_group_accuracy``. By default the mean of the worst
            10% of losses for a numeric target; for classes accuracy, the worst group's if any.
        risks: What to try beside the baselines, in place of the default set. A list in place of
            a number, as in ``cvar:alpha=[0.1,0.5]``, tries each value.
        model: As in :func:`riskzoo_core.train`, except that copies of a module are trained.
        optimizers: Train each risk with each of these.
        l2, lr: The values over which every candidate is tuned, the baselines included.
        seeds: How often each model is trained, each time with other validation rows, first
            weights and batches. The test rows stay. By default 3, and 1 for images.
        validation: The share of the training rows to choose on, unless the data has such a split.
        out: Receives the winner's run. Finished models are kept beside it, in ``<out>.cells``.
        resume: Train only the models that are not there yet.
        jobs: The number of processes. By default, the backend of ``joblib.parallel_config`` if
            one is set, and otherwise several processes only where the grid is long.
        options: Further fields of :class:`~riskzoo_training.settings.Settings`.

    >>> compare("minority_group", risks=["cvar:alpha=0.1"], seeds=1).winner.name
    'cvar:alpha=0.1'
    """
    known = [field.name for field in fields(Settings) if field.name != "select"]
    for name in options.keys() - set(known):
        raise unknown("option of compare:", name, known)
    settings, folder = Settings(**options), None if out is None else Path(out)
    if settings.epochs == 0 or settings.confidence is None:
        raise RiskzooError("compare needs at least 1 epoch, and a confidence for its intervals.")
    if seeds is not None and not 1 <= seeds <= 100:
        raise RiskzooError(f"seeds must be from 1 to 100, not {seeds}.")
    choose_device(settings.device)
    for optimizer in optimizers:
        registry.load(parse_spec(optimizer)[0], "optimizers")
    store = open_store(folder, resume, overwrite)

    loaded = load_data(data, model, shifts, None, settings.seed)
    for split in {"train", "test"} - loaded.splits.keys():
        raise RiskzooError(f"compare needs training and test rows, and this data has no {split}.")
    given = goal or defaults.default_goal(loaded)
    goal = _checked_goal(given, loaded)
    origin = {"data": registry.spec_of(data), "shifts": list(shifts), "validation": validation}
    origin["goal"] = registry.spec_of(given)
    grid = _Grid.plan(loaded, model, goal, settings, seeds, validation, bool(optimizers), origin)
    penalties = _listed(l2) or (_LINEAR_PENALTIES if grid.model == "linear" else [0.0])
    rates: Sequence[float | None] = _listed(lr)
    tunings = list(dict.fromkeys(product(penalties, rates or [grid.settings.lr])))

    def pilot() -> NDArray[np.float64]:
        cell = grid.cells(Candidate.of(defaults.MEAN), *tunings[0])[0]
        if isinstance(run := run_grid([cell], store, 1)[cell], Failure):
            raise RiskzooError(run.reason)
        return run.outcomes["validation"].losses

    if isinstance(risks, str) or callable(risks):
        risks = [risks]
    risks = risks or defaults.default_risks(loaded, given, pilot)
    candidates = defaults.list_candidates(loaded, risks, optimizers)
    defaults.require_few(len(candidates) * len(tunings) * len(grid.folds))
    cells = {each.name: [grid.cells(each, *tuning) for tuning in tunings] for each in candidates}
    flat = [cell for tuned in cells.values() for repeats in tuned for cell in repeats]
    results = run_grid(flat, store, jobs, progress)

    standings = [tune(each, cells[each.name], results, goal) for each in candidates]
    comparison = conclude(standings, goal, defaults.baseline_names(loaded), len(flat))
    if folder:
        run = comparison.winner.run
        run.folder = run.save_at_or_beside(folder, overwrite or resume)
    return comparison


def cells_folder(out: Path) -> Path:
    """Return where the finished models of a grid are kept."""
    out = out.resolve()
    return out.with_name(f"{out.name}.cells")


def open_store(out: Path | None, resume: bool, overwrite: bool) -> Store | None:
    """Check the destination before any training, and open the folder of finished models."""
    if out is None:
        if resume:
            raise RiskzooError("--resume needs the --out of the comparison to continue.")
        return None
    # Resuming may replace this grid's earlier winner, but never a run from elsewhere.
    require_free(out, overwrite or (resume and cells_folder(out).exists()))
    if cells_folder(out).exists() and not (resume or overwrite):
        raise RiskzooError(
            f"{cells_folder(out)} holds an earlier grid. Continue it with --resume, or start "
            "again with --overwrite."
        )
    return Store(cells_folder(out), reuse=resume)


def _listed(values: Sequence[float] | float | None) -> Sequence[float]:
    return [] if values is None else [float(value) for value in np.atleast_1d(values)]


def _checked_goal(goal: RiskFunctional | str, data: Data) -> RiskFunctional | str:
    """Try the goal on made-up results, so that one that does not suit the data fails at once."""
    if isinstance(goal, str) and goal not in ACCURACIES:
        names = [*ACCURACIES, *registry.names("functionals")]
        if (name := parse_spec(goal)[0]).rpartition("/")[2] not in names and name not in names:
            raise unknown("goal", name, names)
        goal = registry.as_risk(goal)
    groups = {"": np.zeros(2)} if data.splits["train"].groups else {}
    goal_score(
        goal, Outcomes(np.ones(2), np.ones(2, bool) if data.classes else None, groups=groups)
    )
    return goal


@dataclass(frozen=True)
class _Grid:
    """What all candidates share: the rows of each seed, the model and the way to train."""

    folds: list[Data]
    model: nn.Module | str
    optimizer: str
    settings: Settings
    origin: dict[str, Any]

    @classmethod
    def plan(
        cls,
        data: Data,
        model: nn.Module | str | None,
        goal: Any,
        settings: Settings,
        seeds: int | None,
        validation: float,
        names_optimizers: bool,
        origin: dict[str, Any],
    ) -> _Grid:
        rows = data.splits["train"]
        tabular = is_matrix(rows.inputs)
        model = ("linear" if tabular else "convnet") if model is None else model
        numbers = range(settings.seed, settings.seed + (seeds or (_SEEDS if tabular else 1)))
        given = "validation" in data.splits
        folds = [data if given else data.with_validation(validation, seed) for seed in numbers]
        outputs = max(len(data.classes or ()) - 1, 1)
        work = len(rows) * rows.inputs[torch.arange(1)].numel() * outputs
        small = model == "linear" and tabular and work <= _FULL_BATCH_WORK
        if small and not names_optimizers and settings.batch_size is None:
            steps = settings.epochs or _FULL_BATCH_STEPS
            settings = replace(settings, batch_size=len(rows), epochs=steps, lr=_FULL_BATCH_LR)
            return cls(folds, model, "first_order", settings, origin)
        return cls(folds, model, "auto", replace(settings, select=goal), origin)

    def cells(self, candidate: Candidate, l2: float, lr: float | None) -> list[Trial]:
        """Return one cell for each seed."""
        return [
            Trial(
                fold,
                candidate.risk,
                candidate.optimizer or self.optimizer,
                self.model,
                replace(self.settings, l2=l2, lr=lr, seed=self.settings.seed + repeat),
                splits=("validation",) if repeat else ("train", "validation"),
                origin=self.origin | {"risk": candidate.spec},
            )
            for repeat, fold in enumerate(self.folds)
        ]
