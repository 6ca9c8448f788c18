"""Risks from elsewhere: second providers of a name, and risks that hold state."""

import numpy as np
import pandas as pd
import pytest
import torch

from riskzoo_core import assess

LOSSES = np.random.default_rng(0).exponential(size=400)


class Drifting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, losses):
        self.calls += 1
        return self.scale * losses.mean() + self.calls - 1


def test_second_providers_leave_the_defaults_alone(fresh_registry, cli, tmp_path):
    expected = assess(LOSSES)
    for name in ("mean", "cvar"):
        fresh_registry.register("functionals", name, Drifting)
    found = assess(LOSSES)
    assert (found.records(), found.conclusions()) == (expected.records(), expected.conclusions())
    pd.DataFrame({"loss": LOSSES}).to_csv(tmp_path / "l.csv", index=False)
    result = cli("evaluate", tmp_path / "l.csv", "--report", tmp_path / "page.html")
    assert result.exit_code == 0
    assert "worst 10% (cvar:alpha=0.1)" in result.stdout
    assert assess(LOSSES, "local/mean").records()[0]["metric"] == "local/mean"


def test_every_evaluation_starts_from_the_state_that_the_risk_was_given_in(fresh_registry):
    class Unpicklable(Drifting):
        pass

    fresh_registry.register("functionals", "drifting", Drifting)
    groups, own = np.arange(400) % 2, Drifting()
    expected = assess(LOSSES, lambda losses: losses.mean(), groups).to_frame()
    for risk in (own, own, Unpicklable(), "drifting", "drifting"):
        result = assess(LOSSES, risk, groups)
        assert result.weights(risk) == pytest.approx(1 / 400)
        for column in ("value", "low", "high"):
            assert result.to_frame()[column].tolist() == pytest.approx(expected[column].tolist())
    assert (own.calls, own.scale.grad) == (0, None)
