import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.calibration import calibration_curve

from riskzoo_assessment import as_measure, verdict_of
from riskzoo_core import RiskzooError, assess, registry
from riskzoo_core.testing import checks_for

RNG = np.random.default_rng(0)
N = 600
SHARES = expit(RNG.normal(-0.5, 1.5, N)).round(2).clip(0.01, 0.99)
Y = (RNG.random(N) < SHARES).astype(int)
WEIGHTS, GROUPS = RNG.lognormal(size=N) * (RNG.random(N) > 0.1), RNG.choice(["f", "m"], N)
MATRIX = softmax(RNG.normal(size=(N, 3)), 1)
CLASSES = (np.log(MATRIX) + RNG.gumbel(size=(N, 3))).argmax(1)

REFERENCES = {
    "accuracy": lambda y, p, w: metrics.accuracy_score(y, p >= 0.3, sample_weight=w),
    "auc": lambda y, p, w: metrics.roc_auc_score(y, p, sample_weight=w),
    "balanced_accuracy": lambda y, p, w: metrics.balanced_accuracy_score(
        y, p >= 0.3, sample_weight=w
    ),
    "bias": lambda y, p, w: np.average(p, weights=w) / np.average(y, weights=w),
    "brier": lambda y, p, w: metrics.brier_score_loss(y, p, sample_weight=w),
    "false_positive_rate": lambda y, p, w: (
        1 - metrics.recall_score(1 - y, p < 0.3, sample_weight=w)
    ),
    "precision": lambda y, p, w: metrics.precision_score(y, p >= 0.3, sample_weight=w),
    "recall": lambda y, p, w: metrics.recall_score(y, p >= 0.3, sample_weight=w),
}


def one(spec, **given):
    return assess(risks=spec, **given).records()[0]


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_two_classes_match_scikit_learn_overall_and_by_group(weights):
    given = {"targets": Y, "probabilities": SHARES, "threshold": 0.3, "weights": weights}
    result = assess(None, list(REFERENCES), GROUPS, **given)
    for row in result.records():
        rows = np.arange(N) if row["group"] is None else np.flatnonzero(row["group"] == GROUPS)
        own = None if weights is None else weights[rows]
        assert row["value"] == pytest.approx(REFERENCES[row["metric"]](Y[rows], SHARES[rows], own))
        assert row["low"] < row["value"] < row["high"]
        assert row["n"] == len(rows)
        if row["group"] is None:
            assert as_measure(row["metric"]).of(result.of()) == pytest.approx(row["value"])
    assert "The positive class is 1, predicted from a probability of 0.3 on." in repr(result)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_three_classes_match_scikit_learn(weights):
    labels, options = MATRIX.argmax(1), {"sample_weight": weights}
    expected = {
        "auc": metrics.roc_auc_score(CLASSES, MATRIX, multi_class="ovr", **options),
        "brier": metrics.brier_score_loss(CLASSES, MATRIX, **options),
        "precision": metrics.precision_score(CLASSES, labels, average="macro", **options),
        "recall:positive=2": metrics.recall_score(CLASSES == 2, labels == 2, **options),
    }
    result = assess(None, list(expected), targets=CLASSES, probabilities=MATRIX, weights=weights)
    assert {row["metric"]: row["value"] for row in result.records()} == pytest.approx(expected)
    assert "means over the 3 classes: auc, precision." in result.notes()[0]


def test_recall_has_wilsons_interval_and_auc_delongs():
    row = one("recall", targets=Y, probabilities=SHARES)
    test = stats.binomtest(int((SHARES[Y == 1] > 0.5).sum()), int(Y.sum()))
    assert (row["low"], row["high"]) == pytest.approx(test.proportion_ci(method="wilson"))
    wins = (1 + np.sign(SHARES[Y == 1, None] - SHARES[Y == 0])) / 2
    error = np.hypot(stats.sem(wins.mean(0)), stats.sem(wins.mean(1)))
    row = one("auc", targets=Y, probabilities=SHARES)
    assert row["high"] - row["low"] == pytest.approx(2 * 1.96 * error, rel=0.02)


def test_a_perfect_small_sample_is_not_taken_for_certainty():
    targets = np.arange(40) >= 20
    for spec in ("auc", "recall", "precision", "balanced_accuracy"):
        row = one(spec, targets=targets, probabilities=np.linspace(0, 1, 40))
        assert row["value"] == row["high"] == 1
        assert row["low"] < 0.92


def test_a_group_of_one_class_has_no_auc_and_is_not_the_worst():
    groups = np.where((Y == 0) & (np.arange(N) < 50), "none", GROUPS)
    result = assess(None, "auc", groups, targets=Y, probabilities=SHARES)
    ((group, reason),) = [(row["group"], row["reason"]) for row in result.withheld()]
    assert (group, reason) == ("none", "undefined on these rows")
    assert "none" not in " ".join(result.conclusions())


def test_verdicts_follow_each_metrics_direction():
    worse = expit(np.log(SHARES / (1 - SHARES)) + 1 + RNG.normal(0, 1.5, N))
    specs = ["auc", "accuracy", "brier", "false_positive_rate", "bias"]
    for models, verdict in ((SHARES, worse), "worse"), ((worse, SHARES), "better"):
        result = assess(None, specs, targets=Y, probabilities=dict(zip("ab", models, strict=True)))
        assert [verdict_of(row) for row in result.records()[10:]] == [verdict] * 5
        assert result.conclusions()[0].startswith(f"b is {verdict} than a on the AUC")


