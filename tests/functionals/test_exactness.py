"""Values and gradients against oracles that share no code with the risks."""

import numpy as np
import pytest
import torch
from functionals.oracles import DUALS, exact, gradient_in_weights
from functionals.zoo import (
    EXTREME,
    GROUPED,
    USUAL,
    build,
    draw_losses,
    on_both_paths,
    taking,
    value_and_gradient,
)
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from riskzoo_core import registry

TOLERANCE = {torch.float64: 1e-9, torch.float32: 2e-5}


def draw_case(rng, kind, rows):
    """Return losses, the keywords to pass, and the weights that those amount to."""
    shape = (rows, rng.choice([1, 2, 5, 8, 10, 11]))
    losses, keywords, weights = draw_losses(rng, shape), {}, np.ones(shape)
    if kind in ("counts", "both"):
        weights = rng.integers(0, 4, shape).astype(float)
    elif kind == "reals":
        weights = rng.lognormal(size=shape)
    weights[:, 0] = 1
    if kind in ("counts", "reals", "both"):
        keywords["weights"] = torch.tensor(weights)
    if kind in ("mask", "both"):
        mask = rng.random(shape) < 0.7
        mask[:, 0] = True
        keywords["mask"], weights = torch.tensor(mask), weights * mask
    losses[weights == 0] = rng.choice([np.nan, np.inf, -np.inf, 1e30])
    return losses, keywords, weights


def check_against_oracle(spec, seed, rows):
    rng, risk = np.random.default_rng(seed), registry.get(spec)
    for kind in ["plain", "plain", "mask", "counts", "reals", "both"]:
        losses, keywords, weights = draw_case(rng, kind, rows)
        results = [exact(spec, *row) for row in zip(losses, weights, strict=True)]
        values, gradients = (np.array(part) for part in zip(*results, strict=True))
        for path in ["host", "device"]:
            for dtype, tolerance in TOLERANCE.items():
                close = {"rtol": tolerance, "atol": tolerance, "err_msg": f"{kind} {path} {dtype}"}
                tensor, dim = torch.tensor(losses, dtype=dtype), -1 if rows > 1 else None
                with taking(path):
                    value, gradient = value_and_gradient(risk, tensor, dim=dim, **keywords)
                    if path == "host":
                        assert_allclose(risk(tensor, dim=dim, **keywords), values, **close)
                assert value.dtype == gradient.dtype == dtype
                assert_allclose(value, values, **close)
                assert_allclose(gradient, gradients, **close)


@pytest.mark.parametrize("spec", USUAL + EXTREME)
def test_value_and_gradient_match_the_definition(spec):
    for seed in range(1 if spec.partition(":")[0] in DUALS else 4):
        check_against_oracle(spec, seed, rows=1 + seed % 2)


@pytest.mark.slow
@pytest.mark.parametrize("spec", USUAL + EXTREME)
def test_value_and_gradient_match_on_many_more_inputs(spec):
    for seed in range(100, 112):
        check_against_oracle(spec, seed, rows=1 + seed % 2)


@on_both_paths
@pytest.mark.parametrize("spec", [*USUAL, "trimmed:alpha=0.5", "entropic:t=1e-08"])
def test_gradient_in_the_weights(spec, path):
    losses = np.array([0.3, 2.0, -1.0, 2.0, 0.7, 3.5, 0.3, 1.1])
    weights = torch.tensor(np.random.default_rng(0).uniform(0.2, 1, 8), requires_grad=True)
    with taking(path):
        registry.get(spec)(losses, weights=weights).backward()
    expected = gradient_in_weights(spec, losses, weights.detach())
    assert_allclose(weights.grad, expected, atol=1e-7)


@on_both_paths
@pytest.mark.parametrize("spec", GROUPED)
@pytest.mark.parametrize("seed", range(12))
def test_group_risks_match_a_loop_over_the_groups(seed, spec, path):
    rng = np.random.default_rng(seed)
    losses, keywords, weights = draw_case(rng, ["plain", "both", "reals"][seed % 3], rows=2)
    groups = rng.integers(0, 3, losses.shape) * [1, 10**9, -1, 0.5][seed % 4]
    with taking(path):
        value, gradient = value_and_gradient(
            registry.get(spec), losses, groups=torch.tensor(groups), dim=1, **keywords
        )
    for i, (x, w, g) in enumerate(zip(losses, weights, groups, strict=True)):
        shares = [w * (g == code) / w[g == code].sum() for code in set(g[w > 0])]
        means = np.array([share[w > 0] @ x[w > 0] for share in shares])
        chosen = np.isclose(means, means.max()) | (spec == "group_balanced")
        assert value[i].item() == pytest.approx(means[chosen].mean())
        assert_allclose(gradient[i], np.array(shares)[chosen].mean(0))


