import pytest
import scipy.stats
import torch

from riskzoo_core import registry, train
from riskzoo_core.testing import checks_for


@pytest.mark.parametrize("check", checks_for("expectile"), ids=str)
def test_conformance(check):
    check()


@pytest.mark.parametrize("tau", [0.5, 0.8, 0.99])
def test_matches_scipy(tau):
    losses = torch.randn(101, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).exp()
    expected = scipy.stats.expectile(losses.numpy(), tau)
    assert registry.get("expectile", tau=tau)(losses).item() == pytest.approx(expected)


def test_training_lowers_it_and_reports_an_interval():
    risk = registry.get("expectile:tau=0.95")
    ours, usual = train("minority_group", "expectile:tau=0.95"), train("minority_group", "mean")
    record = ours.records[0]
    assert record["low"] < record["value"] < record["high"]
    assert record["value"] < risk(torch.tensor(usual.outcomes["train"].losses))
