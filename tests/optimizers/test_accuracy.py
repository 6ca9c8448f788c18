"""With default settings, each method reaches the optimum of its own objective."""

from functools import cache

import pytest
import torch
from optimizers.problems import MU, classification, fit, regression, solve

from riskzoo_core import registry

pytest.importorskip("cvxpy")
from optimizers import oracles

CVAR = "cvar:alpha=0.1"
PROBLEMS = {"regression": regression, "classification": classification}
# Bars on the suboptimality, for regression and for classification.
BARS = {
    "first_order": (2e-4, 1e-3),
    "rolling": (2e-4, 1e-3),
    "trunc_cvar": (1e-4, 1e-3),
    "soft_cvar": (1e-4, 4e-3),
    "ada_cvar": (1e-3, 2e-3),
}
OPTIONS = {"first_order": {"risk": CVAR}, "rolling": {"risk": CVAR}, "ada_cvar": {"rows": 2000}}
slow = pytest.mark.slow
DRAWS = [
    ("regression", 0),
    pytest.param("classification", 0, marks=slow),
    *(pytest.param(name, seed, marks=slow) for name in PROBLEMS for seed in (1, 2)),
]


@cache
def cvar_optimum(name, seed):
    """Clarabel is unreliable on the logistic problem, where newton's certificate serves."""
    problem = PROBLEMS[name](seed)
    if not problem.logistic:
        return problem, oracles.optimum(problem, oracles.cvar(0.1))
    optimum, report = solve(problem, "newton", CVAR)
    assert report["gap"] < 1e-8
    return problem, optimum


@pytest.mark.parametrize("method", BARS)
@pytest.mark.parametrize(("name", "seed"), DRAWS)
def test_cvar_methods_meet_their_bars(method, name, seed):
    problem, optimum = cvar_optimum(name, seed)
    w = fit(problem, method, seed=seed, **OPTIONS.get(method, {}))
    assert -1e-6 < problem.suboptimality(CVAR, w, optimum) < BARS[method][problem.logistic]


@pytest.mark.parametrize(("name", "seed"), DRAWS)
def test_training_on_the_mean_misses_every_bar(name, seed):
    problem, optimum = cvar_optimum(name, seed)
    missed = problem.suboptimality(CVAR, fit(problem, "first_order", seed=seed), optimum)
    assert missed > max(bars[problem.logistic] for bars in BARS.values())


@slow
def test_ada_cvar_copes_with_a_tail_of_less_than_one_row_a_batch():
    problem, risk = classification(0, distance=3.2), "cvar:alpha=0.01"
    optimum, _ = solve(problem, "newton", risk)
    w = fit(problem, "ada_cvar", rows=2000, alpha=0.01)
    assert problem.suboptimality(risk, w, optimum) < 1e-3


@slow
@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize(
    ("method", "risk", "formula", "bar"),
    [
        ("cressie_read_dro", "cressie_read", lambda _: oracles.cressie_read(0.1, 2), 1e-3),
        (
            "cressie_read_dro:k=1.5",
            "cressie_read:k=1.5",
            lambda _: oracles.cressie_read(0.1, 1.5),
            1e-3,
        ),
        (
            "cressie_read_dro:rho=0.01",
            "cressie_read:rho=0.01",
            lambda _: oracles.cressie_read(1 / 1.02, 2),
            1e-4,
        ),
        ("tilted:t=1,rows=600", "entropic:t=1", lambda _: oracles.entropic(1), 1e-4),
        ("group_dro", "worst_group", lambda p: oracles.worst_group(p.groups.numpy()), 3e-3),
    ],
)
def test_dro_methods_and_lbfgs_match_cvxpy(name, method, risk, formula, bar):
    problem = PROBLEMS[name](3, n=600)
    optimum = oracles.optimum(problem, formula(problem))
    options = {"groups": problem.groups} if risk == "worst_group" else {}
    w = fit(problem, method, passes=100, **options)
    assert -1e-5 < problem.suboptimality(risk, w, optimum) < bar
    w, report = solve(problem, "lbfgs", risk)
    assert -1e-5 < problem.suboptimality(risk, w, optimum) < 1e-6
    assert report["converged"]
    assert report["objective"] == pytest.approx(float(problem.objective(risk, w)))


@slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_marginal_dro_matches_cvxpy(name):
    problem = regression(3, 200, 2) if name == "regression" else classification(3, 200, 5, 1.5)
    features = problem.x[:, :-1]
    graph = registry.get("marginal_dro", optimizer=torch.optim.SGD([problem.x]), features=features)
    bounds = 0.1, graph.edges.numpy(), graph.limits.numpy()

    def objective(w):
        return oracles.marginal_value(problem.losses(w).numpy(), *bounds) + MU / 2 * float(w @ w)

    w = fit(problem, "marginal_dro", passes=250, features=features)
    best = objective(oracles.optimum(problem, oracles.marginal(*bounds)))
    assert abs(objective(w) - best) < 1e-3 * (objective(0 * w) - best)


def test_marginal_dro_reports_the_worst_case_of_fixed_losses():
    problem = regression(0, 60, 1)
    losses = problem.losses(torch.zeros(2).double())
    method = registry.get(
        "marginal_dro", optimizer=torch.optim.SGD([losses]), features=problem.x[:, :1], alpha=0.3
    )
    values = [method.objective(losses, torch.arange(60)).item() for _ in range(1500)]
    # On a line, limits between neighbours in order imply those between all pairs.
    pairs = torch.triu_indices(60, 60, 1)
    x, (start, end) = problem.x[:, 0], method.edges[:, 0]
    limits = (x[pairs[0]] - x[pairs[1]]).abs() * method.limits[0] / (x[start] - x[end]).abs()
    exact = oracles.marginal_value(losses.numpy(), 0.3, pairs.numpy(), limits.numpy())
    assert min(values) > exact * (1 - 1e-4)
    assert values[-1] == pytest.approx(exact, rel=1e-2)
