import numpy as np
import pytest
import torch
from optimizers.convex.problems import problem_of, rows

from riskzoo_core import registry
from riskzoo_optimizers.convex.hessian import Hessian
from riskzoo_optimizers.convex.linear_problem import LinearProblem
from riskzoo_optimizers.convex.smoothing import Point, Smoothed
from riskzoo_optimizers.convex.spectrum import Spectrum

RISKS = ["mean", "cvar:alpha=0.3", "cvar:alpha=0.01", "extremile"]


@pytest.mark.parametrize("spec", RISKS)
def test_the_projection_is_that_on_the_permutations_of_the_spectrum(spec):
    cp = pytest.importorskip("cvxpy")
    n, risk = 9, registry.get(spec)
    point = 2 * np.random.default_rng(0).normal(size=n).round(1)
    levels = torch.linspace(0, 1, n + 1, dtype=torch.float64)
    mixing = cp.Variable((n, n), nonneg=True)
    mixed = mixing @ (n * risk.cumulative_spectrum(levels).diff().numpy())
    doubly_stochastic = [cp.sum(mixing, 0) == 1, cp.sum(mixing, 1) == 1]
    cp.Problem(cp.Minimize(cp.sum_squares(mixed - point)), doubly_stochastic).solve("CLARABEL")
    densities = Spectrum(risk, np.full(n, 1 / n)).project(point).densities
    np.testing.assert_allclose(densities, mixed.value, atol=1e-4)


@pytest.mark.parametrize("spec", RISKS)
@pytest.mark.parametrize("size", [0.1, 10, 1e12])
def test_weighted_projections_are_allowed_and_nearest(spec, size):
    random, risk = np.random.default_rng(3), registry.get(spec)
    masses = random.dirichlet(np.full(200, 0.5))
    spectrum, point = Spectrum(risk, masses), size * random.normal(size=200).round(1)
    densities = spectrum.project(point).densities
    assert masses @ densities == pytest.approx(1, abs=1e-12)
    # The risk is the support function of the allowed set, which characterises a projection.
    for losses in (densities, *random.normal(size=(5, 200))):
        value = risk(losses, weights=masses).item()
        assert spectrum.value(losses) == pytest.approx(value, abs=1e-9)
        assert (masses * densities) @ losses <= value + 1e-9
    away = point - densities
    assert (masses * densities) @ away == pytest.approx(spectrum.value(away), abs=1e-9 * size)


@pytest.mark.parametrize("outputs", [1, 2, 3])
@pytest.mark.parametrize("spec", ["cvar:alpha=0.3", "extremile"])
def test_derivatives_match_finite_differences(outputs, spec):
    random = np.random.default_rng(4)
    linear = LinearProblem(problem_of(*rows(outputs), spec, 0.1, random.exponential(size=120)))
    objective = Smoothed(linear, np.ones(120), 0.5)
    at, step = random.normal(size=(2, *linear.shape))
    here, up, down = (Point(objective, at + length * step) for length in (0, 1e-6, -1e-6))
    assert len(here.projection.pooled)
    assert np.vdot(here.gradient, step) == pytest.approx((up.value - down.value) / 2e-6, rel=1e-6)
    change = (up.gradient - down.gradient) / 2e-6
    hessian = Hessian(here)
    np.testing.assert_allclose(hessian.written_out() @ step.T.ravel(), change.T.ravel(), atol=1e-6)
    np.testing.assert_allclose(hessian @ step, change, atol=1e-6)
