"""The solvers under third parties' losses, against scikit-learn and SciPy."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from optimizers.convex.problems import objective_of, problem_of, rows
from scipy.optimize import minimize
from sklearn.linear_model import GammaRegressor, PoissonRegressor, QuantileRegressor
from torch import nn
from torch.nn import functional

from riskzoo_core import OptimizerPlan, UnsuitableError, registry

SMOOTH = frozenset({"convex", "smooth"})


class Poisson:
    """It is negative for large counts, and overflows after a careless step."""

    traits = SMOOTH

    def __call__(self, outputs, targets):
        return outputs[:, 0].exp() - targets * outputs[:, 0]


class Gamma:
    traits = SMOOTH

    def __call__(self, outputs, targets):
        return outputs[:, 0] + targets * (-outputs[:, 0]).exp()


class Huber:
    traits = SMOOTH

    def __call__(self, outputs, targets):
        return functional.huber_loss(outputs[:, 0], targets, reduction="none")


class Expectile:
    traits, degree = SMOOTH, 2

    def __call__(self, outputs, targets):
        errors = outputs[:, 0] - targets
        return errors.square() * (0.1 + 0.8 * (errors < 0).double())


class Quartic:
    traits, degree = SMOOTH, 4

    def __call__(self, outputs, targets):
        return (outputs[:, 0] - targets) ** 4


class SmoothedLabels:
    traits = SMOOTH | {"classification"}

    def __call__(self, outputs, targets):
        return functional.cross_entropy(outputs, targets, reduction="none", label_smoothing=0.1)


def pinball(outputs, targets):
    errors = targets - outputs[:, 0]
    return torch.maximum(0.9 * errors, -0.1 * errors)


def focal(outputs, targets):
    surprise = functional.cross_entropy(outputs, targets, reduction="none")
    return (-surprise).expm1().square() * surprise


def solved(x, y, loss, risk="mean", l2=0.0, optimizer="auto"):
    problem = replace(problem_of(x, y, risk, l2), loss=loss)
    plan = OptimizerPlan(optimizer, problem)
    report = plan.build().solve(problem)
    assert (report["converged"], report["notes"]) == (True, [])
    assert report["objective"] == pytest.approx(objective_of(problem), rel=1e-9)
    return problem, plan.spec


def weights_of(problem):
    return problem.model.weight.detach().numpy()[0]


def lowest_nearby(problem):
    """Search from the solution, by a method that needs neither gradients nor smoothness."""
    parameters = list(problem.model.parameters())

    def objective(flat):
        nn.utils.vector_to_parameters(torch.tensor(flat), parameters)
        return objective_of(problem)

    start = nn.utils.parameters_to_vector(parameters).detach().numpy()
    return minimize(objective, start, method="Nelder-Mead", options={"maxfev": 400}).fun


@pytest.mark.parametrize("optimizer", ["auto", "newton:method=cg", "newton:method=lbfgs", "lbfgs"])
@pytest.mark.parametrize("level", [0.05, 3, 1e6])
@pytest.mark.parametrize(("loss", "peer"), [(Poisson, PoissonRegressor), (Gamma, GammaRegressor)])
def test_a_log_link_matches_scikit_learn(loss, peer, level, optimizer):
    x, random = rows(1, 400)[0], np.random.default_rng(1)
    means = level * np.exp(x @ [1.5, -0.5, 0])
    y = random.poisson(means) * 1.0 if loss is Poisson else random.gamma(2, means / 2)
    problem, spec = solved(x, y, loss(), optimizer=optimizer)
    assert spec == optimizer.replace("auto", "newton")
    expected = peer(alpha=0, tol=1e-10, solver="newton-cholesky").fit(x, y / level).coef_
    np.testing.assert_allclose(weights_of(problem), expected, atol=1e-2 if ":" in spec else 2e-4)


@pytest.mark.parametrize("risk", ["mean", "cvar:alpha=0.3", "entropic:t=1e-7"])
@pytest.mark.parametrize(
    "loss", [Huber(), Expectile(), Quartic(), "absolute"], ids=registry.spec_of
)
@pytest.mark.parametrize(("scale", "l2"), [(0.01, 0), (30, 0.05)])
def test_the_optimum_holds_in_any_units_and_with_a_penalty(loss, risk, scale, l2):
    x, y = rows(1)
    problem, spec = solved(x, scale * y + 1000, loss, risk, l2)
    exact = "interior_point" if loss == "absolute" else "newton"
    assert spec == ("lbfgs" if "entropic" in risk else exact)
    assert objective_of(problem) == pytest.approx(lowest_nearby(problem), rel=1e-5)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_plain_function_goes_to_lbfgs(scale):
    x, y = rows(1)
    problem, spec = solved(x, scale * y, pinball)
    expected = QuantileRegressor(quantile=0.9, alpha=0).fit(x, y).coef_
    assert spec == "lbfgs"
    np.testing.assert_allclose(weights_of(problem) / scale, expected, atol=1e-3)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("loss", [SmoothedLabels(), focal], ids=registry.spec_of)
def test_other_losses_of_classes(loss, classes):
    problem, spec = solved(*rows(classes), loss, "cvar:alpha=0.6", 0.01)
    assert spec == ("lbfgs" if loss is focal else "newton")
    assert objective_of(problem) == pytest.approx(lowest_nearby(problem), rel=1e-6)


def test_a_loss_with_a_minimum_gets_no_penalty_on_separable_classes():
    x, y = rows(2)
    problem, _ = solved(x + 6 * np.eye(3)[y], y, SmoothedLabels())
    assert objective_of(problem) == pytest.approx(lowest_nearby(problem), rel=1e-7)


@pytest.mark.parametrize("loss", [Huber(), "absolute", pinball], ids=registry.spec_of)
def test_a_robust_loss_does_not_care_how_extreme_a_target_is(loss):
    def weights(extreme):
        x, y = rows(1, 123)
        y[7] = extreme
        return weights_of(solved(x, y, loss)[0])

    np.testing.assert_allclose(weights(1e8), weights(100), atol=1e-3)


def test_a_float32_loss_is_converted_or_left_to_another_optimizer():
    x, y = rows(2)
    x, weight = x.astype(np.float32), torch.tensor([1.0, 3.0])
    module = nn.CrossEntropyLoss(weight, reduction="none")
    assert OptimizerPlan("auto", replace(problem_of(x, y), loss=module)).spec == "lbfgs"
    assert module.weight.dtype == torch.float32
    closure = replace(problem_of(x, y), loss=lambda outputs, targets: module(outputs, targets))
    assert OptimizerPlan("auto", closure).spec == "first_order"


def test_a_loss_that_is_already_reduced_is_refused():
    problem = replace(problem_of(*rows(2)), loss=nn.CrossEntropyLoss())
    with pytest.raises(UnsuitableError, match="one loss a row"):
        OptimizerPlan("lbfgs", problem)


@pytest.mark.parametrize("risk", ["cvar", "extremile"])
def test_newton_proves_its_result_where_the_loss_is_linear_on_the_whole_tail(risk):
    x, y = rows(1, 500)
    exact, other = (solved(x, 1e4 * y, Huber(), risk, 0, name)[0] for name in ("newton", "lbfgs"))
    assert objective_of(exact) == pytest.approx(objective_of(other), rel=1e-7)
