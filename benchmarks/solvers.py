"""The exact solver against the dro package, at a million rows, and on real tables."""

import os
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.harness import Case
from riskzoo_core import registry
from riskzoo_core.training.problem import Problem
from riskzoo_training.scaling import Scaling

CVAR = "cvar:alpha=0.1"
SAME_OBJECTIVE = 1e-6
DRO_SIZES = {"squared": (2_000, 20_000), "logistic": (20_000,)}
RAND_LEFT_OUT = (
    "zper outpdol drugdol suppdol mentdol inpdol totadm inpmis mentvis mdvis notmdvis lnmeddol "
    "binexp"
)


def rows(loss, n, d=20, seed=0):
    """A regression with a hard minority, or two unequal classes that barely overlap."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n, d))
    if loss == "squared":
        return x, x.sum(1) + x[:, 0] * (x[:, 0] > 1.645) + 0.1 * random.normal(size=n)
    y = (random.random(n) < 0.2).astype(np.int64)
    x += 2.5 * (2 * y[:, None] - 1) / np.sqrt(d)
    return x, y


def solve(x, y, risk=CVAR, l2=0.0, solver="newton"):
    x, y = torch.as_tensor(x), torch.as_tensor(y)
    loss, outputs = ("squared", 1) if y.is_floating_point() else ("cross_entropy", int(y.max()) + 1)
    model = nn.Linear(x.shape[1], outputs, dtype=x.dtype)
    problem = Problem(registry.as_risk(risk), model, x, y, loss, batch_size=64, l2=l2)
    report = registry.get(solver).solve(problem)
    assert report["converged"], report
    return problem


def dro_module():
    """Import the CVaR model alone: the package's __init__ files need MOSEK, XGBoost and more."""
    for package in ("dro", "dro.linear_model"):
        sys.modules[package] = module_from_spec(find_spec(package))
    return import_module("dro.linear_model.cvar_dro")


def against_dro(loss, n):
    """Each timed call of dro also compares the objectives, on stderr."""
    x, y = rows(loss, n)
    problem, dro = solve(x, y), dro_module()
    ours = problem.risk(problem.criterion(problem.model(problem.inputs), problem.targets)).item()

    def theirs():
        kind, targets = ("ols", y) if loss == "squared" else ("logistic", 2 * y - 1)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                fit = dro.CVaRDRO(x.shape[1], kind, solver="CLARABEL", alpha=0.1).fit(x, targets)
        except dro.CVaRDROError as error:
            print(f"dro gave no answer, so its time is that to fail: {error}", file=sys.stderr)
            return
        scores = x @ fit["theta"] + fit["b"]
        losses = (scores - y) ** 2 if loss == "squared" else np.logaddexp(0, -targets * scores)
        difference = problem.risk(losses).item() - ours
        assert difference > -SAME_OBJECTIVE, f"dro is lower by {-difference:.1e}"
        print(f"dro's objective minus newton's: {difference:.1e}", file=sys.stderr)

    job, size = f"newton, {CVAR}, {loss} loss", f"{n:,} rows, 20 features"
    target = 20 if n == 20_000 else 2
    return Case(job, size, partial(solve, x, y), "dro", theirs, target, rounds=1)


def real_tables():
    folder = Path(os.environ["RISKZOO_DATA"])
    for name, target, options in (
        ("adult-train", "income", {}),
        ("rand-health", "meddol", {"drop": RAND_LEFT_OUT.split()}),
    ):
        data = registry.get("table", path=folder / f"{name}.csv.gz", target=target, **options)
        split = data.load(0).splits["train"]
        scaling = Scaling.of_features(split.inputs)
        yield name, scaling.features(split.inputs, torch.float32), split.targets


def cases() -> Iterator[Case]:
    for loss in ("squared", "logistic"):
        for n in DRO_SIZES[loss] if find_spec("dro") else ():
            yield against_dro(loss, n)
        for n, risk in ((10**5, CVAR), (10**6, CVAR), (10**6, "extremile")):
            x, y = rows(loss, n)
            size = f"{n:,} rows, 20 features, {x.nbytes / 1e6:.0f} MB"
            yield Case(f"newton, {risk}, {loss} loss", size, partial(solve, x, y, risk), rounds=1)
        x, y = rows(loss, 20_000)
        job = f"prospect, {CVAR}, {loss} loss"
        yield Case(
            job, "20,000 rows, 20 features", partial(solve, x, y, solver="prospect"), rounds=1
        )
    x, y = rows("logistic", 10_000, 2_000)
    job = f"newton by conjugate gradients, {CVAR}, logistic loss, l2 0.01"
    yield Case(job, "10,000 rows, 2,000 features", partial(solve, x, y, l2=0.01), rounds=1)
    for name, x, y in real_tables() if "RISKZOO_DATA" in os.environ else ():
        for risk in ("mean", "cvar:alpha=0.5", CVAR):
            size = f"{name}, {len(x):,} rows, {x.shape[1]} features"
            yield Case(f"newton, {risk}", size, partial(solve, x, y, risk), rounds=1)
