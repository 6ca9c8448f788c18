import io
from copy import deepcopy

import pytest
import torch
from gradients.problems import (
    as_if_large,
    assert_same,
    backpropagated_rows,
    columns_for,
    cross_entropy,
    every_risk,
    gradient,
    network,
    ordinary,
    ours,
    rows,
    top_three,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from torch.utils.flop_counter import FlopCounterMode

from riskzoo_core import RiskzooError, across_ranks, backward, example_weights, registry
from riskzoo_gradients import drop_repeats, planner_of

PATHS = {
    "one chunk": ("tail_only", 1 << 30, None),
    "many chunks": ("tail_only", 1000, None),
    "zeros skipped": ("skip_zeros", 1000, None),
    "micro-batches": ("tail_only", 1000, 7),
}


@pytest.fixture(params=PATHS)
def size(request):
    """Force one path, and give the micro-batch size that belongs to it."""
    way, chunk_bytes, micro_batch_size = PATHS[request.param]
    with as_if_large(way, chunk_bytes):
        yield micro_batch_size


def test_every_risk_has_the_single_pass_gradient(size):
    model, (x, y) = network(), rows(45)
    for risk in every_risk():
        columns = columns_for(risk, 45)
        expected = ordinary(risk, model, cross_entropy, x, y, **columns)
        for _ in range(2):
            assert_same(ours(risk, model, cross_entropy, x, y, size, **columns), expected)


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(1, 12), st.floats(0.01, 1), st.integers(1, 40))
def test_any_sizes_and_ties(count, micro_batch_size, alpha, distinct):
    x, y = (part[torch.arange(count) % distinct] for part in rows(40))
    risk, model = registry.get("cvar", alpha=alpha), network()
    expected = ordinary(risk, model, cross_entropy, x, y)
    with as_if_large(chunk_bytes=600):
        for size in (None, micro_batch_size):
            assert_same(ours(risk, model, cross_entropy, x, y, size), expected)


def test_four_micro_batches_of_eight_equal_one_batch_of_32():
    model, (x, y) = network(), rows(32)
    expected = ordinary("cvar", model, cross_entropy, x, y)
    assert_same(ours("cvar", model, cross_entropy, x, y, 8), expected)
    usual = torch.stack(
        [
            ordinary("cvar", model, cross_entropy, *p)[0]
            for p in zip(x.split(8), y.split(8), strict=True)
        ]
    )
    assert usual.mean() < expected[0] - 0.01


def test_no_pass_is_larger_than_a_micro_batch():
    for model, size in [(network(), 1), (network(), 3), (network(nn.Dropout()), 5)]:
        sizes = []
        model.register_forward_pre_hook(lambda _, inputs, sizes=sizes: sizes.append(len(inputs[0])))
        backward("mean", model, cross_entropy, *rows(30), size)
        assert max(sizes) == size


def test_the_gradient_is_added_and_the_value_detached(size):
    model, (x, y) = network(), rows(30)
    value, once = ours("cvar", model, cross_entropy, x, y, size)
    assert not value.requires_grad
    backward("cvar", model, cross_entropy, x, y, size)
    assert_same(gradient(model), 2 * once)


def test_the_risk_is_called_once_on_the_whole_batch(size):
    model, (x, y), calls = network(), rows(30), []

    def risk(losses, indices):
        calls.append((losses.detach(), indices))
        return top_three(losses)

    for _ in range(3):
        backward(risk, model, cross_entropy, x, y, size, indices=range(30))
    assert_same(calls, [(cross_entropy(model(x), y), torch.arange(30))] * 3)


def test_a_risk_with_a_parameter_gets_its_gradient(size):
    model, (x, y) = network(), rows(30)
    threshold = torch.tensor(1.3, dtype=torch.float64, requires_grad=True)

    def risk(losses):
        return threshold + (losses - threshold).relu().mean() / 0.1

    expected = ordinary(risk, model, cross_entropy, x, y), threshold.grad.clone()
    for _ in range(2):
        threshold.grad = None
        assert_same((ours(risk, model, cross_entropy, x, y, size), threshold.grad), expected)