@on_both_paths
@pytest.mark.parametrize("spec", GROUPED)
def test_gradient_of_group_risks_in_the_weights(spec, path):
    losses = torch.tensor([0.3, 2.0, -1.0, 2.0, 0.7, 3.5], dtype=torch.float64, requires_grad=True)
    weights = torch.linspace(0.5, 2, 6, dtype=torch.float64, requires_grad=True)
    with taking(path):
        assert torch.autograd.gradcheck(
            lambda x, w: build(spec, 6)(x, weights=w), (losses, weights)
        )


@pytest.mark.parametrize(
    "spec",
    [
        "cvar:alpha=0.23",
        "evar:alpha=0.3",
        "smooth_cvar:alpha=0.2,temperature=0.3",
        "cressie_read:rho=0.7,k=2",
        "cressie_read:alpha=0.3,k=3",
    ],
)
def test_worst_case_matches_a_convex_solver(spec):
    cp = pytest.importorskip("cvxpy")
    n, risk = 30, registry.get(spec)
    losses = np.random.default_rng(1).normal(size=n)
    q = cp.Variable(n, nonneg=True)
    objective, constraints = q @ losses, [cp.sum(q) == 1]
    if risk.name == "cvar":
        constraints.append(q <= 1 / (risk.alpha * n))
    elif risk.name == "evar":
        constraints.append(cp.sum(cp.rel_entr(q, 1 / n)) <= -np.log(risk.alpha))
    elif risk.name == "smooth_cvar":
        inside = risk.alpha * n * q
        entropy = cp.sum(cp.entr(inside) + cp.entr(1 - inside)) / n
        objective += risk.temperature / risk.alpha * entropy
    else:
        k = risk.k
        constraints.append(cp.sum((n * q) ** k - k * n * q + k - 1) / n <= k * (k - 1) * risk.rho)
    best = cp.Problem(cp.Maximize(objective), constraints).solve("CLARABEL")
    value, gradient = value_and_gradient(risk, losses)
    assert value.item() == pytest.approx(best, abs=1e-6)
    assert_allclose(gradient, q.value, atol=1e-4)


@on_both_paths
@pytest.mark.parametrize("outlier", [1e6, 1e11, 1e18])
@pytest.mark.parametrize("k", [50, 10_000])
def test_cressie_read_weights_are_the_worst_case_beside_a_huge_outlier(path, outlier, k):
    """The other losses then crowd at the threshold, where the weights jump."""
    losses = np.append(np.random.default_rng(0).exponential(size=59), outlier)
    spec = f"cressie_read:alpha=0.1,k={k}"
    with taking(path):
        value, gradient = value_and_gradient(registry.get(spec), losses)
    weights, best = gradient.numpy(), exact(spec, losses, np.ones(60))[0]
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1, abs=1e-12)
    divergence = (logsumexp(k * np.log(60 * weights[weights > 0])) - np.log(60)) / (k - 1)
    assert divergence <= -np.log(0.1) + 1e-6
    assert_allclose([value, weights @ losses], best, rtol=1e-6)


@pytest.mark.parametrize("alpha", [1e-300, 0.001, 0.1, 0.5, 1 - 1e-6])
def test_the_chi_square_formula_agrees_with_the_search(alpha):
    rng, risk = np.random.default_rng(0), registry.get("cressie_read", alpha=alpha)
    usual = rng.normal(size=200)
    samples = [usual, usual.round(), usual > 0, usual + 1e12, usual * 1e-150, usual * 1e150]
    samples += [np.exp(9 * usual), -np.exp(9 * usual), -(3.0 ** np.arange(200))]
    for losses in np.array(samples):
        value, gradient = value_and_gradient(risk, losses)
        expected, slopes = value_and_gradient(risk, losses[None], dim=1)
        assert_allclose(value, expected[0], rtol=1e-9, atol=1e-12 * np.abs(losses).mean())
        assert_allclose(gradient, slopes[0], atol=1e-9)


@pytest.mark.parametrize("spec", USUAL + EXTREME)
@pytest.mark.parametrize("n", [3000, pytest.param(70_000, marks=pytest.mark.slow)])
def test_long_inputs_agree_across_paths_and_precisions(spec, n):
    rng, risk = np.random.default_rng(n), registry.get(spec)
    rows = [rng.normal(size=n), rng.pareto(1.0, n), rng.normal(size=n).round(1)]
    losses = torch.tensor(np.array(rows), dtype=torch.float32)
    with taking("device"):
        value, gradient = value_and_gradient(risk, losses.double(), dim=-1)
    assert_allclose(gradient.sum(-1), 1, atol=1e-6)
    for rows, dim in [(slice(None), -1), (2, None)]:
        found, slopes = value_and_gradient(risk, losses[rows], dim=dim)
        assert_allclose(found, value[rows], rtol=2e-5, atol=2e-6)
        assert_allclose(risk(losses[rows], dim=dim), value[rows], rtol=2e-5, atol=2e-6)
        error = (slopes - gradient[rows]).abs().sum(-1) / gradient[rows].abs().sum(-1)
        assert error.max() < 2e-5
