import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from optimizers.convex.problems import objective_of, outputs_of, problem_of, rows

from riskzoo_core import registry
from riskzoo_optimizers.convex import prospect

BARS = {"regression": 1e-4, "classification": 1e-3}


def reference_problem(kind, seed):
    """CVaR 0.1 on 2,000 rows, with a penalty of 1e-3 on five weights and the intercept."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(2000, 5))
    if kind == "regression":
        y, l2 = x.sum(1) + x[:, 0] * (x[:, 0] > 1.645) + 0.1 * random.normal(size=2000), 1e-3
    else:
        # Twice the penalty on two logits is the same penalty on their difference.
        y, l2 = (random.random(2000) < 0.2).astype(np.int64), 2e-3
        x += 2.5 * (2 * y[:, None] - 1) / 5**0.5
    return problem_of(np.c_[x, np.ones(2000)], y, "cvar:alpha=0.1", l2, bias=False, seed=seed)


@pytest.mark.parametrize("kind", BARS)
@pytest.mark.parametrize(
    "seed", [100, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(101, 110))]
)
def test_fifty_epochs_meet_the_bar_that_the_mean_misses(kind, seed):
    problem = reference_problem(kind, seed)
    torch.nn.init.zeros_(problem.model.weight)
    start, optimum = objective_of(problem), registry.get("newton").solve(problem)["objective"]
    registry.get("newton").solve(replace(problem, risk=registry.get("mean")))
    assert objective_of(problem) - optimum > BARS[kind] * (start - optimum)
    report = registry.get("prospect").solve(problem)
    assert (report["epochs"], report["batch_size"], report["notes"]) == (50, 64, [])
    assert objective_of(problem) - optimum <= min(BARS[kind] * (start - optimum), report["gap"])


@pytest.mark.parametrize("outputs", [1, 3])
def test_weights_and_a_rare_category_do_not_keep_it_from_the_optimum(outputs):
    x, y = rows(outputs, 400)
    weights = np.random.default_rng(0).exponential(size=400)
    problem = problem_of(np.c_[1e3 * x, np.arange(400) < 4], y, "extremile", 1e-3, weights)
    optimum = registry.get("newton").solve(problem)["objective"]
    registry.get("prospect").solve(replace(problem, epochs=150))
    assert objective_of(problem) == pytest.approx(optimum, rel=1e-3)


def test_it_recovers_from_a_rate_that_diverges(monkeypatch):
    monkeypatch.setattr(prospect, "_FIRST_RATE_FOR_NUMBERS", 1e3)
    problem = problem_of(*rows(1, 400), "cvar:alpha=0.5", epochs=80)
    optimum = registry.get("newton").solve(problem)["objective"]
    json.dumps(registry.get("prospect").solve(problem), allow_nan=False)
    assert objective_of(problem) == pytest.approx(optimum, rel=1e-3)


def test_too_few_epochs_are_reported_and_the_seed_fixes_the_result():
    fits = [problem_of(*rows(1), "cvar", epochs=1, seed=seed) for seed in (1, 1, 2)]
    for problem in fits:
        report = registry.get("prospect").solve(problem)
        assert not report["converged"]
        assert "more epochs" in report["notes"][0]
    first, again, other = map(outputs_of, fits)
    assert first.equal(again)
    assert not first.equal(other)