def test_a_batch_without_any_weight_gives_zeros(size):
    model = network()
    for _ in range(2):
        _, found = ours(lambda z: (z - 99).relu().mean(), model, cross_entropy, *rows(30), size)
        assert not found.any()


def test_a_nan_loss_reaches_the_value_and_the_gradient(size):
    x, y = rows(30)
    x[11] = torch.nan
    value, found = ours("cvar", network(), cross_entropy, x, y, size)
    assert value.isnan()
    assert found.isnan().any()


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.head = nn.Embedding(9, 8), nn.Linear(8, 3)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
        self.double()

    def forward(self, tokens, padding, ahead, names, scale):
        assert len(names) == len(tokens)
        return self.head(self.layer(self.words(tokens) * scale, ahead, padding))


@pytest.mark.parametrize("risk", ["cvar:alpha=0.03", top_three])
@pytest.mark.parametrize("flat", [False, True])
def test_token_losses_with_a_mask_from_a_dict_or_a_tuple(size, risk, flat):
    model = Tagger()
    tokens, tags = torch.randint(9, (24, 5)), torch.randint(3, (24, 5))
    valid = torch.arange(5) <= torch.randint(5, (24, 1))
    inputs = {"tokens": tokens, "padding": ~valid, "ahead": torch.ones(5, 5).triu(1).bool()}
    inputs |= {"names": [str(row) for row in range(24)], "scale": 2.0}

    def criterion(logits, targets):
        losses = cross_entropy(logits.flatten(0, 1), targets["tags"].flatten())
        return losses if flat else losses.view(-1, 5)

    value = registry.as_risk(risk)(criterion(model(**inputs), {"tags": tags}).view(24, 5)[valid])
    value.backward()
    expected = value.detach(), gradient(model)
    for given_inputs in (inputs, tuple(inputs.values())):
        found = ours(risk, model, criterion, given_inputs, {"tags": tags}, size, mask=valid)
        assert_same(found, expected)


def test_pixel_losses_with_weights(size):
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ConvTranspose2d(4, 3, 1)
    model = nn.Sequential(*layers).double()
    x, y = torch.randn(20, 2, 4, 4).double(), torch.randint(3, (20, 4, 4))
    weights = torch.randint(3, (20, 1, 1))
    flat = weights.expand(20, 4, 4).flatten()
    expected = ordinary("cvar:alpha=0.02", model, cross_entropy, x, y, weights=flat)
    found = ours("cvar:alpha=0.02", model, cross_entropy, x, y, size, weights=weights)
    assert_same(found, expected)


def test_a_criterion_may_drop_its_own_padding(size):
    model, (x, y) = network(), rows(30)

    def criterion(outputs, targets):
        return cross_entropy(outputs, targets)[targets > 0]

    assert_same(
        ours("cvar", model, criterion, x, y, size), ordinary("cvar", model, criterion, x, y)
    )


def test_inputs_from_another_network_pass_the_gradient_on(size):
    model, (x, y) = network(), rows(30)
    x.requires_grad_()
    (expected,) = torch.autograd.grad(
        registry.get("cvar", alpha=0.5)(cross_entropy(model(x.sin()), y)), x
    )
    backward("cvar:alpha=0.5", model, cross_entropy, x.sin(), y, size)
    assert_same(x.grad, expected)


def test_a_scaler_scales_the_gradient_but_not_the_value(size):
    model, (x, y) = network(), rows(30)
    value, expected = ordinary("cvar", model, cross_entropy, x, y)
    scaler = torch.amp.GradScaler("cpu", init_scale=64)
    found = ours("cvar", model, cross_entropy, x, y, size, scaler=scaler)
    assert_same(found, (value, 64 * expected))
    scaler.unscale_(torch.optim.SGD(model.parameters()))
    assert_same(nn.utils.clip_grad_norm_(model.parameters(), 0.01), expected.norm())


