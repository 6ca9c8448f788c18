import numpy as np
import pytest
from scipy import stats

from riskzoo_assessment import as_measure
from riskzoo_assessment.statistics.bounds import _chance_of_crossing, band
from riskzoo_core import assess

TAIL = "cvar:alpha=0.1"


@pytest.mark.parametrize("n", [1, 30, 400])
def test_the_chance_of_crossing_is_that_of_the_one_sided_kolmogorov_test(n):
    distance = 0.9 / np.sqrt(n)
    ranks = np.arange(1, np.ceil(n * (1 - distance)) + 1).astype(int)
    found = _chance_of_crossing(ranks, (ranks - 1) / n + distance, n)
    assert found == pytest.approx(stats.ksone.sf(distance, n), rel=1e-6)


@pytest.mark.parametrize("risks", [[TAIL], ["mean", TAIL], ["value_at_risk:alpha=0.05"]])
def test_the_band_spends_its_level_and_no_more(risks):
    ranks, shares = band(list(map(as_measure, risks)), 200, 0.05)
    draws = np.sort(np.random.default_rng(0).random((20_000, 200)))
    assert 0.044 < (draws[:, ranks - 1] > shares).any(1).mean() < 0.054


@pytest.mark.parametrize(("n", "berk_jones"), [(500, 0.407), (2000, 0.344)])
def test_the_bound_is_tighter_than_a_berk_jones_band_on_the_tail(n, berk_jones):
    typical = stats.beta(1, 9).ppf((np.arange(n) + 0.5) / n)
    truth = 1 - 0.9 * 0.1 ** (1 / 9)
    assert truth < assess(typical, max_loss=1).records()[-1]["value"] < berk_jones


def test_a_risk_without_weights_is_bounded_no_lower():
    def plain(losses):
        return losses.sort().values[-len(losses) // 10 :].mean()

    plain.traits = frozenset({"monotone"})
    losses = np.random.default_rng(1).beta(1, 9, 500)
    *_, exact, rounded = assess(losses, [TAIL, plain], max_loss=1).records()
    assert exact["value"] <= rounded["value"] < exact["value"] + 0.02
