"""A model is judged again when its settings change."""

import os
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from gradients.problems import (
    as_if_large,
    assert_same,
    backpropagated_rows,
    cross_entropy,
    gradient,
    network,
    ordinary,
    ours,
    rows,
)
from torch import nn

from riskzoo_core import RiskzooError, backward, registry
from riskzoo_gradients import planner, planner_of

STRENGTH = 0.0


def mixed(h, strength):
    """The same values for any strength, but a gradient that reaches every row."""
    mean = h.mean(0)
    return h - strength * (mean - mean.detach())


class Mixing(nn.Module):
    of_the_class = 0.0

    def __init__(self, function=None):
        super().__init__()
        self.number, self.flag, self.function = 0.0, False, function
        self.config = SimpleNamespace(layers={"strength": [0]})
        self.frozen = nn.Parameter(torch.zeros(()), requires_grad=False)
        self.register_buffer("buffer", torch.zeros(16))

    def forward(self, h):
        strength = self.number + self.flag + self.config.layers["strength"][0] + self.of_the_class
        h = mixed(h, strength + self.frozen + self.buffer + STRENGTH)
        return h if self.function is None else self.function(h)


SWITCHES = {
    "number": lambda layer, _: setattr(layer, "number", 0.9),
    "flag": lambda layer, _: setattr(layer, "flag", True),
    "config": lambda layer, _: layer.config.layers.update(strength=[1]),
    "buffer": lambda layer, _: layer.buffer.fill_(0.9),
    "frozen": lambda layer, _: layer.frozen.data.fill_(0.9),
    "function": lambda layer, _: setattr(layer, "function", lambda h: mixed(h, 0.9)),
    "hook": lambda layer, _: layer.register_forward_hook(lambda _, __, h: mixed(h, 0.9)),
    "class": lambda _, patch: patch.setattr(Mixing, "of_the_class", 0.9),
    "global": lambda _, patch: patch.setitem(globals(), "STRENGTH", 0.9),
}


def in_parts(model, x, y, size):
    model.zero_grad()
    value = registry.get("cvar")(cross_entropy(torch.cat([*map(model, x.split(size or 48))]), y))
    value.backward()
    return value.detach(), gradient(model)


@pytest.mark.parametrize("switch", SWITCHES)
@pytest.mark.parametrize("size", [None, 8])
def test_mixing_in_the_gradient_that_starts_after_the_first_step(switch, size, monkeypatch):
    model, (x, y) = network(Mixing()), rows(48)
    with as_if_large(), backpropagated_rows(model) as seen:
        backward("cvar", model, cross_entropy, x, y, size)
        assert seen[-1] == 5
        SWITCHES[switch](model[1], monkeypatch)
        found = ours("cvar", model, cross_entropy, x, y, size)
    assert_same(found, in_parts(model, x, y, size))


def test_a_variable_of_the_criterion_is_a_setting_too():
    def criterion(outputs, targets):
        return cross_entropy(outputs - strength * outputs.mean(0), targets)

    model, strength = network(nn.Dropout()), 0.0
    backward("cvar", model, criterion, *rows(48), 8)
    strength = 0.5
    with pytest.raises(RiskzooError, match="depends on the other rows"):
        backward("cvar", model, criterion, *rows(48), 8)


@pytest.mark.parametrize("size", [None, 8])
def test_the_caller_can_keep_every_row(size, monkeypatch):
    model = network(Mixing(lambda h: mixed(h, float(os.environ["STRENGTH"]))))
    x, y = rows(48)
    for strength in ("0", "0.9"):
        monkeypatch.setenv("STRENGTH", strength)
        with as_if_large():
            found = ours("cvar", model, cross_entropy, x, y, size, skip_rows=False)
        assert_same(found, in_parts(model, x, y, size))


@pytest.mark.parametrize(("changing", "probes"), [(False, 1), (True, 3)])
def test_few_steps_pay_for_trial_passes(changing, probes):
    model, (x, y) = network(Mixing()), rows(48)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with as_if_large(), mock.patch.object(planner, "probe", wraps=planner.probe) as probe:
        for step in range(20):
            model.step = step * changing
            backward("cvar", model, cross_entropy, x, y)
            optimizer.step()
    assert probe.call_count == probes


def test_the_planner_of_a_checkpoint_of_format_1_loads():
    profile = {"independent": True, "settles": False, "communicates": False, "overwrites": False}
    profile |= {"criterion_mixes": False, "channels_last": False, "tolerance": 0.0001}
    profile |= {"forward_work": 6510.375, "backward_work": 11197.75, "skippable_work": 9491.5}
    profile |= {"widest": 24.0, "operations": 15}
    state = {"profiles": {716255018: profile}, "choice": [0.1, ("CVaR", 0.1, 9), 0, False, False]}
    model, (x, y) = network(), rows(400)
    planner_of(model).load_state_dict(state)
    assert planner_of(model).share == 0.1
    expected = ordinary("cvar", model, cross_entropy, x, y)
    with as_if_large(), backpropagated_rows(model) as seen:
        assert_same(ours("cvar", model, cross_entropy, x, y), expected)
    assert seen[-1] == 40
