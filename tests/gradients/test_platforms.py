"""Other versions of torch and other devices, as far as stand-ins can show them."""

import subprocess
import sys
from pkgutil import resolve_name
from types import SimpleNamespace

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
from riskzoo_gradients import accumulate, choose_device
from riskzoo_gradients.step import Step


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        ("torch.utils._python_dispatch", "TorchDispatchMode"),
        ("torch.utils.flop_counter", "flop_registry"),
        ("torch:ops.aten.mm.default", "_schema"),
    ],
)
def test_a_torch_without_a_private_part_takes_the_ordinary_step_or_refuses(
    owner, name, monkeypatch
):
    model, (x, y) = network(), rows(40)
    expected = ordinary("cvar", model, cross_entropy, x, y)
    monkeypatch.delattr(resolve_name(owner), name)
    with as_if_large(), backpropagated_rows(model) as seen:
        assert_same(ours("cvar", model, cross_entropy, x, y), expected)
    assert seen == [40]
    model.zero_grad()
    with pytest.raises(RiskzooError, match=name):
        backward("cvar", model, cross_entropy, x, y, 8)
    with pytest.raises(RiskzooError, match=name):
        accumulate("cvar", model, model, [x, x])
    assert model[0].weight.grad is None


def test_private_parts_that_only_speed_needs_may_go(monkeypatch):
    model, (x, y) = network(), rows(40)
    expected = ordinary("cvar", model, cross_entropy, x, y)
    monkeypatch.delattr(torch._C, "_is_any_autocast_enabled")
    monkeypatch.setattr(nn.Module, "__call__", nn.Module._call_impl)
    monkeypatch.delattr(nn.Module, "_compiled_call_impl")
    for way, size in [("tail_only", None), ("skip_zeros", None), ("tail_only", 8)]:
        with as_if_large(way):
            assert_same(ours("cvar", network(), cross_entropy, x, y, size), expected)


@pytest.mark.slow
def test_the_package_imports_without_dispatch_modes():
    program = """if True:
        import torch, torch.utils.flop_counter as counter
        del torch.utils._python_dispatch.TorchDispatchMode, counter.flop_registry
        from riskzoo_core import backward
        model, x = torch.nn.Linear(1, 1, bias=False), torch.ones(4, 1).cumsum(0)
        torch.nn.init.ones_(model.weight)
        backward("cvar:alpha=0.5", model, lambda outputs, _: outputs, x, None)
        assert model.weight.grad == 3.5
    """
    subprocess.run([sys.executable, "-c", program], check=True)


class Cards:
    """Two accelerators. As cuDNN does, an RNN draws a seed only after its generator was set."""

    def __init__(self):
        self.generators = [torch.Generator().manual_seed(card) for card in range(2)]
        self.rnn = None

    def is_available(self):
        return True

    def device_count(self):
        return 2

    def get_rng_state(self, device):
        return self.generators[device].get_state()

    def set_rng_state(self, state, device):
        self.generators[device].set_state(state)
        self.rnn = None

    def dropout(self, x, in_rnn):
        if in_rnn and self.rnn is None:
            self.rnn = torch.Generator().manual_seed(int(1e6 * self.draw((), self.generators[1])))
        return x * (self.draw(x.shape, self.rnn if in_rnn else self.generators[1]) > 0.3)

    def draw(self, shape, generator):
        return torch.rand(shape, generator=generator)


@pytest.mark.parametrize("in_rnn", [False, True])
def test_dropout_on_another_card_than_the_inputs_is_replayed(in_rnn, monkeypatch):
    cards, model, (x, y), seen = Cards(), network(), rows(32), {}
    monkeypatch.setattr(torch, "get_device_module", lambda _: cards)

    def losses_of(start):
        noisy = cards.dropout(x[start : start + 8], in_rnn)
        assert torch.equal(seen.setdefault(start, noisy), noisy)
        return cross_entropy(model(noisy), y[start : start + 8])

    cards.dropout(x, in_rnn)
    found = accumulate("cvar:alpha=0.5", model, losses_of, range(0, 32, 8)), gradient(model)
    noisy = torch.cat([*seen.values()])
    assert_same(found, ordinary(registry.get("cvar:alpha=0.5"), model, cross_entropy, noisy, y))
    assert not torch.equal(seen[0] == 0, seen[8] == 0)


@pytest.mark.parametrize("kind", ["cpu", "mps"])
def test_the_backward_pass_runs_outside_autocast(kind, monkeypatch):
    seen = []
    monkeypatch.setattr(
        torch.autograd, "backward", lambda *_, **__: seen.append(torch.is_autocast_enabled(kind))
    )
    monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda *_: True)
    with torch.autocast(kind, torch.float16):
        assert torch.is_autocast_enabled(kind)
        result = SimpleNamespace(is_cpu=kind == "cpu", device=torch.device(kind))
        Step("mean", network(), None, {}).backpropagate(result, last=True)
    assert seen == [False]


def test_several_processes_on_apple_silicon_use_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto").type == "mps"
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert choose_device("auto").type == "cpu"
    with pytest.raises(RiskzooError, match="Several processes"):
        choose_device("mps")
