"""A share of the simulation whose full tables are in docs/reference/intervals.md."""

from importlib import import_module
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def coverage(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    return import_module("benchmarks._coverage").coverage


@pytest.mark.parametrize(
    ("risk", "losses", "clusters"),
    [
        ("cvar", "half-normal", None),
        ("cvar", "lognormal", (500, 0)),
        ("cvar", "0/1", None),
        ("entropic", "exponential", None),
        ("value_at_risk", "lognormal", None),
    ],
)
def test_intervals_cover_93_to_98_percent_of_large_samples(coverage, risk, losses, clusters):
    for score in coverage(losses, 2000, 2000, [risk], clusters, seed=1)[risk]:
        assert score.unbounded < 0.005
        assert 0.02 <= score.wrong <= 0.07


def test_intervals_cover_92_percent_of_small_skewed_samples(coverage):
    for scores in coverage("lognormal", 200, 2000, ["cvar", "mean_variance"], seed=1).values():
        assert max(score.wrong for score in scores) <= 0.08