def test_autocast_reaches_every_weight(size):
    model, (x, y) = network().float(), rows(40)
    with torch.autocast("cpu", torch.bfloat16):
        expected = ordinary("cvar", model, cross_entropy, x.float(), y)
        with backpropagated_rows(model) as seen:
            found = ours("cvar", model, cross_entropy, x.float(), y, size)
    torch.testing.assert_close(found, expected, rtol=0.02, atol=0.01)
    assert seen


@pytest.mark.slow
@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_a_compiled_model(size, dropout):
    torch.compiler.reset()
    model, (x, y) = torch.compile(network(nn.Dropout(dropout))), rows(42)
    torch.manual_seed(3)
    parts = x.split(size if size and dropout else 42)
    value = registry.get("cvar")(cross_entropy(torch.cat([model(part) for part in parts]), y))
    value.backward()
    expected = value.detach(), gradient(model)
    torch.manual_seed(3)
    assert_same(ours("cvar", model, cross_entropy, x, y, size), expected)


def flops_of_a_step(risk, model, x):
    targets = torch.arange(len(x)) % 10
    with FlopCounterMode(display=False) as counter:
        backward(risk, model, cross_entropy, x, targets)
    return counter.get_total_flops()


def wide(dropout=0.0):
    torch.manual_seed(0)
    model = registry.get("mlp", in_features=64, out_features=10, hidden=(384, 384), dropout=dropout)
    return model, torch.randn(400, 64)


def convnet():
    torch.manual_seed(0)
    model = registry.get("convnet", input_shape=(3, 16, 16), out_features=10, width=16)
    return model, torch.randn(200, 3, 16, 16)


@pytest.mark.parametrize("build", [wide, convnet, lambda: wide(dropout=0.1)])
def test_by_default_a_tail_takes_under_half_the_arithmetic(build):
    model, x = build()
    dense = flops_of_a_step("mean", model, x)
    flops_of_a_step("cvar", model, x)
    assert flops_of_a_step("cvar", model, x) < dense / 2


@pytest.mark.parametrize("risk", ["cvar", "inverted_cvar", "trimmed:alpha=0.3"])
def test_skipping_zeros_through_relu_with_a_gradient_that_a_hook_fills_in(risk):
    def fill_in(module, inputs, outputs):
        if outputs.requires_grad:
            outputs.register_hook(lambda incoming: incoming.add_(incoming.mean(0)))

    layers = [nn.ReLU(), nn.Linear(16, 16), nn.ReLU(inplace=True), nn.Linear(16, 16), nn.ReLU()]
    model, (x, y) = network(*layers, nn.Linear(16, 16)), rows(40)
    for _ in range(2):
        with as_if_large("skip_zeros"):
            found = ours(risk, model, cross_entropy, x, y)
        assert_same(found, ordinary(risk, model, cross_entropy, x, y))
        model[3].register_forward_hook(fill_in)


def test_float32_images_keep_their_precision():
    model, x = convnet()
    y = torch.arange(200) % 10
    expected = ordinary("cvar", model, cross_entropy, x, y)
    with backpropagated_rows(model) as seen:
        torch.testing.assert_close(ours("cvar", model, cross_entropy, x, y), expected)
    assert seen[-1] == 20


@pytest.mark.parametrize(("risk", "model"), [("cvar", network()), ("entropic", None)])
def test_a_tiny_model_or_a_dense_risk_runs_the_model_once_a_step(risk, model):
    model, x = wide() if model is None else (model, rows(64)[0])
    for _ in range(2):
        calls = []
        with model.register_forward_hook(lambda *_, calls=calls: calls.append(1)):
            backward(risk, model, cross_entropy, x, torch.arange(len(x)) % 3)
    assert len(calls) == 1


