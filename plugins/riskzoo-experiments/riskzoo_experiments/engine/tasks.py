"""Dividing cells into tasks, and training a task so that a failure stays with its cell."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from threading import Lock

import torch

from riskzoo_core import Data, Problem, RiskzooError, build_model, cause, is_matrix, takes
from riskzoo_experiments.engine.cell import Cell, Failure, finish, train_alone
from riskzoo_experiments.engine.stack import train_stack
from riskzoo_gradients import choose_device
from riskzoo_training import Run, build_predictor, build_problem, conclude, model_context

# These update each number by itself, so models in one tensor do not affect each other.
_ELEMENTWISE = ("adam", "adamw", "sgd")
# Up to this many numbers in a dataset, each model of a stack can have a copy of its own.
_COPIED_NUMBERS = 20_000
# A stack of copies is fastest while it fits in the cache; one of shared rows, while it is wide.
_OUTPUTS_OF_COPIES = 200_000
_OUTPUTS_OF_SHARED = 4_000_000
# The threads of a Dask worker share torch's random generator, on which a seed's result rests.
_ONE_AT_A_TIME = Lock()


def can_stack(cell: Cell) -> bool:
    """Whether the cell takes plain full-batch steps on a linear model."""
    settings, rows = cell.settings, cell.data.splits.get("train")
    return bool(
        (cell.model, cell.optimizer) == ("linear", "first_order")
        and rows
        and is_matrix(rows.inputs)
        and (settings.batch_size or 0) >= len(rows)
        and settings.epochs
        and settings.lr
        and settings.torch_optimizer.partition(":")[0].lower() in _ELEMENTWISE
        and settings.precision == "float32"
        and not (settings.select or settings.clip or cell.data.transform or cell.data.augment)
    )


def plan_tasks(cells: Sequence[Cell]) -> Iterator[list[Cell]]:
    """Put cells that can be trained as one stack together, and each other cell by itself."""
    alike: dict[Hashable, list[Cell]] = defaultdict(list)
    for cell in cells:
        if not can_stack(cell):
            yield [cell]
            continue
        rows, features, outputs = _shape(cell.data)
        length: Hashable = rows
        if rows * features > _COPIED_NUMBERS:
            length = "shared", id(cell.data)
        elif takes(cell.risk, "mask"):
            length = "padded", rows.bit_length()
        protocol = replace(cell.settings, l2=0.0, seed=0), cell.tolerance
        alike[length, features, outputs, cell.data.classes, protocol].append(cell)
    for group in alike.values():
        rows, features, outputs = _shape(group[0].data)
        most = _OUTPUTS_OF_SHARED if rows * features > _COPIED_NUMBERS else _OUTPUTS_OF_COPIES
        yield from _stacks(group, max(1, most // (rows * outputs)))


def _stacks(cells: list[Cell], size: int) -> Iterator[list[Cell]]:
    """Fill stacks up to a size, parting the cells of one risk only if they exceed it."""
    by_risk: dict[int, list[Cell]] = defaultdict(list)
    for cell in cells:
        by_risk[id(cell.risk)].append(cell)
    stack: list[Cell] = []
    for equal in by_risk.values():
        for start in range(0, len(equal), size):
            part = equal[start : start + size]
            if len(stack) + len(part) > size:
                yield stack
                stack = []
            stack += part
    yield stack


def _shape(data: Data) -> tuple[int, int, int]:
    """Return the numbers of rows, features and outputs. A stack gives two classes one output."""
    rows, classes = data.splits["train"], len(data.classes or ())
    return len(rows), rows.inputs[torch.arange(1)].numel(), classes if classes > 2 else 1


def train_task(cells: Sequence[Cell]) -> list[Run | Failure]:
    """Return a run or a failure for each cell of a task."""
    try:
        with _ONE_AT_A_TIME:
            return _train_together(cells) if can_stack(cells[0]) else [train_alone(cells[0])]
    # Risks and models may be anyone's code, and one cell must not cost the rest of the grid.
    except Exception as error:
        if len(cells) == 1:
            return [_failure(error)]
    half = len(cells) // 2
    return train_task(cells[:half]) + train_task(cells[half:])


def _failure(error: Exception) -> Failure:
    return Failure(str(error) if isinstance(error, RiskzooError) else cause(error))


def _train_together(cells: Sequence[Cell]) -> list[Run | Failure]:
    settings, device = cells[0].settings, choose_device(cells[0].settings.device)
    runs, problems = [], []
    prepared: dict[int, tuple[Run, Problem]] = {}
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        for cell in cells:
            if id(cell.data) not in prepared:
                prepared[id(cell.data)] = _prepare(cell, device)
            blank, problem = prepared[id(cell.data)]
            torch.default_generator.manual_seed(cell.settings.seed)
            model = build_model("linear", blank.config["model_context"]).to(device)
            runs.append(
                Run(dict(blank.config), replace(blank.predictor, model=model), blank.encoder)
            )
            problems.append(replace(problem, risk=cell.risk, model=model, l2=cell.settings.l2))
        histories = train_stack(problems, settings, cells[0].tolerance)
    return list(map(_concluded, cells, runs, problems, histories))


def _prepare(cell: Cell, device: torch.device) -> tuple[Run, Problem]:
    """Scale the cell's data, once for all the models that train on it."""
    context = model_context(cell.data)
    predictor = build_predictor(cell.data, "linear", context, cell.settings, device)
    problem = build_problem(cell.data.splits["train"], predictor, cell.risk, cell.settings)
    return Run({"model_context": context}, predictor, cell.data.encoder), problem


def _concluded(cell: Cell, run: Run, problem: Problem, history: list[float]) -> Run | Failure:
    if not all(map(math.isfinite, history)):
        return Failure(f"Training diverged. Try a learning rate below {cell.settings.lr:g}.")
    run.training = {
        "optimizer": cell.optimizer,
        "batch_size": len(problem),
        "epochs": len(history),
        "lr": cell.settings.lr,
        "anneal": cell.settings.anneal_for(cell.risk),
        "steps": len(history),
        "history": history,
    }
    try:
        conclude(run, problem, cell.data.splits["train"])
    except RiskzooError as error:
        return _failure(error)
    return finish(cell, run)
