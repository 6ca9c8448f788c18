"""One extreme value must not set a scale, a start or a threshold."""

import numpy as np
import pytest
import torch
from optimizers.convex.problems import objective_of, outputs_of, problem_of, rows

from riskzoo_core import OptimizerPlan, registry

ROBUST = ["trimmed:alpha=0.25", "inverted_cvar:alpha=0.75", "entropic:t=-0.1"]
SLOPES = np.array([30.0, -20, 10, 50])


def clean(seed, n=400):
    """Three numbers and a rare category, with noise of variance 1."""
    random = np.random.default_rng(seed)
    x = np.c_[random.normal(size=(n, 3)), np.arange(n) % 25 == 24]
    return x, x @ SLOPES + 500 + random.normal(size=n)


def solve(problem, optimizer="auto"):
    report = OptimizerPlan(optimizer, problem).build().solve(problem)
    assert report["converged"]
    return report


def spoil(kind, x, y):
    x, y, fifth = x.copy(), y.copy(), slice(0, None, 5)
    if kind == "one target":
        y[0] = 1e15
    elif kind == "typos":
        y[fifth] *= 1000
    elif kind == "shifted targets":
        y[fifth] += 40
    elif kind == "one feature":
        x[0, 0] = 1e15
    elif kind == "sentinel rows":
        x[:20:2, :3] = 999_999_999
    elif kind == "a near cluster":
        x[fifth, 0], y[fifth] = 4 + x[fifth, 0] / 10, 400
    return x, y


@pytest.mark.parametrize("risk", ROBUST)
@pytest.mark.parametrize(
    "kind",
    [
        "none",
        "one target",
        "typos",
        "shifted targets",
        "one feature",
        "sentinel rows",
        "a near cluster",
    ],
)
def test_a_robust_risk_recovers_the_clean_fit(risk, kind):
    for seed in range(2):
        x, y = spoil(kind, *clean(seed))
        # A column that repeats two others, and one that is constant but for rounding.
        x = np.c_[x, x[:, 0] + x[:, 1], 0.3 + 6e-17 * (np.arange(len(y)) % 2)]
        problem = problem_of(x, y, risk)
        solve(problem)
        new, truth = clean(100 + seed)
        new = torch.tensor(np.c_[new, new[:, 0] + new[:, 1], np.full(len(new), 0.31)])
        assert np.mean((problem.model(new).detach().numpy()[:, 0] - truth) ** 2) < 1.35


@pytest.mark.parametrize("risk", ROBUST)
def test_a_robust_risk_takes_weights_as_repeated_rows(risk):
    (x, y), counts = spoil("typos", *clean(0)), np.arange(400) % 3
    weighted = problem_of(x, y, risk, weights=counts)
    repeated = problem_of(x.repeat(counts, 0), y.repeat(counts), risk)
    assert solve(weighted)["objective"] == pytest.approx(solve(repeated)["objective"], rel=0.02)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("extreme", [1e5, 1e8])
def test_a_row_that_is_extreme_in_every_column_hides_no_direction(dtype, extreme):
    """The optimum has slopes that sum to 0, so that the extreme row gets a moderate prediction."""
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 2))
    y = x[:, 0] - x[:, 1] + 0.1 * random.normal(size=300)
    x[0] = extreme
    problem = problem_of(x.astype(dtype), y)
    problem.model.double()
    solve(problem)
    np.testing.assert_allclose(problem.model.weight.detach()[0], [1, -1], atol=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_a_sum_of_skewed_columns_is_still_known_for_rounding(seed):
    random = np.random.default_rng(seed)
    x = np.exp(3 * random.normal(size=(300, 2)))
    y = x[:, 0] + random.normal(size=300)
    problem = problem_of(np.c_[x, x.sum(1)].astype(np.float32), y)
    solve(problem)
    assert problem.model.weight.abs().max() < 1.01


@pytest.mark.parametrize("work", [0, 1e11])
def test_a_column_that_varies_by_rounding_alone_gets_no_weight(work, monkeypatch):
    monkeypatch.setattr("riskzoo_optimizers.convex.design._MOST_WHITENING_WORK", work)
    x, y = clean(0)
    problem = problem_of(np.c_[x, 0.7 + 2.3e-16 * (np.arange(400) % 5)], y)
    solve(problem)
    assert abs(problem.model.weight[0, -1]) < 1e-3


@pytest.mark.parametrize("risk", ["mean", "cvar:alpha=0.5", "entropic:t=0.1"])
@pytest.mark.parametrize("extreme", [1e4, 1e6, 1e9, 1e15])
def test_an_extreme_feature_on_the_right_side_leaves_a_classifier_alone(risk, extreme):
    random = np.random.default_rng(0)
    y = np.arange(300) % 2
    x = random.normal(size=(300, 2)) + 3 * np.c_[y, 0 * y]
    tame, spoiled = x.copy(), x.copy()
    tame[1, 0], spoiled[1, 0] = 30, extreme
    problems = problem_of(tame, y, risk), problem_of(spoiled, y, risk)
    for problem in problems:
        solve(problem)
    assert objective_of(problems[1]) == pytest.approx(objective_of(problems[0]), rel=1e-5)
    torch.testing.assert_close(*(outputs_of(each)[2:] for each in problems), atol=0.01, rtol=0)


def test_extreme_features_on_both_sides_cost_only_the_column_that_is_wrong():
    random = np.random.default_rng(0)
    y = np.arange(300) % 2
    x = random.normal(size=(300, 2)) + 2 * y[:, None]
    expected = problem_of(x[2:, :1], y[2:])
    x[1, 0] = x[0, 1] = 1e9
    problem = problem_of(x, y)
    solve(problem), solve(expected)
    torch.testing.assert_close(outputs_of(problem)[2:], outputs_of(expected), atol=1e-3, rtol=0)


def test_a_penalised_classifier_under_a_robust_risk_ignores_flipped_labels():
    x, y = rows(2, 400)
    flipped = np.where(x[:, 0] > np.quantile(x[:, 0], 0.85), 1, y)
    accuracies = {}
    for risk in ("mean", "inverted_cvar:alpha=0.75"):
        registry.get("lbfgs").solve(problem := problem_of(x, flipped, risk, 0.01))
        accuracies[risk] = (problem.model(problem.inputs).argmax(1).numpy() == y).mean()
    assert accuracies["inverted_cvar:alpha=0.75"] > max(accuracies["mean"], 0.9)
