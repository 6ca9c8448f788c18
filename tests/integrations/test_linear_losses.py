"""Linear fits under each loss, against independent solvers."""

import pickle

import numpy as np
import pytest
import sklearn
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, QuantileRegressor, TweedieRegressor
from sklearn.model_selection import KFold, cross_val_score

from riskzoo_core import RiskzooError
from riskzoo_integrations.sklearn import RiskClassifier, RiskRegressor, risk_scorer

N = 120
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 3)) * [1, 30, 0.1] + [0, 100, 0]
WEIGHTS, EXPOSURE = RNG.exponential(size=N), RNG.uniform(0.1, 2, N)
MEAN = EXPOSURE * np.exp(X @ [0.5, 0.01, -3] - 0.5)
COUNTS = RNG.poisson(MEAN).astype(float)
AMOUNTS = RNG.gamma(2, 500 * MEAN)
LINKED = [
    ("poisson", 1, COUNTS),
    ("tweedie:power=1.5", 1.5, AMOUNTS * (COUNTS > 0)),
    ("gamma", 2, AMOUNTS),
]
linked = pytest.mark.parametrize(("loss", "power", "y"), LINKED, ids=[x[0] for x in LINKED])


def cvar_optimum(cp, losses, alpha):
    """Minimise Rockafellar and Uryasev's form of the weighted CVaR."""
    threshold = cp.Variable()
    tail = WEIGHTS / WEIGHTS.sum() @ cp.pos(losses - threshold) / alpha
    return cp.Problem(cp.Minimize(threshold + tail)).solve(solver="CLARABEL")


def linear_output(cp):
    return (X - X.mean(0)) / X.std(0) @ cp.Variable(3) + cp.Variable()


@linked
@pytest.mark.parametrize("l2", [0, 0.3])
def test_the_mean_deviance_with_exposure_is_scikit_learns_model_of_the_rate(loss, power, y, l2):
    # The deviance of a total is that of its rate, times the exposure to the power 2 - p.
    weights = WEIGHTS * EXPOSURE ** (2 - power)
    alpha = l2 / 2 * WEIGHTS.sum() / weights.sum()
    peer = TweedieRegressor(power=power, alpha=alpha, solver="newton-cholesky", tol=1e-12)
    peer.fit(X, y / EXPOSURE, weights)
    ours = RiskRegressor(loss=loss, l2=l2).fit(X, y, WEIGHTS, exposure=EXPOSURE)
    assert ours.diagnostics_["optimizer"] == "newton"
    np.testing.assert_allclose(ours.predict(X), peer.predict(X), rtol=1e-3)
    ours = pickle.loads(pickle.dumps(ours))
    np.testing.assert_allclose(ours.predict(X, EXPOSURE), peer.predict(X) * EXPOSURE, rtol=1e-3)


@linked
def test_the_cvar_of_a_deviance_matches_cvxpy(loss, power, y):
    cp = pytest.importorskip("cvxpy")
    y = y / y.mean()
    logs = linear_output(cp) + np.log(EXPOSURE)
    if power == 1:
        half = cp.exp(logs) - cp.multiply(y, logs) + y * np.log(y + (y == 0)) - y
    elif power == 2:
        half = logs + cp.multiply(y, cp.exp(-logs)) - np.log(y) - 1
    else:
        half = 2 * cp.exp(logs / 2) + 2 * cp.multiply(y, cp.exp(-logs / 2)) - 4 * np.sqrt(y)
    model = RiskRegressor("cvar:alpha=0.2", loss=loss).fit(X, y, WEIGHTS, exposure=EXPOSURE)
    reached = -risk_scorer("cvar:alpha=0.2", loss)(model, X, y, WEIGHTS, exposure=EXPOSURE)
    assert reached == pytest.approx(cvar_optimum(cp, 2 * half, 0.2), rel=1e-6)


@pytest.mark.parametrize("loss", ["squared", "huber:delta=0.7", "pinball:q=0.9", "squared_log"])
def test_the_cvar_of_an_error_matches_cvxpy(loss):
    cp = pytest.importorskip("cvxpy")
    errors = (np.log1p(COUNTS) if loss == "squared_log" else COUNTS) - linear_output(cp)
    formulas = {"h": cp.huber(errors, 0.7) / 2, "p": cp.maximum(0.9 * errors, -0.1 * errors)}
    expected = cvar_optimum(cp, formulas.get(loss[0], cp.square(errors)), 0.2)
    model = RiskRegressor("cvar:alpha=0.2", loss=loss).fit(X, COUNTS, WEIGHTS)
    reached = -risk_scorer("cvar:alpha=0.2", loss)(model, X, COUNTS, WEIGHTS)
    assert reached == pytest.approx(expected, rel=1e-6)


