"""Layers that no list of types would know, each of which makes dropping rows wrong."""

import random
from copy import deepcopy

import numpy as np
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
from torch.utils.checkpoint import checkpoint

from riskzoo_core import RiskzooError, backward, registry


class Layer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.calls = function, 0
        self.gate = nn.Parameter(torch.zeros(()))
        self.frozen = nn.Parameter(torch.zeros(()), requires_grad=False)
        self.generator, self.numbers = torch.Generator().manual_seed(0), np.random.default_rng(0)
        self.register_buffer("level", torch.zeros(()))

    def forward(self, x):
        return self.function(self, x) + self.gate


def counting(layer, x):
    layer.calls += 1
    return x * layer.calls


def reassigning(layer, x):
    layer.level = layer.level + x.detach().mean()
    return x + layer.level


def overwriting_a_parameter(layer, x):
    layer.frozen.data.add_(x.detach().mean())
    return x + layer.frozen


def initialised_from_the_first_batch(layer, x):
    if not layer.calls:
        layer.calls = 1
        layer.gate.data.copy_(x.detach().mean())
    return x


def using_its_own_gradient(layer, x):
    return torch.autograd.grad(x.sin().sum(), x, create_graph=True)[0]


LAYERS = {
    "dropout": nn.Dropout(0.5),
    "batch norm": nn.BatchNorm1d(16),
    "batch norm without buffers": nn.BatchNorm1d(16, track_running_stats=False),
    "spectral norm": nn.utils.parametrizations.spectral_norm(nn.Linear(16, 16)),
    "centring": Layer(lambda _, x: x - x.mean(0)),
    "faint mixing": Layer(lambda _, x: x + 1e-13 * x.sum(0)),
    "earlier rows only": Layer(lambda _, x: x.cumsum(0)),
    "mixing behind a closed gate": Layer(lambda own, x: x + own.gate * x.mean(0)),
    "mixing in the gradient only": Layer(lambda _, x: x + x.mean(0) - x.mean(0).detach()),
    "mixing in large batches only": Layer(lambda _, x: x - x.mean(0) if len(x) > 5 else x),
    "mixing in the whole batch only": Layer(lambda _, x: x - x.mean(0) if len(x) > 40 else x),
    "batch size": Layer(lambda _, x: x / len(x)),
    "torch noise": Layer(lambda _, x: x + torch.randn_like(x)),
    "own generator": Layer(lambda own, x: x + torch.randn(x.shape, generator=own.generator)),
    "own NumPy generator": Layer(lambda own, x: x * own.numbers.random()),
    "NumPy noise": Layer(lambda _, x: x * np.random.rand()),
    "rarely skipped": Layer(lambda _, x: x if random.random() < 0.9 else 0 * x),
    "running mean": Layer(lambda own, x: x + own.level.lerp_(x.detach().mean(), 0.1)),
    **{
        function.__name__: Layer(function)
        for function in (counting, reassigning, overwriting_a_parameter, using_its_own_gradient)
    },
    "checkpoint": Layer(
        lambda _, x: checkpoint(lambda z: z @ z.T @ z, x, use_reentrant=False) / 99
    ),
    "reentrant checkpoint": Layer(lambda _, x: checkpoint(torch.sin, x, use_reentrant=True)),
}


def training(model, step):
    """Return all that three steps leave behind."""
    model, record = deepcopy(model), []
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(5)
    for index in range(3):
        model.zero_grad()
        record += [step(model, *rows(48, seed=index)).detach(), gradient(model)]
    draws = [torch.rand(()).item(), np.random.rand(), random.random()]
    return record, model.state_dict(), draws


def plain_step(size):
    def step(model, x, y):
        outputs = torch.cat([model(part) for part in x.split(size)])
        value = registry.get("cvar")(cross_entropy(outputs, y))
        value.backward()
        return value

    return step


def our_step(size):
    return lambda model, x, y: backward("cvar", model, cross_entropy, x, y, size)


@pytest.mark.parametrize("name", LAYERS)
def test_the_default_is_the_single_pass_whatever_a_layer_does(name):
    model = network(LAYERS[name])
    expected = training(model, plain_step(48))
    for way, chunk_bytes in [("tail_only", 1 << 30), ("tail_only", 1024), ("skip_zeros", 0)]:
        with as_if_large(way, chunk_bytes):
            assert_same(training(model, our_step(None)), expected)


@pytest.mark.parametrize("name", LAYERS)
def test_micro_batches_replay_random_numbers_and_update_state_once(name):
    model = network(LAYERS[name])
    assert_same(training(model, our_step(8)), training(model, plain_step(8)))


def test_a_layer_that_settles_sees_the_whole_first_batch_and_is_fast_later():
    model = network(Layer(initialised_from_the_first_batch))
    with as_if_large(chunk_bytes=1024):
        assert_same(training(model, our_step(None)), training(model, plain_step(48)))
        with backpropagated_rows(model) as seen:
            for _ in range(2):
                backward("cvar", model, cross_entropy, *rows(40))
    assert seen[-1] == 4