class Annealed:
    """A risk that declares nothing and turns from the mean into a tail."""

    def __init__(self):
        self.alpha = 1.0

    def __call__(self, losses):
        return registry.get("cvar", alpha=self.alpha)(losses)


def test_a_change_of_sparsity_is_noticed_and_a_saved_planner_resumes_bit_for_bit():
    (model, x), risk = wide(), Annealed()
    x, y = x[:256], torch.arange(256) % 10
    dense = flops_of_a_step(risk, model, x)
    risk.alpha = 0.1
    for _ in range(34):
        backward(risk, model, cross_entropy, x, y)
    assert flops_of_a_step(risk, model, x) < dense / 2

    file, resumed = io.BytesIO(), deepcopy(model)
    torch.save(planner_of(model).state_dict(), file)
    planner_of(resumed).load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert flops_of_a_step(risk, resumed, x) == flops_of_a_step(risk, model, x)
    first, second = (ours(risk, each, cross_entropy, x, y)[1] for each in (model, resumed))
    assert torch.equal(first, second)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"criterion": nn.CrossEntropyLoss()}, 'reduction="none"'),
        ({"criterion": lambda out, y: out.detach()[:, 0]}, "no gradient"),
        ({"risk": lambda losses: losses.mean().detach()}, "no gradient"),
        ({"risk": lambda losses: losses[:2]}, "one number"),
        ({"risk": top_three, "weights": torch.ones(12)}, "takes no argument 'weights'"),
        ({"mask": torch.ones(5)}, "does not broadcast"),
        ({"weights": ["a"] * 12}, "array of numbers"),
        ({"dim": 0}, "dim is not taken"),
        ({"micro_batch_size": 0}, "at least 1"),
        ({"micro_batch_size": 2.5}, "whole number"),
        ({"inputs": "text"}, "inputs must be"),
        ({"inputs": torch.empty(0, 6)}, "empty"),
        ({"model": torch.sin}, "Module"),
    ],
)
@pytest.mark.parametrize("micro_batch_size", [None, 1, 4])
def test_mistakes_are_named(change, message, micro_batch_size):
    x, y = rows(12)
    arguments = {"risk": "cvar", "model": network(), "criterion": cross_entropy, "inputs": x}
    arguments |= {"targets": y, "micro_batch_size": micro_batch_size}
    with pytest.raises(RiskzooError, match=message):
        backward(**arguments | change)


def test_backward_says_when_gradients_are_off_or_rows_do_not_come_first():
    model, (x, y) = network(), rows(12)
    with torch.no_grad(), pytest.raises(RiskzooError, match="no_grad"):
        backward("cvar", model, cross_entropy, x, y)
    with pytest.raises(RiskzooError, match="first dimension"):
        backward("cvar", model, lambda out, y: cross_entropy(out[-1], y), x.expand(5, 12, 6), y, 2)


def test_across_ranks_is_the_risk_in_a_single_process():
    losses = torch.tensor([[1.0, 4.0], [2.0, 99.0]])
    value, weights = example_weights(across_ranks("cvar:alpha=0.5"), losses, mask=losses < 9)
    torch.testing.assert_close(value, torch.tensor(10 / 3))
    torch.testing.assert_close(weights, torch.tensor([[0, 2 / 3], [1 / 3, 0]]))


@given(st.integers(1, 12), st.integers(1, 4), st.integers(1, 4), st.booleans(), st.booleans())
def test_drop_repeats_leaves_each_row_once(count, processes, size, even_shards, whole_batches):
    data, kept, given_out = TensorDataset(torch.arange(count), torch.zeros(count)), [], []
    for rank in range(processes):
        sampler = DistributedSampler(data, processes, rank, drop_last=even_shards)
        loader = DataLoader(data, size, sampler=sampler, drop_last=whole_batches)
        for index, batch in enumerate(loader):
            given_out += batch[0].tolist()
            kept += drop_repeats(batch, loader, index)[0].tolist()
    assert sorted(kept) == sorted(set(given_out))
