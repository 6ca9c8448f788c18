import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from optimizers.convex.problems import TwoTails, rows
from scipy import sparse
from scipy.optimize import minimize
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator

from riskzoo_core import registry
from riskzoo_core.errors import RiskzooError
from riskzoo_integrations.sklearn import (
    BoostedRiskRegressor,
    RiskClassifier,
    RiskRegressor,
    risk_scorer,
)

WEIGHTS = np.random.default_rng(5).exponential(size=120)
COUNTS = np.arange(120) % 4


def own_risk(losses):
    """A third party's risk that is a bare function."""
    return losses.mean() + losses.std() / 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [RiskRegressor, RiskClassifier])
@pytest.mark.parametrize(
    "risk", ["mean", *(pytest.param(r, marks=pytest.mark.slow) for r in ("cvar", "extremile"))]
)
def test_scikit_learns_checks_all_pass(kind, risk):
    results = check_estimator(kind(risk), on_fail=None)
    others = {r["check_name"]: r["status"] for r in results if r["status"] != "passed"}
    # scikit-learn skips this one for every estimator unless SCIPY_ARRAY_API is set.
    assert others in ({}, {"check_array_api_input": "skipped"})
    assert len(results) > 50


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l2", [0, 0.5])
def test_the_mean_is_ridge(l2, intercept, weights):
    x, y = rows(1)
    x, total = x * [1, 100, 0.01] + 3, len(y) if weights is None else weights.sum()
    peer = Ridge(total * l2 / 2) if l2 else LinearRegression()
    peer.set_params(fit_intercept=intercept).fit(x, y, weights)
    ours = RiskRegressor(l2=l2, fit_intercept=intercept).fit(x, y, weights)
    np.testing.assert_allclose(ours.coef_, peer.coef_, rtol=1e-8)
    assert ours.intercept_ == pytest.approx(peer.intercept_, rel=1e-8)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_mean_is_logistic_regression(classes, intercept, weights):
    x, y = rows(classes)
    x, y = x * [1, 10, 0.1], np.array(["b", "c", "a"])[y]
    total = len(y) if weights is None else weights.sum()
    peer = LogisticRegression(C=1 / (total * 0.02), solver="newton-cg", tol=1e-12)
    peer.set_params(fit_intercept=intercept).fit(x, y, weights)
    ours = RiskClassifier(l2=0.02, fit_intercept=intercept).fit(x, y, weights)
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.intercept_, peer.intercept_, atol=1e-6)
    np.testing.assert_allclose(ours.predict_proba(x), peer.predict_proba(x), atol=1e-6)
    assert ours.predict(x).tolist() == peer.predict(x).tolist()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("apart", [0, 6])
def test_the_default_classifier_does_not_depend_on_units(apart):
    x, y = rows(2)
    x += apart * np.eye(3)[y]
    other = x * [1e-6, 1, 1e6] + 100
    plain, scaled = RiskClassifier().fit(x, y), RiskClassifier().fit(other, y)
    np.testing.assert_allclose(scaled.predict_proba(other), plain.predict_proba(x), atol=1e-6)


def test_a_search_over_a_pipeline_on_a_frame_pickles():
    x, y = rows(3)
    frame = pd.DataFrame(x, columns=["a", "b", "c"]).assign(site=[f"s{i % 20}" for i in range(120)])
    labels = pd.Series(y).map({0: "low", 1: "mid", 2: "high"})
    encode = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    grid = {"riskclassifier__l2": [0.01, 100], "riskclassifier__risk": ["mean", "extremile"]}
    pipeline = make_pipeline(encode, RiskClassifier())
    search = GridSearchCV(pipeline, grid, scoring=risk_scorer("cvar:alpha=0.8"), cv=2)
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        search.fit(frame, labels)
    assert sparse.issparse(search.best_estimator_[0].transform(frame))
    assert search.best_params_["riskclassifier__l2"] == 0.01
    assert (pickle.loads(pickle.dumps(search)).predict(frame) == labels).mean() > 0.8


@pytest.mark.parametrize(
    ("risk", "intercept"),
    [(own_risk, True), (own_risk, False), ("entropic:t=0.001", True), ("trimmed:alpha=0.1", True)],
)
def test_other_risks_reach_the_stated_objective_in_the_users_units(risk, intercept):
    x, y = rows(1)
    x, y, l2 = x * [1, 30, 0.01] + [0, 50, 0], 10 * y, 0.5

    def objective(point):
        errors = torch.tensor(x @ point[:3] + intercept * point[3] - y)
        return registry.as_risk(risk)(errors**2).item() + l2 / 2 * point[:3] @ point[:3]

    state = torch.get_rng_state()
    model = RiskRegressor(risk, l2=l2, fit_intercept=intercept, epochs=700).fit(x, y)
    assert torch.get_rng_state().equal(state)
    assert model.diagnostics_["optimizer"] != "newton"
    found = np.append(model.coef_, model.intercept_)
    assert objective(found) <= 1.002 * minimize(objective, found, method="Nelder-Mead").fun


