"""The stochastic optimizers and ``lbfgs``, against plain PyTorch and cvxpy."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.harness import Case
from riskzoo_core import Data, Split, registry, train
from riskzoo_core.training.problem import Problem

ALPHA = 0.1
BATCH = 256
# One whole epoch of the largest data, so that the work done once an epoch is counted.
STEPS = 1_000_000 // BATCH


def cases() -> Iterator[Case]:
    yield Case(
        f"ada_cvar, {STEPS} draws and steps",
        "1M rows",
        ada_cvar_steps(1_000_000, STEPS),
        "itself on 10k rows",
        ada_cvar_steps(10_000, STEPS),
        target=0.5,
    )
    for rows, size in ((10_000, "10k rows"), (200_000, "200k rows")):
        steps = rows // BATCH
        yield Case(
            "ada_cvar, an epoch",
            size,
            ada_cvar_steps(rows, steps),
            "torch.multinomial each step",
            resampling_steps(rows, steps),
        )
    for size in (64, 1024, 16_384):
        yield Case(
            "trunc_cvar step, 64 x 64 network",
            f"batch of {size}",
            trunc_cvar_step(size),
            "threshold as a parameter",
            learned_threshold_step(size),
        )
    for rows in (2000, 20_000):
        x, y = regression(rows, 20)
        yield Case(
            "lbfgs, cressie_read regression",
            f"{rows // 1000}k x 20",
            partial(lbfgs, x, y),
            "cvxpy with Clarabel",
            partial(conic, x, y),
            target=2,
            rounds=3 if rows < 10_000 else 1,
        )
    data = Data({"train": Split(*regression(100_000, 20))})
    run = partial(train, data, "cvar", "marginal_dro", confidence=None, device="cpu")
    yield Case("train with marginal_dro", "100k x 20", run, rounds=1)


def regression(rows: int, width: int) -> tuple[Tensor, Tensor]:
    """Linear, with heavy-tailed noise."""
    torch.manual_seed(0)
    x = torch.randn(rows, width)
    return x, x.sum(1) + torch.distributions.StudentT(4).sample((rows,))


def ada_cvar_steps(rows: int, steps: int) -> Callable[[], None]:
    (x, y), w = regression(rows, 5), torch.zeros(5, requires_grad=True)
    method = registry.get("ada_cvar", optimizer=torch.optim.Adam([w]), rows=rows, alpha=ALPHA)

    def run() -> None:
        for _ in range(steps):
            batch = method.draw(BATCH)
            method.zero_grad()
            method.step((x[batch] @ w - y[batch]).square(), batch)

    return run


def resampling_steps(rows: int, steps: int) -> Callable[[], None]:
    """The least that a direct implementation does: weigh and draw from all rows at each step."""
    (x, y), w = regression(rows, 5), torch.zeros(5, requires_grad=True)
    adam, logits = torch.optim.Adam([w]), torch.zeros(rows)

    def run() -> None:
        for _ in range(steps):
            batch = torch.multinomial(logits.sigmoid(), BATCH, replacement=True)
            losses = (x[batch] @ w - y[batch]).square()
            adam.zero_grad()
            losses.mean().backward()
            adam.step()
            logits[batch] -= 0.01 * (1 - losses.detach().clamp(0, 1))

    return run


def network() -> nn.Module:
    return registry.get("mlp", in_features=20, out_features=1)


def trunc_cvar_step(size: int) -> Callable[[], None]:
    (x, y), model = regression(size, 20), network()
    method = registry.get("trunc_cvar", optimizer=torch.optim.Adam(model.parameters()), alpha=ALPHA)

    def run() -> None:
        method.zero_grad()
        method.step((model(x)[:, 0] - y).square())

    return run


def learned_threshold_step(size: int) -> Callable[[], None]:
    (x, y), model, eta = regression(size, 20), network(), torch.zeros((), requires_grad=True)
    adam = torch.optim.Adam([*model.parameters(), eta])

    def run() -> None:
        adam.zero_grad()
        (eta + ((model(x)[:, 0] - y).square() - eta).relu().mean() / ALPHA).backward()
        adam.step()

    return run


def lbfgs(x: Tensor, y: Tensor) -> float:
    risk, model = registry.get("cressie_read", alpha=ALPHA), nn.Linear(x.shape[1], 1)
    return registry.get("lbfgs").solve(Problem(risk, model, x, y, "squared", len(y)))["objective"]


def conic(x: Tensor, y: Tensor) -> float:
    import cvxpy as cp

    w, bias, eta = cp.Variable(x.shape[1]), cp.Variable(), cp.Variable()
    excess = cp.pos(cp.square(x.double().numpy() @ w + bias - y.double().numpy()) - eta)
    objective = eta + cp.norm(excess) / (ALPHA * len(y)) ** 0.5
    return cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
