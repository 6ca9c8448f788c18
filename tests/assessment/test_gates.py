from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from riskzoo_assessment import Outcomes, RequirementError
from riskzoo_core import RiskzooError, assess

EXPONENTIAL_TAIL = 1 + np.log(10)


def statuses(result, *requirements):
    return [row["status"] for row in result.gates(requirements)]


def test_a_gate_passes_fails_or_cannot_tell():
    losses = np.random.default_rng(0).exponential(size=2000)
    result, value = assess(losses), np.sort(losses)[-200:].mean()
    texts = [f"cvar:alpha=0.1<={limit}" for limit in (4, value + 0.05, value - 0.05, 2.5)]
    assert statuses(result, *texts) == ["passes", "undecided", "undecided", "fails"]


def test_requirements_share_the_significance_level():
    losses = stats.norm.ppf((np.arange(400) + 0.5) / 400) + 10
    result, error = assess(losses), losses.std(ddof=1) / 20
    for count in (1, 3):
        row = result.gates([f"mean<={11 + k}" for k in range(count)])[0]
        assert row["high"] - 10 == pytest.approx(stats.t.isf(0.04 / count, 399) * error, rel=0.02)


def test_a_limit_just_under_the_true_risk_seldom_passes():
    rng, text = np.random.default_rng(1), f"cvar:alpha=0.1<={EXPONENTIAL_TAIL - 1e-6}"
    found = [statuses(assess(rng.exponential(size=500), "mean"), text)[0] for _ in range(400)]
    assert found.count("passes") <= 28
    assert found.count("fails") <= 28


def test_the_rows_that_it_asks_for_usually_decide():
    rng, typical = np.random.default_rng(2), stats.norm.ppf((np.arange(100) + 0.5) / 100)
    needed = assess(typical).gates("mean<=0.1")[0]["rows_needed"]
    assert needed == pytest.approx(((1.751 + 0.842) / 0.1) ** 2, rel=0.1)
    found = [statuses(assess(rng.normal(size=needed), "mean"), "mean<=0.1") for _ in range(100)]
    assert 70 <= found.count(["passes"]) <= 92


def test_an_open_or_missing_end_never_passes():
    rng = np.random.default_rng(3)
    for losses, reason, needed in [
        (rng.pareto(0.7, 2000), "tail too heavy", None),
        (rng.random(50), "too few rows in tail", 100),
        (np.append(np.nan, rng.random(500)), "a loss is missing", None),
    ]:
        (row,) = assess(losses).gates("cvar:alpha=0.1<=1e30")
        assert (row["status"], row["reason"], row["rows_needed"]) == ("undecided", reason, needed)


def test_a_known_largest_loss_decides_where_losses_are_tied():
    assert statuses(assess(np.zeros(2000)), "mean<=0.01") == ["undecided"]
    assert statuses(assess(np.zeros(2000), max_loss=1), "mean<=0.01") == ["passes"]
    assert statuses(assess(np.zeros(200), max_loss=1), "mean<=0.01") == ["undecided"]


def test_every_group_must_pass():
    rng, site = np.random.default_rng(4), np.repeat([*"abc"], [1000, 1000, 5])
    result = assess(rng.exponential(np.where(site == "b", 2, 1)), groups=site)
    found = result.gates(["mean<=1.7", "mean<=1.7 for every group", "mean<=3 for every group"])
    assert [(row["status"], row["group"], row["groups_passed"]) for row in found] == [
        ("passes", None, None),
        ("fails", "b", 1),
        ("undecided", "c", 2),
    ]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_margin_is_paired_with_the_baseline(sign):
    rng = np.random.default_rng(5)
    old = rng.exponential(size=2000)
    new = old * 1.01 * rng.uniform(0.99, 1.01, 2000)
    result = assess({"old": sign * old, "new": sign * new}, higher_is_better=sign < 0)
    form = "cvar:alpha=0.1" + ("<=baseline+" if sign > 0 else ">=baseline-")
    found = result.gates([form + margin for margin in ("2%", "0.5%", "0.1", "0.01")])
    assert [row["status"] for row in found] == ["passes", "fails"] * 2
    assert found[0]["limit"] == pytest.approx(sign * 1.02 * np.sort(old)[-200:].mean())
    assert (found[0]["model"], found[0]["baseline"]) == ("new", "old")


