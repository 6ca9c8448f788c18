import numpy as np
import pytest
import torch
from optimizers.convex.problems import rows
from scipy.special import expit
from sklearn import config_context
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from riskzoo_core.errors import RiskzooError
from riskzoo_integrations.sklearn import RiskRegressor, risk_scorer

WEIGHTS = np.linspace(0, 2, 120)
X, Y = np.zeros((10, 1)), np.arange(1, 11)
ZERO = DummyRegressor(strategy="constant", constant=0).fit(X, Y)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    ("estimator", "outputs", "loss", "name", "offset"),
    [
        (Ridge(), 1, None, "neg_mean_squared_error", 0),
        (Ridge(), 1, "absolute", "neg_mean_absolute_error", 0),
        (LogisticRegression(), 2, None, "neg_log_loss", 0),
        (DecisionTreeClassifier(random_state=0), 3, None, "neg_log_loss", 0),
        (LinearSVC(), 3, "zero_one", "accuracy", -1),
    ],
)
def test_the_mean_is_scikit_learns_own_score(estimator, outputs, loss, name, offset, weights):
    estimator.fit(*rows(outputs, seed=1))
    expected = get_scorer(name)(estimator, *rows(outputs), sample_weight=weights) + offset
    assert risk_scorer("mean", loss)(estimator, *rows(outputs), weights) == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["absolute", lambda truth, guess: truth - guess])
def test_a_fractional_tail_is_exact(loss):
    assert risk_scorer("cvar:alpha=0.25", loss)(ZERO, X, Y) == pytest.approx(-9.2)
    assert risk_scorer("cvar:alpha=0.25", "absolute")(ZERO, X, Y[:, None]) == pytest.approx(-9.2)


def test_decision_values_serve_as_logits():
    x, y = rows(2)
    model = LinearSVC().fit(x, y)
    expected = -log_loss(y, expit(model.decision_function(x)))
    assert risk_scorer("mean")(model, x, y) == pytest.approx(expected)


def test_a_fold_may_lack_a_class_or_hold_a_new_one():
    model = DummyClassifier().fit(X[:4], ["a", "b", "c", "c"])
    assert risk_scorer("mean")(model, X[:1], ["c"]) == pytest.approx(np.log(0.5))
    assert risk_scorer("mean")(model, X[:1], ["z"]) == pytest.approx(np.log(2.0**-52))


def test_a_risk_without_weights_repeats_rows_or_refuses():
    scorer, counts = risk_scorer(torch.median), np.arange(10) % 3
    assert scorer(ZERO, X, Y, counts) == scorer(ZERO, X.repeat(counts, 0), Y.repeat(counts))
    assert scorer(ZERO, X, Y, counts / 7) == scorer(ZERO, X, Y, counts)
    with pytest.raises(RiskzooError, match="whole numbers"):
        scorer(ZERO, X, Y, np.sqrt(counts))


@pytest.mark.parametrize("routing", [False, True])
def test_a_weighted_search_weighs_its_scores(routing):
    scoring = {"ours": risk_scorer("mean"), "theirs": get_scorer("neg_mean_squared_error")}
    with config_context(enable_metadata_routing=routing):
        model = RiskRegressor()
        if routing:
            model.set_fit_request(sample_weight=True)
            scoring["theirs"].set_score_request(sample_weight=True)
        search = GridSearchCV(model, {"l2": [0, 1]}, scoring=scoring, refit=False, cv=2)
        results = search.fit(*rows(1), sample_weight=WEIGHTS).cv_results_
    np.testing.assert_allclose(results["mean_test_ours"], results["mean_test_theirs"])


def test_groups_are_routed_to_the_scorer():
    with config_context(enable_metadata_routing=True):
        scorer, labels = risk_scorer("worst_group", "absolute"), {"row_groups": Y % 2}
        scores = cross_val_score(ZERO, X, Y, scoring=scorer, cv=KFold(2), params=labels)
    assert scores.tolist() == pytest.approx([-3, -8])


def test_a_wrong_loss_is_named():
    with pytest.raises(RiskzooError, match="Did you mean 'squared'"):
        risk_scorer("mean", "square")
    with pytest.raises(RiskzooError, match="does not suit"):
        risk_scorer("mean", "cross_entropy")(ZERO, X, Y)
    with pytest.raises(RiskzooError, match="a value a row"):
        risk_scorer("mean", lambda truth, guess: 1.0)(ZERO, X, Y)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    ("estimator", "classes", "metric", "name"),
    [
        (LinearSVC(), 2, "auc", "roc_auc"),
        (LogisticRegression(), 3, "auc", "roc_auc_ovr"),
        (LogisticRegression(), 2, "brier", "neg_brier_score"),
        (LogisticRegression(), 2, "recall", "recall"),
        (LinearSVC(), 3, "balanced_accuracy", "balanced_accuracy"),
    ],
)
def test_metrics_match_scikit_learn(estimator, classes, metric, name, weights):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(120, 2)), rng.integers(classes, size=120)
    estimator.fit(x, y)
    expected = get_scorer(name)(estimator, x, y, sample_weight=weights)
    assert risk_scorer(metric)(estimator, x, y, sample_weight=weights) == pytest.approx(expected)


def test_metrics_of_groups_and_of_totals():
    always = DummyClassifier(strategy="constant", constant=True).fit(X, Y > 3)
    assert risk_scorer("worst_group_accuracy")(always, X, Y > 3, row_groups=Y > 4) == 0.25
    ones = DummyRegressor(strategy="constant", constant=1).fit(X, Y)
    assert risk_scorer("bias")(ones, X, Y, exposure=1.5 * Y) == pytest.approx(-0.5)
