"""Grids of small models, against training one model at a time."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.harness import Case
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