def test_a_wide_margin_allows_for_the_baselines_own_error():
    rng = np.random.default_rng(6)
    old, new = rng.normal(10, 1, 1000), rng.normal(20, 1, 1000)
    (row,) = assess({"old": old, "new": new}).gates("mean<=baseline+100%")
    expected = stats.norm.isf(0.04) * stats.sem(new - 2 * old)
    assert row["high"] - row["value"] == pytest.approx(expected, rel=0.03)


def test_an_unchanged_model_is_within_a_margin():
    losses = np.random.default_rng(7).exponential(size=1000)
    assert statuses(assess({"a": losses, "b": losses}), "mean<=baseline+2%") == ["passes"]


def test_weights_and_clusters_count():
    rng = np.random.default_rng(8)
    losses = rng.uniform(0, 2, 2000)
    assert statuses(assess(losses), "mean<=1.1") == ["passes"]
    assert statuses(assess(losses, weights=losses), "mean<=1.1") == ["fails"]
    copied = assess(np.sort(losses), clusters=np.arange(2000) // 100)
    assert statuses(copied, "mean<=1.1") == ["undecided"]


def test_metrics_face_their_own_way():
    rng = np.random.default_rng(9)
    truth, right = rng.integers(2, size=3000), rng.random(3000) < 0.9
    labels = Outcomes(1.0 - right, right, truth, np.where(right, truth, 1 - truth))
    result = assess({"a": labels, "b": labels}, groups=truth)
    texts = "accuracy>=85%", "recall >= 0.95", "worst_group_accuracy>=baseline-5%"
    assert statuses(result, *texts) == ["passes", "fails", "passes"]
    amounts = rng.uniform(1, 3, 3000)
    result = assess(Outcomes((amounts - 2.2) ** 2, None, amounts, np.full(3000, 2.2)))
    assert statuses(result, "bias>=0.95", "bias<=1.05") == ["passes", "fails"]


def test_require_raises_unless_all_pass():
    result = assess(np.random.default_rng(10).exponential(size=1000))
    result.require("mean<=2")
    with pytest.raises(RequirementError, match=r"Fails: mean<=0\.5") as caught:
        result.require(["mean<=2", "mean<=0.5"])
    assert [row["status"] for row in caught.value.gates] == ["passes", "fails"]
    with pytest.raises(RiskzooError, match="at least one"):
        result.require([])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mean", "Cannot read"),
        ("mean<=nan", "Cannot read"),
        ("mean<=baseline%", "Cannot read"),
        ("mean<=1e999", "out of range"),
        ("maen<=1", "Did you mean 'mean'"),
        ("mean<=+2%", "baseline"),
        ("mean>=1", "Lower is better"),
        ("mean<=baseline", "needs a baseline"),
        ("mean<=1 for every group", "needs groups"),
        ("accuracy>=0.9", "classes"),
    ],
)
def test_a_wrong_requirement_is_bad_input(text, message):
    with pytest.raises(RiskzooError, match=message):
        assess(np.arange(100.0)).gates(text)


@pytest.mark.parametrize("risk", ["mean", "cvar:alpha=0.1"])
def test_a_difference_from_constant_losses_has_the_other_interval(risk):
    models = {"flat": np.full(500, 5.0), "new": np.random.default_rng(0).exponential(size=500)}
    result = assess(models, risk)
    _, own, paired = result.records()
    assert [paired["low"], paired["high"]] == pytest.approx([own["low"] - 5, own["high"] - 5])
    assert statuses(result, f"{risk}<=baseline", f"{risk}<=baseline-90%") == ["passes", "fails"]
    assert statuses(assess(models, risk, baseline="new"), f"{risk}<=baseline") == ["fails"]
    both = assess(models | {"new": np.ones(500)}, risk)
    assert statuses(both, f"{risk}<=baseline") == ["undecided"]


