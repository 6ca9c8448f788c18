import math

import numpy as np
import pytest
import torch
from components import built_in
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.records import reason_of
from riskzoo_assessment.statistics.influence import influence_curve
from riskzoo_assessment.statistics.risks import RiskMeasure
from riskzoo_core import RiskzooError, assess
from riskzoo_core.terminal import to_json

RISKS = built_in("functionals")


class UpperQuartile:
    traits = frozenset({"quantile"})
    tail_fraction = 0.25

    def __call__(self, losses):
        return losses.quantile(0.75)


def only(losses, risk, **options):
    return assess(losses, risk, **options).records()[-1]


def width(row):
    return row["high"] - row["low"]


def exponential(n, seed=0):
    return np.random.default_rng(seed).exponential(0.2, n)


def test_the_mean_of_symmetric_losses_gets_students_interval():
    losses = np.linspace(0, 1, 101)
    row = only(losses, "mean", confidence=0.9)
    expected = stats.ttest_1samp(losses, 0).confidence_interval(0.9)
    assert (row["low"], row["high"]) == pytest.approx(expected)


def test_accuracy_gets_wilsons_interval_even_when_every_row_is_right():
    for right in (37, 50):
        row = only(Outcomes(exponential(50), np.arange(50) < right), "accuracy")
        expected = stats.binomtest(right, 50).proportion_ci(method="wilson")
        assert (row["value"], row["low"], row["high"]) == pytest.approx((right / 50, *expected))


def test_cvar_of_zeros_and_ones_inherits_the_interval_of_their_share():
    row = only(np.arange(200) < 21, "cvar:alpha=0.1")
    low = stats.binomtest(21, 200).proportion_ci(method="wilson").low
    assert (row["value"], row["low"], row["high"]) == pytest.approx((1, 10 * low, 1))


