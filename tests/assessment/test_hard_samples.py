"""Heavy tails, unequal clusters, rare differences and random groups.

The simulations are small, so their bars leave room for chance. The manual has large ones.
"""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from riskzoo_assessment import Outcomes, reason_of, verdict_of
from riskzoo_assessment.records import ends_of
from riskzoo_assessment.statistics.spread import Spread, _cluster_freedom
from riskzoo_core import assess
from riskzoo_experiments.report import figures

TAIL = "cvar:alpha=0.1"


def wrong(rows, truth):
    low, high = np.array([ends_of(row) for row in rows]).T
    return np.mean((truth < low) | (high < truth))


def quantiles(law, n):
    return law.ppf((np.arange(n) + 0.5) / n)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (lambda rng, n: 1 + rng.pareto(1.5, n), 3),
        (lambda rng, n: (rng.lognormal(size=n) - np.e**0.5) ** 2, np.e * (np.e - 1)),
        (lambda rng, n: rng.exponential(size=n) * np.where(rng.random(n) < 0.01, 50, 1), 1.49),
    ],
    ids=["Pareto 1.5", "lognormal target", "1% are 50 times larger"],
)
def test_heavy_tails_are_covered(rng, draw, mean):
    rows = [assess(draw(rng, 1000), "mean").records()[0] for _ in range(400)]
    assert wrong(rows, mean) <= 0.07
    assert np.median([row["low"] for row in rows]) > mean / 2


def test_squared_errors_of_real_spending_are_covered_and_still_compared(rng, data_dir):
    spending = pd.read_csv(data_dir / "rand-health.csv.gz", usecols=["meddol"])["meddol"].to_numpy()
    errors = (spending - [[spending.mean() + 300], [spending.mean()]]) ** 2
    found = []
    for _ in range(200):
        old, new = errors[:, rng.integers(len(spending), size=2000)]
        found.append(assess({"old": old, "new": new}, "mean").records())
    _, levels, changes = zip(*found, strict=True)
    assert wrong(levels, spending.var()) <= 0.07
    assert wrong(changes, -(300**2)) <= 0.07
    assert np.mean([verdict_of(row) == "better" for row in changes]) > 0.5


@pytest.mark.parametrize("law", [stats.halfnorm, stats.expon, stats.chi2(1)])
@pytest.mark.parametrize("n", [200, 2000])
def test_light_tails_keep_students_width(law, n):
    losses = quantiles(law, n)
    low, high = ends_of(assess(losses, "mean").records()[0])
    assert high - low < 1.1 * 2 * stats.t.isf(0.025, n - 1) * stats.sem(losses)


def test_a_classifiers_log_loss_is_known_to_have_a_light_tail():
    losses = np.logaddexp(0, quantiles(stats.norm(-8, 4), 300))
    assert assess(losses, "mean").records()[0]["high"] is None
    assert assess(Outcomes(losses, losses < np.log(2)), "mean").records()[0]["high"] < 0.3


def test_a_tail_without_a_mean_leaves_the_upper_end_open_where_the_risk_heeds_it():
    losses = quantiles(stats.pareto(0.9), 2000)
    result = assess(losses, ["mean", TAIL, "mean_variance", "trimmed", "entropic:t=-1"])
    assert [row["high"] is None for row in result.records()] == [True, True, True, False, False]
    assert all(1 <= row["low"] < row["value"] for row in result.records()[:2])
    assert {row["reason"] for row in result.withheld()} == {"tail too heavy"}
    mirrored = assess(-losses, "mean").records()[0]
    assert mirrored["low"] is None
    assert mirrored["high"] < 0
    assert assess(losses, "mean", max_loss=1e5).records()[0]["high"] == 1e5


def test_an_open_interval_still_has_a_lower_end_above_zero():
    losses = np.append(quantiles(stats.lognorm(3), 200), 1e6)
    row = assess(losses, "mean").records()[0]
    assert row["high"] is None
    assert row["low"] > 0


def test_a_variance_is_open_where_only_the_mean_is_finite():
    mean, variance = assess(quantiles(stats.pareto(1.8), 5000), ["mean", "mean_variance"]).records()
    assert mean["low"] < 1.8 / 0.8 < mean["high"]
    assert variance["high"] is None


@pytest.mark.filterwarnings("error")
def test_an_open_end_reaches_verdicts_tables_json_and_plots(cli, tmp_path):
    old = quantiles(stats.pareto(0.9), 2000)
    rows = pd.DataFrame({"old": old, "new": 0.5 * old, "site": np.arange(2000) % 2})
    result = assess(rows[["old", "new"]], groups=rows.site)
    change = next(row for row in result.records() if "versus" in row)
    assert (change["low"], verdict_of(change)) == (None, "better")
    assert result.conclusions()[0].startswith("new is better than old")
    assert "interval -inf to -" in result.conclusions()[0]
    assert ", inf]" in repr(result)
    assert "inf: a few extreme rows" in repr(result)
    axes = figures(result)["cvar"].axes[0]
    assert axes.collections[1].get_paths()[0].vertices[:, 1].max() == axes.get_ylim()[1]
    rows.to_csv(tmp_path / "l.csv", index=False)
    columns = "--loss-column old --loss-column new --group site --json --report"
    printed = cli("evaluate", tmp_path / "l.csv", *columns.split(), tmp_path / "r.html").stdout
    first = json.loads(printed)[0]
    assert set(first) == {"model", "split", "group", "metric", "value", "low", "high", "n"}
    assert first["high"] is None
    assert "tail too heavy" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(("count", "spread"), [(15, 1), (100, 2)])
