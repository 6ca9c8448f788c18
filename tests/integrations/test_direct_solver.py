"""The estimators' direct path gives the general solver's result, or leaves the data to it."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge

from riskzoo_core import RiskzooError
from riskzoo_integrations.sklearn import RiskClassifier, RiskRegressor

ESTIMATORS = {
    "squared": RiskRegressor(),
    "logistic": RiskClassifier(),
    "poisson": RiskRegressor(loss="poisson"),
    "gamma": RiskRegressor(loss="gamma"),
}


def table(kind, n=300):
    random = np.random.default_rng(0)
    x = random.normal(size=(n, 3))
    scores = x @ [1, -0.5, 0.2]
    targets = {
        "squared": scores + random.standard_t(3, n),
        "logistic": scores + random.logistic(size=n) > 1,
        "poisson": random.poisson(5 * np.exp(scores)),
        "gamma": random.gamma(2, np.exp(scores)),
    }
    return x, targets[kind]


def fit_both(estimator, x, y, **keywords):
    """Return the method that the default took, once its fit has matched the general solver's."""
    ours = clone(estimator).fit(x, y, **keywords)
    general = clone(estimator).set_params(optimizer="newton:tol=1e-10").fit(x, y, **keywords)
    scores = [(x @ each.coef_.T + each.intercept_) for each in (ours, general)]
    np.testing.assert_allclose(*scores, rtol=1e-5, atol=1e-5)
    assert ours.diagnostics_["objective"] == pytest.approx(general.diagnostics_["objective"])
    assert ours.diagnostics_.keys() == general.diagnostics_.keys()
    return ours.diagnostics_["method"]


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize(
    ("n", "l2", "intercept", "weighted"),
    [(300, 0, True, False), (300, 0.1, False, True), (2000, 0.01, True, True)],
)
def test_ordinary_data_is_solved_directly(kind, n, l2, intercept, weighted):
    x, y = table(kind, n)
    keywords = {"sample_weight": np.arange(n) % 3} if weighted else {}
    if kind == "poisson":
        keywords["exposure"] = 1 + np.arange(n) % 5
    estimator = clone(ESTIMATORS[kind]).set_params(l2=l2, fit_intercept=intercept)
    assert fit_both(estimator, x * [1e4, 1, 1e-3] + [0, 20, 0], y, **keywords) == "direct"


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize(
    "column",
    [
        lambda x: x[:, 0] + x[:, 1],
        lambda x: x[:, 0] + 1e-6 * x[:, 1] ** 2,
        lambda x: 1.7e9 + x[:, 0] ** 2,
        lambda x: np.full(len(x), 0.1),
    ],
    ids=["repeated", "nearly repeated", "timestamp", "constant"],
)
def test_ill_conditioned_columns_are_left_to_the_general_solver(kind, column):
    x, y = table(kind)
    assert fit_both(ESTIMATORS[kind], np.c_[x, column(x)], y) == "newton"


@pytest.mark.parametrize("extreme", [1e3, 1e8, 1e15])
def test_an_extreme_feature_of_a_well_classified_row_changes_nothing(extreme):
    x, y = table("logistic")
    others = RiskClassifier().fit(x[1:], y[1:])
    x[0], y[0] = [extreme, 0, 0], True
    np.testing.assert_allclose(RiskClassifier().fit(x, y).coef_, others.coef_, atol=1e-4)


def several_classes(n):
    random = np.random.default_rng(0)
    x = random.normal(size=(n, 3)) + random.normal(size=(n, 1))
    logits = x @ random.normal(size=(3, 4)) + [0, 1, 2, -2]
    return x, (logits + random.gumbel(size=logits.shape)).argmax(1)


@pytest.mark.parametrize(
    ("intercept", "weighted", "extreme"), [(True, False, 0), (False, True, 0), (True, True, 1e7)]
)
@pytest.mark.parametrize("l2", [1e-6, 0.01])
def test_several_classes_reach_the_general_solvers_optimum(l2, intercept, weighted, extreme):
    x, y = several_classes(2000)
    estimator = RiskClassifier(l2=l2, fit_intercept=intercept)
    if extreme:
        x[1] = [extreme, 0, 0]
        y[1] = clone(estimator).fit(x[2:], y[2:]).predict(x[1:2])[0]
    weights = np.arange(len(y)) % 3 if weighted else None
    ours = clone(estimator).fit(x, y, weights)
    exact = estimator.set_params(optimizer="newton:tol=1e-10").fit(x, y, weights)
    assert extreme or ours.diagnostics_["method"] == "direct"
    assert ours.diagnostics_["objective"] == pytest.approx(exact.diagnostics_["objective"], 1e-8)
    np.testing.assert_allclose(ours.coef_, exact.coef_, atol=3e-4)
    np.testing.assert_allclose(ours.intercept_, exact.intercept_, atol=3e-4)


def test_a_category_of_one_class_still_gets_its_warning():
    x, y = table("logistic")
    with pytest.warns(ConvergenceWarning, match="separated"):
        RiskClassifier().fit(np.c_[x, y & (x[:, 0] > 1.5)], y)


@pytest.mark.parametrize("noise", [1, 0.01])
@pytest.mark.parametrize("intercept", [True, False])
def test_sparse_ridge_is_within_its_gap_of_the_dense_solution(noise, intercept):
    random, weights = np.random.default_rng(0), 1.0 + np.arange(600) % 3
    x = np.c_[5 + random.normal(size=600), np.eye(150)[random.integers(150, size=600)]]
    y = x @ random.normal(size=151) + noise * random.normal(size=600)
    ours = RiskRegressor(l2=1e-5, fit_intercept=intercept).fit(sparse.csr_array(x), y, weights)
    exact = Ridge(1e-5 * weights.sum() / 2, fit_intercept=intercept).fit(x, y, weights)
    found, least = (
        np.average((each.predict(x) - y) ** 2, weights=weights) + 5e-6 * each.coef_ @ each.coef_
        for each in (ours, exact)
    )
    assert ours.diagnostics_["method"] == "direct"
    assert found - least <= ours.diagnostics_["gap"] <= 1e-8 * found


def test_a_target_that_the_loss_forbids_is_still_refused():
    with pytest.raises(RiskzooError, match="0 or more"):
        RiskRegressor(loss="poisson").fit(*table("squared"))
