"""Sparse features, wide features and warm starts give the optimum of the plain solver."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from optimizers.convex.problems import objective_of, outputs_of, problem_of, rows
from scipy.sparse import csr_array

from riskzoo_core import registry
from riskzoo_optimizers.convex import descent, preconditioner
from riskzoo_optimizers.convex.matrix import exclusive_runs
from riskzoo_tables import SparseRows


def with_levels(outputs, risk, l2, bias=True, weights=None):
    """Return one problem twice: with two categories written out, and with them sparse."""
    (x, y), random = rows(outputs, 300), np.random.default_rng(5)
    hot = np.hstack([np.eye(count)[random.integers(count, size=300)] for count in (4, 15)])
    dense, sparse = (problem_of(np.c_[x, hot], y, risk, l2, weights, bias) for _ in range(2))
    return dense, replace(sparse, inputs=SparseRows(torch.tensor(x), csr_array(hot)))


def solve(problem, spec="newton"):
    report = registry.get(spec).solve(problem)
    assert report["converged"]
    return report


@pytest.mark.parametrize(("outputs", "l2"), [(1, 0), (1, 0.01), (2, 0.01), (3, 0.01)])
@pytest.mark.parametrize("risk", ["mean", "cvar:alpha=0.4", "extremile"])
def test_sparse_features_give_the_same_optimum(outputs, l2, risk):
    weights = np.random.default_rng(1).integers(0, 4, 300)
    dense, sparse = with_levels(outputs, risk, l2, outputs != 2, weights)
    optimum, report = solve(dense)["objective"], solve(sparse)
    assert report["method"] == "cg"
    assert report["objective"] == pytest.approx(optimum, rel=2e-8)
    assert objective_of(replace(dense, model=sparse.model)) == pytest.approx(optimum, rel=2e-8)


@pytest.mark.parametrize("spec", ["newton", "newton:method=newton", "lbfgs"])
@pytest.mark.parametrize("cells", [0, 100])
def test_every_method_takes_sparse_features_even_without_room_to_factorise(
    spec, cells, monkeypatch
):
    monkeypatch.setattr(preconditioner, "_MOST_CELLS", cells)
    dense, sparse = with_levels(1, "mean", 0.01)
    assert solve(sparse, spec)["objective"] == pytest.approx(solve(dense)["objective"], rel=1e-7)


def test_without_a_penalty_a_row_with_no_level_counts_as_the_average_one():
    dense, sparse = with_levels(1, "mean", 0)
    solve(sparse)
    effects = dense.inputs[:, 3:] * sparse.model.weight.detach()[0, 3:]
    assert [part.sum().item() for part in effects.split([4, 15], 1)] == pytest.approx(
        [0, 0], abs=1e-9
    )


def test_runs_of_columns_that_share_no_row():
    cells = csr_array(np.array([[1, 0, 0, 1, 1], [0, 1, 1, 0, 0], [0, 0, 0, 0, 0]]))
    assert exclusive_runs(cells) == [slice(0, 2), slice(2, 4), slice(4, 5)]


@pytest.mark.parametrize("l2", [1e-9, 1e-3])
def test_unwhitened_features_that_nearly_repeat_one_another_are_solved(l2):
    x, y = rows(1, 400, 120)
    x = x[:, :1] + 1e-3 * x
    rough, exact = problem_of(x, y, l2=l2), problem_of(x, y, l2=l2)
    report = solve(rough, "newton:method=cg")
    assert objective_of(rough) - solve(exact)["objective"] <= report["gap"] + 1e-9


@pytest.mark.parametrize("outputs", [1, 2, 3])
@pytest.mark.parametrize("spec", ["newton", "newton:method=cg", "lbfgs"])
def test_a_warm_start_saves_steps_and_changes_no_result(outputs, spec):
    x, y = rows(outputs)
    problem = problem_of(100 * x + 50, y, "mean", 0.01)
    cold, before = solve(problem, spec), outputs_of(problem)
    warm = solve(replace(problem, warm_start=True), spec)
    assert warm["steps"] <= min(cold["steps"], 3)
    torch.testing.assert_close(outputs_of(problem), before, atol=1e-2, rtol=0)


@pytest.mark.parametrize("start", [0.0, 1e30, float("nan")])
@pytest.mark.parametrize("outputs", [1, 3])
def test_any_start_leads_to_the_optimum(outputs, start):
    _, problem = with_levels(outputs, "cvar:alpha=0.4", 0.01)
    optimum = solve(problem)["objective"]
    solve(replace(problem, l2=0.1))
    problem.model.weight.data += start
    assert solve(replace(problem, warm_start=True))["objective"] == pytest.approx(optimum, rel=2e-8)


def test_a_start_that_gets_an_extreme_row_wrong_is_not_taken():
    x, y = rows(2, 2000)
    problem = problem_of(x, y)
    solve(problem)
    problem.inputs[0] = torch.tensor([-50.0, 50.0, 0.0])
    warm = solve(replace(problem, warm_start=True))
    assert warm == solve(problem)


@pytest.mark.parametrize("risk", ["mean", "cvar:alpha=0.5"])
def test_more_classes_than_features_give_the_optimum_of_the_whole_hessian(risk):
    random = np.random.default_rng(0)
    y = np.arange(200) % 10
    problem = problem_of(
        random.normal(size=(200, 2)) + random.normal(size=(10, 2))[y], y, risk, 0.01
    )
    found = solve(problem, "newton:method=cg,tol=1e-8")["objective"]
    assert found == pytest.approx(solve(problem)["objective"], rel=2e-8)


@pytest.mark.parametrize("risk", ["mean", "cvar:alpha=0.5"])
def test_a_rough_solve_is_sooner_and_within_its_gap(risk):
    exact, rough = (problem_of(*rows(3), risk, 0.01, rough=flag) for flag in (False, True))
    optimum, report = solve(exact), solve(rough)
    assert report["steps"] < optimum["steps"]
    assert report["objective"] - optimum["objective"] <= report["gap"] <= 0.01 * report["objective"]


def many_classes(risk, l2=0.0, lone_category=False):
    random, y = np.random.default_rng(0), np.arange(1500) % 12
    x = random.normal(size=(1500, 10)) + random.normal(size=(12, 10))[y] / 2
    if lone_category:
        x = np.c_[x, (y == 0) & (np.arange(1500) < 100)]
    return problem_of(x, y, risk, l2)


@pytest.mark.parametrize(("risk", "l2"), [("mean", 0), ("mean", 0.01), ("cvar:alpha=0.8", 0.01)])
@pytest.mark.parametrize("rough_steps", [2, 40])
def test_many_classes_reach_one_optimum_whenever_the_whole_hessian_takes_over(
    risk, l2, rough_steps, monkeypatch
):
    monkeypatch.setattr(descent, "_MOST_ROUGH_STEPS", rough_steps)
    found, exact = many_classes(risk, l2), many_classes(risk, l2)
    assert solve(found)["method"] == "cg"
    solve(exact, "newton:method=newton")
    assert objective_of(found) == pytest.approx(objective_of(exact), rel=2e-8)
    torch.testing.assert_close(outputs_of(found), outputs_of(exact), atol=2e-3, rtol=0)


def test_among_many_classes_a_category_of_one_class_gets_its_note():
    report = solve(many_classes("mean", lone_category=True))
    assert report["method"] == "cg"
    assert "rare category" in report["notes"][0]