def test_a_classifier_trains_under_a_bare_function_with_the_same_penalty():
    x, y = rows(2)
    bare = RiskClassifier(lambda losses: losses.mean(), l2=0.1, epochs=400).fit(x, y)
    np.testing.assert_allclose(bare.coef_, RiskClassifier(l2=0.1).fit(x, y).coef_, atol=1e-3)


@pytest.mark.parametrize("risk", [TwoTails(), "entropic:t=0.05", "trimmed"])
def test_integer_weights_equal_repeated_rows_under_every_solver(risk):
    x, y = rows(1)
    model = RiskRegressor(risk, epochs=60)
    weighted = model.fit(x, y, COUNTS).coef_
    repeated = model.fit(x.repeat(COUNTS, 0), y.repeat(COUNTS)).coef_
    np.testing.assert_allclose(weighted, repeated, atol=1e-4)
    assert abs(weighted - model.fit(x, y).coef_).max() > 0.01


def test_a_solver_that_calls_a_spectral_risk_without_weights_gets_repeated_rows():
    x, y = rows(1)
    model = RiskRegressor(TwoTails(), loss="absolute")
    repeated = model.fit(x.repeat(COUNTS, 0), y.repeat(COUNTS)).coef_
    np.testing.assert_allclose(model.fit(x, y, COUNTS).coef_, repeated, atol=1e-4)
    with pytest.raises(RiskzooError, match="whole numbers"):
        BoostedRiskRegressor(TwoTails(), rounds=5).fit(x, y, WEIGHTS)


def test_steps_honour_any_weights_under_a_risk_that_takes_none():
    x, y = rows(1)
    bare = RiskRegressor(lambda losses: losses.mean(), epochs=600).fit(x, y, WEIGHTS)
    exact = LinearRegression().fit(x, y, WEIGHTS).coef_
    ignored = LinearRegression().fit(x, y).coef_
    assert np.linalg.norm(bare.coef_ - exact) < 0.1 * np.linalg.norm(ignored - exact)


def test_the_worst_group_is_served_however_small():
    x, y, labels = np.zeros((10, 1)), np.array([0.0] * 9 + [4]), ["many"] * 9 + ["few"]
    model = RiskRegressor("worst_group")
    with pytest.raises(RiskzooError, match="row_groups"):
        model.fit(x, y)
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        assert model.fit(x, y, row_groups=labels).intercept_ == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"l2": -1}, "l2 must"),
        ({"l2": "1"}, "l2 must"),
        ({"fit_intercept": "no"}, "fit_intercept must"),
        ({"epochs": 0}, "epochs must"),
        ({"risk": "cvra"}, "Did you mean 'cvar'"),
        ({"risk": "trimmed", "optimizer": "newton"}, "does not suit"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(RiskzooError, match=message):
        RiskRegressor(**parameters).fit(*rows(1))


def test_a_sparse_matrix_too_large_to_make_dense_is_fitted():
    X, y = sparse.eye_array(40_000, format="csr"), np.arange(40_000.0)
    with pytest.raises(RiskzooError, match="4 GiB"):
        RiskRegressor(optimizer="prospect").fit(X, y)
    np.testing.assert_allclose(RiskRegressor().fit(X, y).predict(X), y, atol=0.01)


@pytest.mark.parametrize("loss", ["absolute", lambda outputs, y: (outputs[:, 0] - y).abs()])
def test_a_loss_is_a_spec_or_a_function(loss):
    x = np.repeat([[0.0], [1.0]], 5, axis=0)
    y = 100 * np.array([1, 2, 3, 4, 50, 11, 12, 13, 14, 15.0])
    assert RiskRegressor(loss=loss).fit(x, y).predict([[0], [1]]) == pytest.approx(
        [300, 1300], rel=0.01
    )


@pytest.mark.parametrize("optimizer", ["auto", "first_order"])
def test_a_robust_estimator_ignores_typos(optimizer):
    x, y = rows(1)
    clean, y[:3] = LinearRegression().fit(x, y), 1e6
    model = RiskRegressor("trimmed:alpha=0.05", optimizer=optimizer, epochs=500).fit(x, y)
    assert np.std(model.predict(x) - clean.predict(x)) < 0.2 * np.std(clean.predict(x))
