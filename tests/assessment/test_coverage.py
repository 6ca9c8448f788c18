"""A share of the simulation whose full table is in docs/assessment.md."""

import importlib.util
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def coverage():
    path = Path(__file__).parents[2] / "benchmarks" / "_coverage.py"
    spec = importlib.util.spec_from_file_location("coverage_simulation", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.coverage


@pytest.mark.parametrize(
    ("risk", "law", "cluster_size"),
    [
        ("cvar", "half-normal", 1),
        ("cvar", "lognormal", 4),
        ("cvar", "0/1", 1),
        ("entropic", "exponential", 1),
        ("value_at_risk", "lognormal", 1),
    ],
)
def test_intervals_cover_93_to_97_percent_of_large_samples(coverage, risk, law, cluster_size):
    single, paired, given = coverage(risk, law, 2000, 2000, cluster_size, seed=1)
    assert given == 1
    assert 0.93 <= single <= 0.97
    assert 0.93 <= paired <= 0.97


@pytest.mark.parametrize("risk", ["cvar", "mean_variance"])
def test_intervals_cover_92_percent_of_small_skewed_samples(coverage, risk):
    single, paired, _ = coverage(risk, "lognormal", 200, 2000, seed=1)
    assert min(single, paired) >= 0.92
