import json
import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from optimizers.convex.problems import (
    TwoTails,
    cvxpy_optimum,
    objective_of,
    outputs_of,
    problem_of,
    rows,
)
from torch import nn

from riskzoo_core import registry
from riskzoo_core.errors import RiskzooError, UnsuitableError
from riskzoo_optimizers.convex import design


def solve(problem, spec="newton"):
    report = registry.get(spec).solve(problem)
    json.dumps(report, allow_nan=False)
    return report


@pytest.mark.parametrize("outputs", [1, 2, 3])
@pytest.mark.parametrize(
    ("alpha", "l2", "weighted", "bias"),
    [(1, 0, True, True), (0.5, 0, False, True), (0.45, 0.01, True, False), (0.31, 0.1, True, True)],
)
def test_the_optimum_is_that_of_cvxpy(outputs, alpha, l2, weighted, bias):
    x, y = rows(outputs)
    weights = np.random.default_rng(1).exponential(size=len(y)) if weighted else None
    problem = problem_of(x, y, f"cvar:alpha={alpha}", l2, weights, bias)
    optimum = cvxpy_optimum(problem, {alpha: 1})
    for method, tol in (("newton", 1e-8), ("cg", 1e-5), ("lbfgs", 1e-5)):
        report = solve(problem, f"newton:method={method}")
        assert (report["method"], report["converged"], report["notes"]) == (method, True, [])
        assert report["gap"] <= tol * report["objective"]
        assert report["objective"] == pytest.approx(objective_of(problem), rel=1e-12)
        assert report["objective"] == pytest.approx(optimum, rel=tol + 1e-6)


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_third_partys_spectrum_is_solved_with_weights_that_its_call_does_not_take(outputs):
    problem = problem_of(*rows(outputs), TwoTails(), 0.01, np.linspace(0.1, 3, 120))
    optimum = cvxpy_optimum(problem, {1: 0.5, 0.25: 0.5})
    assert solve(problem)["objective"] == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("risk", ["extremile", "exponential_spectral"])
def test_a_smooth_spectrum_is_solved_as_the_mixture_of_cvars_that_it_is(risk):
    n = 24
    problem = problem_of(*rows(1, n), risk)
    levels = torch.linspace(0, 1, n + 1, dtype=torch.float64)
    steps = np.diff(problem.risk.cumulative_spectrum(levels).diff().numpy(), prepend=0)
    tails = {(n - i) / n: step * (n - i) for i, step in enumerate(steps)}
    assert solve(problem)["objective"] == pytest.approx(cvxpy_optimum(problem, tails), rel=1e-6)


@pytest.mark.parametrize("outputs", [1, 2, 3])
@pytest.mark.parametrize("spec", ["newton:tol=0.3", "newton:tol=0.01", "newton:method=lbfgs"])
def test_the_gap_bounds_the_true_distance_even_when_stopped_early(outputs, spec):
    problem = problem_of(*rows(outputs), "cvar:alpha=0.4", epochs=8)
    optimum = solve(problem, "newton:tol=1e-10")["objective"]
    report = solve(problem, spec)
    assert 1e-9 < objective_of(problem) - optimum <= report["gap"]
    assert report["converged"] != any("proved only" in note for note in report["notes"])


@pytest.mark.parametrize("outputs", [1, 2, 3])
@pytest.mark.parametrize("risk", ["mean", "cvar:alpha=0.4", "extremile"])
def test_integer_weights_equal_repeated_rows(outputs, risk):
    x, y = rows(outputs)
    counts = np.random.default_rng(2).integers(0, 4, len(y))
    repeated = problem_of(x.repeat(counts, 0), y.repeat(counts), risk, 0.01)
    x[counts == 0] = np.nan
    weighted = problem_of(x, y, risk, 0.01, counts)
    assert solve(weighted)["objective"] == pytest.approx(solve(repeated)["objective"], rel=1e-8)
    torch.testing.assert_close(weighted.model.weight, repeated.model.weight, atol=1e-6, rtol=0)


def test_the_units_and_origins_of_features_and_target_change_nothing():
    x, y = rows(1)
    plain = problem_of(x, y, "cvar")
    scaled = problem_of(x * [1e-9, 1, 1e9] + [0, 1e6, 0], 1000 * y + 1e8, "cvar")
    assert solve(scaled)["objective"] == pytest.approx(1e6 * solve(plain)["objective"], rel=1e-7)
    restored = (outputs_of(scaled) - 1e8) / 1000
    torch.testing.assert_close(restored, outputs_of(plain), atol=1e-4, rtol=0)


