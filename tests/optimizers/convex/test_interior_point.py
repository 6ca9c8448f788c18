import numpy as np
import pytest
import torch
from torch import nn

from riskzoo_core import OptimizerPlan, Problem, registry

cp = pytest.importorskip("cvxpy")


@pytest.mark.parametrize("seed", range(16))
def test_a_random_problem_reaches_the_optimum_of_cvxpy(seed):
    rng = np.random.default_rng(seed)
    n, width = [(80, 4), (12, 20)][seed % 4 == 3]
    alpha, l2, bias = [1, 0.2][seed % 2], [0, 0.05][seed // 8], seed % 3 > 0
    q, weights = rng.choice([0.02, 0.5, 0.9]), rng.exponential(size=n) ** 4
    x = rng.normal(size=(n, width)).round(rng.choice([0, 8]))
    x[:, 1] = 2 * x[:, 0]
    y = (x[:, 0] + rng.standard_t(2, n)).round(rng.choice([0, 8]))

    slopes, threshold = cp.Variable(width), cp.Variable()
    errors = y - x @ slopes - bias * cp.Variable()
    excess = cp.pos(cp.maximum(q * errors, (q - 1) * errors) - threshold)
    objective = (
        threshold + weights / weights.sum() @ excess / alpha + l2 / 2 * cp.sum_squares(slopes)
    )
    best = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")

    model, risk = nn.Linear(width, 1, bias, dtype=torch.float64), registry.get("cvar", alpha=alpha)
    x, y, weights = map(torch.tensor, (x, y, weights))
    problem = Problem(risk, model, x, y, f"pinball:q={q}", n, l2=l2, weights=weights)
    plan = OptimizerPlan("auto", problem)
    report = plan.build().solve(problem)
    reached = (
        risk(problem.criterion(model(x), y), weights=weights) + l2 / 2 * model.weight.norm() ** 2
    )
    assert (plan.spec, report["converged"]) == ("interior_point", True), report
    assert reached.item() == pytest.approx(best, rel=1e-6, abs=1e-7)
    assert report["objective"] - report["gap"] <= best + 1e-7