@pytest.mark.parametrize(
    ("risk", "formula"),
    [
        ("cvar:alpha=0.1", lambda x: 10 * np.maximum(x - np.quantile(x, 0.9), 0)),
        ("trimmed:alpha=0.2", lambda x: np.clip(x, *np.quantile(x, [0.2, 0.8])) / 0.6),
        ("entropic:t=1", lambda x: np.exp(x) / np.exp(x).mean()),
        ("mean_variance:c=2", lambda x: x + 2 * (x - x.mean()) ** 2),
        (lambda x: x.mean() + x.std(), lambda x: x + (x - x.mean()) ** 2 / (2 * x.std())),
        (
            lambda x: x.topk(len(x) // 2).values.mean(),
            lambda x: 2 * np.maximum(x - np.median(x), 0),
        ),
    ],
)
def test_influence_matches_its_closed_form(risk, formula):
    ordered = np.sort(exponential(5000))
    found, expected = influence_curve(RiskMeasure(risk), ordered)(ordered), formula(ordered)
    assert (found - expected).std() < 0.06 * expected.std()


@pytest.mark.parametrize(
    ("risk", "level"),
    [
        ("value_at_risk:alpha=0.003", 0.997),
        ("trimmed:alpha=0.5", 0.5),
        (UpperQuartile(), 0.75),
        (lambda x: x.quantile(0.75), None),
        ("cvar:alpha=0.002", None),
        ("trimmed:alpha=0.499", None),
        ("mean", None),
    ],
)
def test_a_quantile_is_known_by_its_trait(risk, level):
    assert RiskMeasure(risk).quantile_level == pytest.approx(level, abs=1e-4)


def test_a_median_is_bounded_by_order_statistics():
    row = only(np.arange(1, 401), "trimmed:alpha=0.5")
    assert (row["low"], row["high"]) == pytest.approx((200.5 - 19.6, 200.5 + 19.6), abs=0.01)


def test_a_plain_function_gets_the_interval_of_the_built_in_risk():
    for losses in (exponential(3000), exponential(3000) > 0.5):
        own = only(losses, lambda x: x.exp().mean().log())
        named = only(losses, "entropic:t=1")
        assert (own["low"], own["high"]) == pytest.approx((named["low"], named["high"]), rel=5e-3)


def test_a_risk_that_sorts_in_place_changes_nothing():
    def careless(losses):
        losses.numpy().sort()
        return losses[len(losses) // 2 :].mean()

    losses = exponential(100)
    assert only(losses, careless)["low"] is not None
    assert np.array_equal(losses, exponential(100))


def test_copies_of_a_row_in_one_cluster_add_no_certainty():
    for losses in (exponential(400), exponential(400) > 0.3):
        once = only(losses, "mean")
        clustered = only(losses.repeat(4), "mean", clusters=np.arange(400).repeat(4))
        assert width(clustered) == pytest.approx(width(once), rel=0.01)
        assert width(only(losses.repeat(4), "mean")) < 0.55 * width(once)


@pytest.mark.parametrize(
    ("losses", "risk", "options", "reason"),
    [
        (exponential(9), "mean", {}, "too few rows"),
        (exponential(99), "cvar:alpha=0.1", {}, "too few rows in tail"),
        (exponential(100), "cvar:alpha=0.1", {}, None),
        (exponential(500), torch.max, {}, "rests on a few rows"),
        (exponential(500), "entropic:t=100", {}, "rests on a few rows"),
        (exponential(500), "mean", {"clusters": np.arange(500) % 9}, "too few clusters"),
        (np.arange(500), "cvar", {"clusters": np.arange(500) // 25}, "too few clusters in tail"),
        (np.ones(500), "mean", {}, "losses are tied"),
        (exponential(500).clip(0, 0.1), "cvar:alpha=0.1", {}, "losses are tied"),
        ([*range(50), math.nan], "mean", {}, "a loss is missing"),
        ([*range(50), math.inf], "trimmed:alpha=0.1", {}, "a loss is infinite"),
    ],
)
def test_a_withheld_interval_has_a_reason(losses, risk, options, reason):
    result = assess(losses, risk, **options)
    (row,) = result.records()
    assert reason_of(row) == reason
    assert (row["low"] is None) == (reason is not None)
    assert [each["reason"] for each in result.withheld()] == ([reason] if reason else [])
    assert set(row) == {"model", "split", "group", "metric", "value", "low", "high", "n"}


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from([0.0, 1.0, -3.0, 1e-9, 1e12]) | st.floats(-5, 5), min_size=1),
    st.sampled_from([1, 30]),
    st.sampled_from(RISKS),
)
def test_any_losses_give_strict_json_and_intervals_that_hold_their_value(values, copies, risk):
    losses = np.array(values * copies)
    rows = assess({"a": losses, "b": losses[::-1]}, risk, np.arange(len(losses)) % 2).records()
    assert "NaN" not in to_json(rows)
    for row in rows:
        if row["low"] is None:
            assert reason_of(row)
        else:
            slack = 1e-6 * (abs(row["value"]) + width(row))
            assert row["low"] - slack <= row["value"] <= row["high"] + slack


@pytest.mark.parametrize("risk", ["mean", "cvar", "trimmed", "evar", "value_at_risk"])
def test_intervals_follow_units_and_ignore_row_order(risk):
    losses = exponential(600)
    row, moved = only(losses, risk), only(1000 * losses[::-1] + 5, risk)
    for key in ("value", "low", "high"):
        assert moved[key] == pytest.approx(1000 * row[key] + 5, rel=1e-5)


def test_the_distribution_free_bound_holds_for_all_risks_at_once():
    truths = {"mean": 0.5, "cvar:alpha=0.1": 0.95, "entropic:t=1": math.log(math.e - 1)}
    rng, held = np.random.default_rng(0), 0
    for _ in range(100):
        rows = assess(rng.random(100), list(truths), confidence=0.8, max_loss=1).records()[3:]
        assert [row["metric"] for row in rows] == [f"upper bound on {name}" for name in truths]
        held += all(
            truth <= row["value"] <= 1 for row, truth in zip(rows, truths.values(), strict=True)
        )
    assert held >= 80


def test_the_bound_on_no_errors_is_near_the_exact_binomial_one():
    bound = only(np.zeros(5000), "mean", max_loss=1)["value"]
    assert 1 - 0.05 ** (1 / 5000) < bound < 15 / 5000


@pytest.mark.parametrize(
    ("risk", "options", "message"),
    [
        ("mean", {"max_loss": 0.1}, "no loss exceeds"),
        ("mean_variance", {"max_loss": 9}, "monotone"),
        ("mean", {"max_loss": 9, "clusters": np.arange(50) // 2}, "independent rows"),
    ],
)
def test_the_bound_refuses_what_it_cannot_promise(risk, options, message):
    with pytest.raises(RiskzooError, match=message):
        assess(exponential(50), risk, **options)


def test_two_tails_that_may_both_hold_only_errors_do_not_clearly_differ():
    # Error rates of 8.5% and 9.5% differ clearly, but both could be over 10%, where CVaR is 1.
    models = {"old": np.arange(1000) < 85, "new": np.arange(1000) < 95}
    *_, mean, tail = assess(models, ["mean", "cvar:alpha=0.1"]).records()
    assert mean["low"] > 0
    assert tail["low"] <= 0
