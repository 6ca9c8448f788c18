import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import load_wine
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.utils.estimator_checks import check_estimator

from riskzoo_integrations.sklearn import BoostedRiskClassifier, BoostedRiskRegressor, risk_scorer

FOLDS_SPLIT_COPIES = "Repeated rows may fall into several folds, and a weighted row cannot."


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        BoostedRiskRegressor(rounds=20, rate=0.3),
        BoostedRiskClassifier(rounds=20, rate=0.3),
        BoostedRiskRegressor("cvar:alpha=0.5", estimator=LinearRegression(), rounds=5),
    ],
)
def test_scikit_learns_checks(model):
    expected = {"check_sample_weight_equivalence_on_dense_data": FOLDS_SPLIT_COPIES}
    results = check_estimator(model, expected_failed_checks=expected, on_fail=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


def test_text_categories_and_blanks_are_features_and_survive_a_pickle():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": rng.choice(list("abc"), 600), "size": rng.choice([1, np.nan], 600)})
    y = X.shop.map({"a": 0, "b": 10, "c": 3}) + 100 * X["size"].isna()
    model = pickle.loads(pickle.dumps(BoostedRiskRegressor(rate=0.3, rounds=50).fit(X, y)))
    new = pd.DataFrame({"shop": pd.Categorical(["c", "b", "new"]), "size": [1, None, 1]})
    assert model.predict(new)[:2] == pytest.approx([3, 110], abs=0.3)
    assert -1 < model.predict(new)[2] < 11


def test_the_tail_of_an_estimator_that_memorises_its_rows_is_improved():
    rng = np.random.default_rng(1)
    X = rng.uniform(size=(4000, 2))
    y = 10 * (rng.random(4000) < 0.05) + X[:, 0]
    forest = ExtraTreesRegressor(10, random_state=0)
    model = BoostedRiskRegressor("cvar:alpha=0.02", estimator=forest, rate=0.3)
    model.fit(X[:2000], y[:2000])
    score = risk_scorer("cvar:alpha=0.02")
    # The forest's training losses are all 0. Halfway up the jump, each error is about 5.
    assert -score(model, X[2000:], y[2000:]) < 0.6 * -score(model.estimator_, X[2000:], y[2000:])


def test_the_worst_class_of_a_classifier_is_improved():
    rng = np.random.default_rng(2)
    y = rng.choice(["common", "rare"], 4000, p=[0.9, 0.1])
    X = rng.normal(size=(4000, 1)) + (y == "rare")[:, None]
    model = BoostedRiskClassifier("worst_group", estimator=LogisticRegression())
    model.fit(X[:2000], y[:2000], row_groups=y[:2000])
    rare = X[2000:][y[2000:] == "rare"]
    assert np.mean(model.estimator_.predict(rare) == "rare") < 0.1
    assert np.mean(model.predict(rare) == "rare") == pytest.approx(0.69, abs=0.12)


class Witness(RegressorMixin, BaseEstimator):
    """Fails if asked about a person it has seen, or a time that is not later. X holds the two."""

    def fit(self, X, y):
        self.people_, self.latest_ = set(X[:, 0]), X[:, 1].max()
        return self

    def predict(self, X):
        assert not self.people_ & set(X[:, 0])
        assert X[:, 1].min() > self.latest_
        return np.zeros(len(X))


def test_the_estimator_never_sees_the_cluster_or_the_time_that_it_predicts():
    X = np.column_stack([np.arange(600) % 50, np.arange(600) // 50])
    model = BoostedRiskRegressor(estimator=Witness(), rounds=5)
    model.fit(X, np.sin(np.arange(600)), clusters=X[:, 0], times=X[:, 1])
    assert model.estimator_.latest_ == 11


def test_weights_move_the_fit():
    X, y = np.zeros((40, 1)), np.arange(40) % 2
    model = BoostedRiskRegressor().fit(X, y, sample_weight=0.5 + y)
    assert model.predict(X[:1]) == pytest.approx([0.75])


def test_classes_that_nearly_separate_do_not_give_overconfident_probabilities():

    X, y = load_wine(return_X_y=True)
    chances = cross_val_predict(BoostedRiskClassifier(), X, y, cv=3, method="predict_proba")
    # 178 rows cannot support odds of a billion to one, and guessing would score log(3).
    assert chances.max(1).mean() < 1 - 1e-3
    assert log_loss(y, chances) < np.log(3) / 3


@pytest.mark.parametrize("estimator", [None, DummyRegressor()])
def test_exposure_multiplies_a_predicted_rate(estimator):
    rng = np.random.default_rng(0)
    x, years = rng.integers(0, 2, (1500, 1)), rng.uniform(0, 3, 1500)
    model = BoostedRiskRegressor(loss="poisson", estimator=estimator, rate=0.3)
    model.fit(x, rng.poisson(years * (1 + 3 * x[:, 0])), exposure=years)
    assert model.predict([[0], [1]]) == pytest.approx([1, 4], rel=0.1)
    assert model.predict([[1]], exposure=[0.5]) == pytest.approx(model.predict([[1]]) / 2)


def test_a_missing_time_is_refused():
    x = np.arange(40.0)
    with pytest.raises(ValueError, match="times has a missing value"):
        BoostedRiskRegressor().fit(x[:, None], x, times=np.where(x == 3, np.nan, x))