def test_the_cvar_of_smoothed_labels_matches_cvxpy():
    cp = pytest.importorskip("cvxpy")
    y, logits = X[:, 0] + np.sin(np.arange(N)) / 2 > 0, linear_output(cp)
    losses = cp.logistic(logits) - cp.multiply(0.1 + 0.8 * y, logits)
    model = RiskClassifier("cvar:alpha=0.7", loss="label_smoothing:epsilon=0.2").fit(X, y, WEIGHTS)
    assert model.diagnostics_["optimizer"] == "newton"
    reached = -risk_scorer("cvar:alpha=0.7", model.loss)(model, X, y, WEIGHTS)
    assert reached == pytest.approx(cvar_optimum(cp, losses, 0.7), rel=1e-6)


@pytest.mark.parametrize("q", [0.1, 0.5, 0.9])
def test_the_mean_pinball_loss_is_quantile_regression(q):
    peer = QuantileRegressor(quantile=q, alpha=0).fit(X, AMOUNTS, WEIGHTS)
    ours = RiskRegressor(loss=f"pinball:q={q}").fit(X, AMOUNTS, WEIGHTS)
    np.testing.assert_allclose(ours.predict(X), peer.predict(X), atol=1e-5 * AMOUNTS.std())


def test_the_mean_squared_log_error_is_least_squares_on_logarithms():
    peer = LinearRegression().fit(X, np.log1p(AMOUNTS))
    ours = RiskRegressor(loss="squared_log").fit(X, AMOUNTS)
    np.testing.assert_allclose(ours.predict(X), np.expm1(peer.predict(X)), rtol=1e-6)


@pytest.mark.parametrize(
    ("loss", "metric", "keywords"),
    [
        ("poisson", metrics.mean_poisson_deviance, {}),
        ("gamma", metrics.mean_gamma_deviance, {}),
        ("tweedie:power=1.2", metrics.mean_tweedie_deviance, {"power": 1.2}),
        ("pinball:q=0.8", metrics.mean_pinball_loss, {"alpha": 0.8}),
        ("squared_log", metrics.mean_squared_log_error, {}),
    ],
)
def test_the_scorer_takes_predictions_in_the_units_of_the_target(loss, metric, keywords):
    model = DummyRegressor().fit(X, AMOUNTS)
    expected = metric(AMOUNTS, model.predict(X), sample_weight=WEIGHTS, **keywords)
    assert risk_scorer("mean", loss)(model, X, AMOUNTS, WEIGHTS) == pytest.approx(-expected)


def test_cross_validation_routes_the_exposure():
    scorer, (kept, held) = risk_scorer("mean", "poisson"), next(KFold(2).split(X))
    with sklearn.config_context(enable_metadata_routing=True):
        model = RiskRegressor(loss="poisson").set_fit_request(exposure=True)
        given = {"exposure": EXPOSURE}
        (score,) = cross_val_score(
            model, X, COUNTS, scoring=scorer, cv=[(kept, held)], params=given
        )
    model.fit(X[kept], COUNTS[kept], exposure=EXPOSURE[kept])
    predicted = model.predict(X[held], EXPOSURE[held])
    assert score == pytest.approx(-metrics.mean_poisson_deviance(COUNTS[held], predicted))


def test_what_a_loss_cannot_take_is_refused():
    with pytest.raises(RiskzooError, match=r"Row 1 .* target -1: the poisson loss needs"):
        RiskRegressor(loss="poisson").fit(X[:2], [1, -1])
    with pytest.raises(RiskzooError, match="log link"):
        RiskRegressor().fit(X, COUNTS).predict(X, EXPOSURE)
    negative = DummyRegressor(strategy="constant", constant=-2).fit(X, COUNTS)
    with pytest.raises(RiskzooError, match="cannot score the prediction -2"):
        risk_scorer("mean", "poisson")(negative, X, COUNTS)
