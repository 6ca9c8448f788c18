"""Grids of small models against training one at a time, and ``compare`` at real sizes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.commands import command_case
from benchmarks.harness import Case
from benchmarks.shapes import table
from riskzoo_core import registry
from riskzoo_core.specs import parse_spec
from riskzoo_experiments import reproduce
from riskzoo_experiments.paper.study import studies


def between(losses: Tensor, low: float, high: float) -> Tensor:
    n = len(losses)
    return losses.sort().values[round(low * n) : round(high * n)].mean()


def human_aligned(losses: Tensor, a: float, b: float) -> Tensor:
    u = torch.arange(1, len(losses) + 1) / len(losses)
    weights = (3 - 3 * b) / (a * a - a + 1) * (3 * u * u - 2 * (a + 1) * u + a) + 1
    return (losses.sort().values * weights).mean()


SORT_BASED: dict[str, Callable[..., Tensor]] = {
    "mean": torch.mean,
    "cvar": lambda losses, alpha: between(losses, 1 - alpha, 1),
    "inverted_cvar": lambda losses, alpha: between(losses, 0, alpha),
    "trimmed": lambda losses, alpha: between(losses, alpha, 1 - alpha),
    "entropic": lambda losses, t: ((t * losses).logsumexp(0) - math.log(len(losses))) / t,
    "mean_variance": lambda losses, c: losses.mean() + c * losses.var(correction=0),
    "human_aligned": human_aligned,
}


def sort_based(spec: str) -> Callable[[Tensor], Tensor]:
    name, given = parse_spec(spec)
    return partial(SORT_BASED[name], **{key: float(value) for key, value in given.items()})


def plain_loops(tables: range, seeds: range = range(5)) -> None:
    """Train and score each of the paper's models with its own autograd loop."""
    for study in studies():
        if not set(study.tables) & set(tables):
            continue
        risks = [sort_based(spec) for spec in study.risks.values()]
        for spec in study.datasets.values():
            for seed in seeds:
                data = registry.get(spec).load(seed)
                for risk in risks:
                    torch.manual_seed(seed)
                    plain_loop(data, risk, risks, study.training)


def plain_loop(data, risk, metrics, training) -> None:
    rows = data.splits["train"]
    model = nn.Linear(rows.inputs.shape[1], 2 if data.classes else 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=float(training["lr"]))

    def losses_of(split):
        if data.classes:
            return functional.cross_entropy(model(split.inputs), split.targets, reduction="none")
        return (model(split.inputs)[:, 0] - split.targets).square()

    history = []
    for _ in range(int(training["epochs"])):
        optimizer.zero_grad()
        value = risk(losses_of(rows))
        value.backward()
        optimizer.step()
        history.append(value.item())
        if len(history) >= 5 and abs(history[-1] - sum(history[-5:]) / 5) < 1e-4:
            break
    with torch.no_grad():
        for split in data.splits.values():
            losses = losses_of(split)
            for metric in metrics:
                metric(losses).item()


def curved_table(rows: int) -> pd.DataFrame:
    """Return skewed costs with curves and interactions, which take the trees many rounds."""
    random = np.random.default_rng(0)
    x, level = random.normal(size=(rows, 12)), random.integers(100, size=rows)
    signal = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + np.abs(x[:, 3]) * (x[:, 4] > 0) + x[:, 5]
    y = signal + random.normal(size=100)[level] + random.lognormal(x[:, 6] / 2, 0.5)
    frame = pd.DataFrame(x.round(3)).add_prefix("x")
    return frame.assign(level=[f"l{code}" for code in level], y=y.round(3))


def compare_cases() -> Iterator[Case]:
    """On two cores the first must take under a minute, and a million rows under five."""
    for size, make in {
        "20,000 rows, 2,000 levels": partial(table, "levels", 2_000, 20_000),
        "1,000,000 rows, curved": partial(curved_table, 1_000_000),
        "1,000,000 rows, linear": partial(table, "levels", 100, 1_000_000),
        "10,000 rows, 100 classes": partial(table, "classes", 100),
        "10,000 rows, 200 columns": partial(table, "columns", 200),
    }.items():
        with TemporaryDirectory() as name:
            make().to_csv(Path(name) / "table.csv", index=False)
            line = "compare table.csv --target y --out best --overwrite"
            case = command_case(Path(name), "riskzoo compare", size, line, "", "")
            yield replace(case, theirs=None, rounds=1)


def cases() -> Iterator[Case]:
    # The first torch optimizer of a process imports much of torch; neither side should pay for it.
    torch.optim.SGD([nn.Parameter(torch.zeros(1))])
    yield Case(
        "reproduce Tables 3 to 14, one process",
        "385 models",
        partial(reproduce, jobs=1),
        "one autograd loop a model",
        partial(plain_loops, range(3, 15)),
        target=4,
        rounds=1,
    )
    yield from compare_cases()