@pytest.mark.parametrize("later", ["centring", "dropout", "running mean"])
@pytest.mark.parametrize(("chunk_bytes", "size"), [(1 << 30, None), (1024, None), (0, 8)])
def test_behaviour_that_starts_after_the_first_step_is_caught(later, chunk_bytes, size):
    model, (x, y) = network(Layer(lambda _, x: x)), rows(48)
    with as_if_large(chunk_bytes=chunk_bytes):
        backward("cvar", model, cross_entropy, x, y, size)
        model[1].function = getattr(LAYERS[later], "function", lambda _, x: nn.Dropout()(x))
        reference = deepcopy(model)
        reference.zero_grad()
        torch.manual_seed(0)
        expected = plain_step(size or 48)(reference, x, y).detach(), gradient(reference)
        torch.manual_seed(0)
        assert_same(ours("cvar", model, cross_entropy, x, y, size), expected)


def test_mixing_that_only_the_tail_reveals_still_gives_the_single_pass():
    model, (x, y) = network(Layer(lambda _, x: x)), rows(48)
    worst = model[0](x)[cross_entropy(model(x), y).argmax(), 0].item()

    def mixing_into_one_row(_, x):
        return x + 0.01 * x.mean(0) * ((x[:, :1] - worst).abs() < 1e-9)

    for chunk_bytes, size in [(1 << 30, None), (1024, None), (0, 8)]:
        model = network(Layer(lambda _, x: x))
        with as_if_large(chunk_bytes=chunk_bytes):
            backward("cvar", model, cross_entropy, x, y, size)
            model[1].function = mixing_into_one_row
            model.zero_grad()
            expected = plain_step(size or 48)(model, x, y).detach(), gradient(model)
            assert_same(ours("cvar", model, cross_entropy, x, y, size), expected)


def test_evaluation_mode_lets_batch_norm_drop_rows():
    model, (x, y) = network(nn.BatchNorm1d(16), nn.Dropout()), rows(40)
    with as_if_large(), backpropagated_rows(model) as seen:
        model.eval()
        assert_same(
            ours("cvar", model, cross_entropy, x, y), ordinary("cvar", model, cross_entropy, x, y)
        )
        assert seen[-2] == 4
        ours("cvar", model.train(), cross_entropy, x, y)
        assert seen[-1] == 40


def test_a_model_that_overwrites_its_input():
    model, (x, y) = nn.Sequential(nn.LeakyReLU(0.5, inplace=True), network()), rows(40)
    expected = ordinary("cvar", model, cross_entropy, x, y)
    with as_if_large():
        for size in (None, 8):
            assert_same(ours("cvar", model, cross_entropy, x.clone(), y, size), expected)


def test_a_lazy_model():
    model, (x, y) = nn.LazyLinear(3, dtype=torch.float64), rows(40)
    with as_if_large():
        with pytest.raises(RiskzooError, match="lazy"):
            backward("cvar", model, cross_entropy, x, y, 8)
        found = ours("cvar", model, cross_entropy, x, y)
    assert_same(found, ordinary("cvar", model, cross_entropy, x, y))


@pytest.mark.parametrize("middle", [nn.Identity(), nn.Dropout(1e-12)])
def test_a_criterion_that_mixes_rows_gets_one_pass_and_no_micro_batches(middle):
    def contrastive(outputs, targets):
        return cross_entropy(outputs @ outputs.T, torch.arange(len(outputs)))

    model, (x, y) = network(middle), rows(40)
    with as_if_large(chunk_bytes=1024):
        expected = ordinary("cvar", model, contrastive, x, y)
        assert_same(ours("cvar", model, contrastive, x, y), expected)
    with pytest.raises(RiskzooError, match="depends on the other rows"):
        backward("cvar", model, contrastive, x, y, 8)


def test_randomness_that_cannot_be_replayed_is_refused():
    hidden = np.random.default_rng(0)
    model = network(Layer(lambda _, x: x * hidden.random()))
    with pytest.raises(RiskzooError, match="other losses when a micro-batch was repeated"):
        backward("mean", model, cross_entropy, *rows(16), 8)


def test_losses_with_the_rows_last_are_exact_or_refused():
    def transposed(outputs, targets):
        return outputs.square().T

    model, (x, y) = network(), rows(40)
    with as_if_large(chunk_bytes=1024):
        assert_same(
            ours("cvar", model, transposed, x, y), ordinary("cvar", model, transposed, x, y)
        )
    with pytest.raises(RiskzooError, match="first dimension"):
        backward("cvar", model, transposed, x, y, 8)


@pytest.mark.parametrize("micro_batch_size", [None, 8])
def test_outputs_that_broadcast_against_the_targets_are_refused(micro_batch_size):
    def squared(outputs, targets):
        return (outputs - targets) ** 2

    model, x, y = nn.Linear(3, 1), torch.randn(20, 3), torch.randn(20)
    with pytest.raises(RiskzooError, match="met every row's target"):
        backward("cvar", model, squared, x, y, micro_batch_size)
    assert model.weight.grad is None
    value = backward("mean", model, squared, x, y[:, None], micro_batch_size)
    torch.testing.assert_close(value, squared(model(x)[:, 0], y).mean())