def test_powers_of_one_feature_are_solved_as_well_as_an_orthogonal_basis():
    t = np.linspace(0, 1, 300)
    y = np.sin(9 * t) + 0.1 * np.random.default_rng(0).normal(size=300)
    powers = problem_of(t[:, None] ** np.arange(1, 13), y, "cvar")
    legendre = problem_of(np.polynomial.legendre.legvander(2 * t - 1, 12)[:, 1:], y, "cvar")
    assert np.linalg.cond(powers.inputs) > 1e8
    assert solve(powers)["converged"]
    assert objective_of(powers) == pytest.approx(solve(legendre)["objective"], rel=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("outputs", [1, 2])
def test_redundant_and_empty_columns_get_small_weights(outputs, dtype):
    x, y = rows(outputs)
    hot = np.eye(4)[np.arange(len(y)) % 3]
    lean = problem_of(np.c_[x, hot[:, :2]], y, "cvar:alpha=0.5")
    padded = np.c_[x, x[:, 0] / 3 + x[:, 1], np.full(len(y), 0.1), hot].astype(dtype)
    redundant = problem_of(padded, y, "cvar:alpha=0.5")
    assert solve(redundant)["converged"]
    assert objective_of(redundant) == pytest.approx(solve(lean)["objective"], rel=1e-5)
    assert redundant.model.weight.abs().max() < 5
    assert not redundant.model.weight[:, [4, 8]].any()


@pytest.mark.parametrize("whiten", [True, False])
@pytest.mark.parametrize(("n", "d"), [(15, 40), (40, 15)])
def test_ridge_has_its_closed_form_for_wide_and_tall_rows(n, d, whiten, monkeypatch):
    if not whiten:
        monkeypatch.setattr(design, "_MOST_WHITENING_WORK", 0)
    x, y = rows(1, n, d)
    x *= np.linspace(0.1, 10, d)
    problem, centred = problem_of(x, y, l2=0.3), x - x.mean(0)
    solve(problem)
    expected = np.linalg.solve(centred.T @ centred + n * 0.3 / 2 * np.eye(d), centred.T @ y)
    np.testing.assert_allclose(problem.model.weight.detach()[0], expected, atol=1e-9)


@pytest.mark.parametrize("outputs", [2, 3])
@pytest.mark.parametrize("risk", ["mean", "cvar"])
def test_separable_classes_get_moderate_weights_and_a_note(outputs, risk):
    x, y = rows(outputs)
    problem = problem_of(x + 6 * np.eye(3)[y], y, risk)
    report = solve(problem)
    assert report["converged"]
    assert report["added_l2"] == 1e-4
    assert "no minimiser" in report["notes"][0]
    assert outputs_of(problem).argmax(1).tolist() == y.tolist()
    assert problem.model.weight.abs().max() < 5


def test_a_category_of_one_class_leaves_the_other_weights_right():
    x, y = rows(2)
    rare = np.isin(np.arange(len(y)), [0, 2])
    problem, others = problem_of(np.c_[x, rare], y), problem_of(x[~rare], y[~rare])
    report = solve(problem)
    assert report["converged"]
    assert "rare category" in report["notes"][0]
    assert problem.model.weight.abs().max() < 20
    solve(others)
    torch.testing.assert_close(problem.model.weight[:, :3], others.model.weight, atol=1e-4, rtol=0)


@pytest.mark.parametrize("outputs", [2, 3])
def test_noisy_labels_give_exactly_the_constant_model(outputs):
    x, y = rows(outputs, 600)
    y[::5] = (y[::5] + 1) % outputs
    problem = problem_of(x, y, "cvar:alpha=0.1")
    report = solve(problem)
    assert report["converged"]
    assert report["objective"] == pytest.approx(math.log(outputs))
    assert not outputs_of(problem).any()


@pytest.mark.parametrize(("n", "slope"), [(1, 1), (50, 0), (50, 3)])
@pytest.mark.parametrize("l2", [0, 1e-30])
def test_a_perfect_fit_is_found(n, slope, l2):
    x, _ = rows(1, n)
    problem = problem_of(x, slope * x[:, 0] + 7, "cvar", l2)
    assert solve(problem)["converged"]
    assert objective_of(problem) < 1e-12


def test_a_tail_of_less_than_one_row_gives_the_midrange():
    problem = problem_of(np.zeros((4, 1)), np.array([0.0, 1, 2, 10]), "cvar:alpha=1e-9")
    assert solve(problem)["objective"] == pytest.approx(25)
    assert problem.model.bias.item() == pytest.approx(5)


def test_many_coefficients_are_left_to_conjugate_gradients():
    x, y = rows(30, 600, 120)
    report = solve(problem_of(x, y, "cvar:alpha=0.5", 0.05))
    assert (report["method"], report["converged"]) == ("cg", True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_model_keeps_its_type_and_device_and_the_rows_are_unchanged(dtype, device):
    x, y = rows(2)
    inputs = torch.tensor(x).to(device, dtype)
    problem = problem_of(inputs, torch.tensor(y, device=device), "extremile")
    exact = problem_of(inputs.cpu().double(), y, "extremile")
    solve(problem), solve(exact)
    torch.testing.assert_close(problem.model.weight, exact.model.weight.to(device, dtype))
    assert inputs.cpu().double().equal(exact.inputs)


def test_a_solution_that_the_models_type_cannot_hold_is_reported():
    x, y = rows(1)
    problem = problem_of(torch.tensor(x + 200).bfloat16(), y)
    assert "torch.bfloat16" in solve(problem)["notes"][0]


class FalselyConvex(TwoTails):
    def cumulative_spectrum(self, levels):
        return levels.sqrt()


@pytest.mark.parametrize(
    "change",
    [
        {"risk": registry.get("entropic")},
        {"risk": registry.get("trimmed")},
        {"risk": FalselyConvex()},
        {"loss": "absolute"},
        {"model": nn.Sequential(nn.Linear(3, 1))},
        {"model": nn.Linear(3, 1).requires_grad_(False)},
    ],
)
@pytest.mark.parametrize("solver", ["newton", "prospect"])
def test_other_problems_are_refused(solver, change):
    with pytest.raises(UnsuitableError, match=r"^It "):
        solve(replace(problem_of(*rows(1)), **change), solver)


@pytest.mark.parametrize("weights", [[1, -1, 1], [0, 0, 0], [1, math.nan, 1], [1, 1]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(RiskzooError, match="weights"):
        solve(problem_of(*rows(1, 3), weights=weights))


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_rows_that_are_not_finite_are_refused(bad):
    x, y = rows(1)
    y[5] = bad
    with pytest.raises(RiskzooError, match="targets"):
        solve(problem_of(x, y))
    x[5, 0] = bad
    with pytest.raises(RiskzooError, match="features"):
        solve(problem_of(x, rows(1)[1]))


@pytest.mark.parametrize("spec", ["newton:tol=0", "newton:method=sgd", "prospect:smoothing=0"])
def test_bad_settings_are_refused(spec):
    with pytest.raises(RiskzooError, match="must be"):
        registry.get(spec)


@pytest.mark.slow
@pytest.mark.parametrize("risk", ["cvar", "extremile"])
@pytest.mark.parametrize("outputs", [1, 2])
def test_a_million_rows_need_under_five_times_their_memory(outputs, risk):
    x, y = rows(outputs, 10**6, 20)
    problem = problem_of((x + 2 * np.eye(20)[y] if outputs == 2 else x).astype(np.float32), y, risk)
    tracemalloc.start()
    report = solve(problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report["converged"]
    assert report["steps"] < 40
    assert peak < 5 * problem.inputs.nbytes


@pytest.mark.slow
@pytest.mark.parametrize("risk", ["mean", "cvar:alpha=0.5", "cvar:alpha=0.1", "extremile"])
@pytest.mark.parametrize(("name", "target"), [("adult-train", "income"), ("rand-health", "meddol")])
def test_real_tables_are_solved_to_the_tolerance(data_dir, name, target, risk):
    from riskzoo_core import train

    # RAND keeps the columns that sum to its target but for one, so it is nearly singular.
    drop = ("inpdol",) if target == "meddol" else ()
    table = registry.get("table", path=data_dir / f"{name}.csv.gz", target=target, drop=drop)
    run = train(table, risk, "newton", confidence=None)
    assert run.training["converged"]
    assert run.training["steps"] < 150
    collapses = (name, risk) == ("adult-train", "cvar:alpha=0.1")
    assert any("collapsed" in note for note in run.notes) == collapses