def test_unequal_clusters_are_covered(rng, count, spread):
    rows = []
    for _ in range(200):
        clusters = np.arange(count).repeat(1 + rng.lognormal(2, spread, count).astype(int))
        losses = rng.normal(size=count)[clusters] + rng.normal(size=len(clusters))
        rows += assess(losses, "mean", clusters=clusters).records()
    assert wrong(rows, 0) <= 0.07
    assert not any(map(reason_of, rows))


def test_the_cluster_error_and_freedom_match_their_definitions(rng):
    sizes = rng.integers(1, 40, 12)
    clusters, terms = np.arange(12).repeat(sizes), rng.normal(size=sizes.sum())
    changes = np.array([terms[clusters != left].mean() - terms.mean() for left in range(12)])
    assert Spread.of(terms, clusters).error == pytest.approx(np.sqrt(11 * np.mean(changes**2)))
    shares, variances = sizes / sizes.sum(), sizes**1.5
    to_changes = (np.eye(12) - shares[:, None]) / (1 - shares[:, None])
    spectrum = np.linalg.eigvalsh(to_changes * variances @ to_changes.T)
    expected = spectrum.sum() ** 2 / np.sum(spectrum**2)
    assert _cluster_freedom(sizes, variances) == pytest.approx(expected)


@pytest.mark.parametrize("n", [200, 2000])
def test_a_difference_in_a_few_rows_is_covered_or_withheld(rng, n):
    # The mixture's CVaR is the least of t + 10 E(loss - t)+, and both parts are exponential.
    t = np.linspace(2, 3, 10_001)
    truth = np.min(t + 10 * (0.995 * np.exp(-t) + 0.005 * 4 * np.exp(-t / 4))) - 1 - np.log(10)
    rows = []
    for _ in range(150):
        old = rng.exponential(size=n)
        new = np.where(rng.random(n) < 0.005, rng.exponential(4, n), old)
        rows.append(assess({"old": old, "new": new}, TAIL).records()[-1])
    assert wrong(rows, truth) <= 0.07
    assert "too few rows differ" in set(map(reason_of, rows))


def test_a_share_of_a_few_events_is_covered():
    rows = [assess(Outcomes(np.ones(200), np.arange(200) >= k), "accuracy") for k in range(40)]
    low, high = np.array([ends_of(each.records()[0]) for each in rows]).T
    for share in np.linspace(0.0005, 0.05, 200):
        missed = (1 - share < low) | (high < 1 - share)
        assert stats.binom.pmf(np.arange(40), 200, share) @ missed <= 0.07


@pytest.mark.parametrize("risk", ["mean", "mean_variance", lambda x: x.mean()])
def test_ends_stay_in_the_possible_range(rng, risk):
    lows = []
    for _ in range(20):
        clusters = np.arange(10).repeat([500, 300, *[2] * 8])
        losses = rng.lognormal(0, 2, 10)[clusters] * rng.exponential(size=len(clusters))
        lows.append(assess(losses, risk, clusters=clusters).records()[0]["low"])
    assert min(low for low in lows if low is not None) == 0


@pytest.mark.parametrize("count", [2, 20])
def test_random_groups_of_squared_errors_are_put_down_to_chance(rng, count):
    claims = []
    for _ in range(60):
        losses = (rng.lognormal(size=2000) - 1.65) ** 2
        result = assess(losses, "mean", rng.integers(count, size=2000))
        text = " ".join(result.conclusions())
        claims.append(
            ["more than chance" in text, "have group" in text, ends_of(result.gaps()[0])[0] > 0]
        )
    assert np.sum(claims, 0).max() <= 6


def test_a_real_gap_is_found_despite_a_heavy_tail_and_a_wild_value(rng):
    groups = rng.integers(4, size=4000)
    losses = (rng.lognormal(0, 0.7, 4000) - 1.3) ** 2 * np.where(groups == 0, 4, 1)
    losses[np.argmax(groups == 0)] = 1e12
    assert "more than chance explains" in assess(losses, groups=groups).conclusions()[-1]


def test_groups_of_whole_clusters_are_shuffled_as_clusters(rng):
    clusters, claims = np.arange(40).repeat(25), 0
    for _ in range(60):
        losses = rng.normal(size=40)[clusters] + 0.1 * rng.normal(size=1000)
        result = assess(losses, "mean", clusters % 2, clusters=clusters)
        claims += "more than chance" in result.conclusions()[-1]
    assert claims <= 6


def test_one_wild_target_does_not_change_who_is_in_the_tail():
    targets = np.arange(1.0, 1001)
    targets[-1] = 1e9
    outcomes = Outcomes(targets**2, targets=targets, predictions=np.zeros(1000))
    assert "the median target is 95" in " ".join(assess(outcomes).conclusions())