def test_a_bound_is_written_apart_from_its_limit():
    losses = stats.norm.ppf((np.arange(400) + 0.5) / 400)
    low = assess(losses).gates("mean<=-1")[0]["low"]
    with pytest.raises(RequirementError, match=r"it is at least 0\.2002\."):
        assess(losses - low + 0.2002).require("mean<=0.2")


def test_no_rows_are_asked_for_where_too_few_of_them_count():
    result = assess(targets=np.arange(200) < 5, predictions=np.arange(200) < 7)
    (row,) = result.gates("recall>=0.5")
    assert (row["status"], row["rows_needed"]) == ("undecided", None)


def test_a_group_of_no_weight_is_ignored():
    losses, groups = np.random.default_rng(0).uniform(size=600), np.arange(600) % 3
    result = assess(losses, groups=groups, weights=(groups > 0) * 1.0)
    assert statuses(result, "mean<=0.6 for every group", "worst_group<=0.6") == ["passes"] * 2


def test_a_perfect_score_passes_as_a_share_does():
    (row,) = assess(np.ones(100), higher_is_better=True).gates("mean>=0.9")
    assert row["status"] == "passes"
    assert row["low"] == pytest.approx(100 / (100 + stats.norm.isf(0.04) ** 2))


@pytest.mark.parametrize(("errors", "status"), [(1, "undecided"), (20, "passes")])
def test_a_model_without_errors_is_not_better_by_one_row(errors, status):
    result = assess({"old": (np.arange(100) < errors) * 1.0, "new": np.zeros(100)})
    assert statuses(result, "mean<=baseline") == [status]


@pytest.mark.parametrize("risk", ["mean", "cvar:alpha=0.1", "value_at_risk", "worst_group"])
def test_both_kinds_of_margin_judge_an_unchanged_model_alike(risk):
    losses = np.random.default_rng(7).exponential(size=4000)
    result = assess({"a": losses, "b": losses.copy()}, risk, np.arange(4000) % 2)
    value = result.records()[0]["value"]
    for share, status in [(0.02, "passes"), (1e-5, "undecided")]:
        margins = f"{share * value}", f"{100 * share}%"
        assert statuses(result, *(f"{risk}<=baseline+{x}" for x in margins)) == [status] * 2


def test_an_unchanged_model_is_within_a_margin_of_a_metric():
    rng = np.random.default_rng(0)
    shares = rng.random(2000)
    result = assess(targets=rng.random(2000) < shares, probabilities={"a": shares, "b": shares})
    texts = "auc>=baseline-0.01", "brier<=baseline+0.01", "calibration_error<=baseline+0.01"
    assert statuses(result, *texts) == ["passes"] * 3


def test_a_few_far_worse_rows_keep_a_margin_undecided():
    old = np.random.default_rng(0).exponential(size=1000)
    result = assess({"old": old, "new": old + 10 * (np.arange(1000) < 1)})
    assert statuses(result, "mean<=baseline+0.02", "mean<=baseline+2%") == ["undecided"] * 2


def test_a_limit_in_percent_suits_shares_only():
    right = 1.0 * (np.arange(1000) >= 50)
    assert statuses(assess(right, higher_is_better=True), "mean>=90%") == ["passes"]
    assert statuses(assess(1 - right), "mean<=10%", "mean<=2%") == ["passes", "fails"]
    with pytest.raises(RiskzooError, match="scores from 0 to 1"):
        assess(100 * right, higher_is_better=True).gates("mean>=90%")


def test_one_row_is_singular():
    with pytest.raises(RequirementError, match=r"and there is 1\."):
        assess([1.0]).require("mean<=3")


def test_a_model_that_is_its_own_baseline_meets_any_margin():
    losses = np.random.default_rng(0).exponential(size=30)
    result = replace(assess({"itself": losses, "a": losses}), is_own_baseline=True)
    texts = "mean<=baseline", "mean<=baseline+0.1%", "mean<=baseline-1%"
    assert statuses(result, *texts) == ["passes", "passes", "fails"]