def test_bias_is_judged_by_its_distance_from_one_and_stays_positive():
    amounts = RNG.poisson(0.2, N) * RNG.lognormal(0, 2, N)
    assert one("bias", targets=amounts, predictions=np.full(N, 1.5))["low"] >= 0
    truth = 1 + RNG.random(N)
    for factors, verdict in [((0.5, 0.9), "better"), ((1.1, 1.5), "worse"), ((0.9, 1.1), "")]:
        models = {factor: factor * truth.mean() + RNG.normal(0, 0.01, N) for factor in factors}
        difference = assess(None, "bias", targets=truth, predictions=models).records()[-1]
        assert verdict_of(difference) == verdict


def test_calibration_matches_scikit_learn():
    shares = SHARES + RNG.uniform(-0.005, 0.005, N)
    curve = assess(targets=Y, probabilities=shares).calibration(bins=5)
    expected = calibration_curve(Y, shares, n_bins=5, strategy="quantile")
    np.testing.assert_allclose([[r[k] for r in curve] for k in ("observed", "predicted")], expected)
    assert all(row["low"] < row["observed"] < row["high"] and row["n"] == 120 for row in curve)
    observed, predicted = calibration_curve(Y, shares, n_bins=10)
    error = np.average(abs(observed - predicted), weights=np.histogram(shares, 10, (0, 1))[0])
    row = one("calibration_error", targets=Y, probabilities=shares)
    assert (row["value"], row["low"]) == (pytest.approx(error), 0)


def test_the_positive_class_is_named_or_asked_for():
    words = np.where(Y, "bad", "good")
    with pytest.raises(RiskzooError, match="positive='bad' or positive='good'"):
        assess(targets=words, probabilities=SHARES)
    expected = one("recall", targets=Y, probabilities=SHARES)
    assert one("recall", targets=words, probabilities=SHARES, positive="bad") == expected
    assert one("recall", targets=Y > 0, predictions=SHARES > 0.5, positive=True) == expected
    matrix = pd.DataFrame({"bad": SHARES - 1e-9, "good": 1 - SHARES})
    assert one("recall", targets=words, probabilities=matrix, positive="bad") == expected


def test_a_network_on_a_loader_has_metrics():
    loader = [(torch.tensor(100 * np.log(MATRIX)), torch.tensor(CLASSES))]
    criterion = torch.nn.CrossEntropyLoss(reduction="none")
    row = assess(torch.nn.Identity(), "recall", loader=loader, criterion=criterion).records()[0]
    assert row["value"] == pytest.approx(
        metrics.recall_score(CLASSES, MATRIX.argmax(1), average="macro")
    )


def test_a_third_partys_metric_needs_only_a_value(monkeypatch):
    class Hits:
        traits = frozenset({"classification", "higher_is_better", "bounded"})

        def __call__(self, rows):
            return metrics.accuracy_score(
                rows.targets, rows.predictions, sample_weight=rows.weights
            )

    monkeypatch.setattr(registry.catalog(), "entries", registry.catalog().entries)
    registry.register("metric", "hits", Hits)
    own, built_in = assess(None, [Hits(), "accuracy"], targets=Y, probabilities=SHARES).records()
    assert own["metric"] == "hits"
    assert (own["low"], own["high"]) == pytest.approx((built_in["low"], built_in["high"]), abs=0.01)
    for check in checks_for("hits"):
        check()
    Hits.traits = frozenset({"classification"})
    with pytest.raises(AssertionError, match="higher_is_better"):
        checks_for("hits")[1]()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"losses": SHARES, "risks": "bias"}, "needs targets and predictions"),
        ({"targets": Y, "predictions": Y, "risks": "auc"}, "needs predicted probabilities"),
        ({"targets": SHARES, "predictions": SHARES, "risks": "recall"}, "holds classes"),
        ({"targets": Y, "probabilities": 3 * SHARES}, "between 0 and 1"),
        ({"targets": Y, "probabilities": SHARES[1:]}, "599 rows"),
        ({"targets": Y, "probabilities": MATRIX}, "classes="),
        ({"targets": Y, "probabilities": MATRIX[:, :2]}, "add up to 1"),
        ({"targets": np.where(Y, 1, np.nan), "probabilities": SHARES}, "missing"),
        ({"targets": Y, "probabilities": SHARES, "positive": "yes"}, "Unknown class 'yes'"),
        ({"targets": Y, "probabilities": SHARES, "threshold": 30}, "between 0 and 1"),
        ({"targets": CLASSES, "probabilities": MATRIX, "threshold": 0.5}, "two classes"),
        ({"targets": CLASSES, "probabilities": MATRIX, "risks": "bias"}, "bias:positive=0"),
        ({"probabilities": SHARES}, "targets with probabilities"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(RiskzooError, match=message):
        assess(**given)


def test_a_heavy_row_of_the_rare_class_could_have_gone_unseen():
    # 40 light positives rank above 400 heavy negatives: one heavy positive would cost a third.
    targets, shares = np.arange(440) >= 400, np.linspace(0.01, 0.99, 440)
    weights = np.where(targets, 1, 20)
    (row,) = assess(risks="auc", targets=targets, probabilities=shares, weights=weights).records()
    assert row["value"] == 1
    assert row["low"] < 2 / 3
