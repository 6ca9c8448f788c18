"""Each check that has a tolerance fires on the fault that it guards against."""

from unittest import mock

import numpy as np
import pytest
import torch
from gradients.problems import (
    Unseen,
    as_if_large,
    assert_same,
    cross_entropy,
    gradient,
    network,
    ordinary,
    ours,
    rows,
)
from torch import nn

from riskzoo_core import RiskzooError, backward, registry
from riskzoo_gradients import accumulate, planner_of
from riskzoo_gradients.batch import agree
from riskzoo_gradients.snapshot import Snapshot


def single_pass(risk, model, x, y):
    model.zero_grad()
    value = registry.as_risk(risk)(cross_entropy(model(x), y))
    value.backward()
    return value.detach(), gradient(model)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_agreement_is_fooled_by_neither_a_wild_loss_nor_the_unit(unit):
    losses = unit * torch.linspace(1, 2, 100)
    assert agree(losses, losses * (1 + 1e-6), 1e-4)
    assert not agree(losses, losses * 1.05, 1e-4)
    if unit >= 1:
        wild = torch.tensor([1e12 * unit])
        assert not agree(torch.cat([wild, losses]), torch.cat([wild, 1.001 * losses]), 1e-4)


@pytest.mark.parametrize("precision", [torch.float64, torch.float32, torch.bfloat16])
def test_dropout_that_is_not_replayed_is_refused(precision):
    model, (x, y) = network(nn.Dropout(0.02)).to(precision), rows(32)
    with (
        mock.patch.object(Snapshot, "restore_random"),
        pytest.raises(RiskzooError, match="other losses"),
    ):
        backward("mean", model, cross_entropy, x.to(precision), y, 8)


def test_faint_noise_that_cannot_be_replayed_is_refused_beside_a_wild_loss():
    def criterion(outputs, targets):
        return cross_entropy(outputs, targets) * torch.tensor([1e9] + [1.0] * 7)

    hidden, (x, y) = np.random.default_rng(0), rows(16)
    model = network(Unseen(lambda h: h + 1e-3 * hidden.normal() * (torch.arange(8) > 0)[:, None]))
    with pytest.raises(RiskzooError, match="other losses"):
        accumulate(
            "mean", model, lambda r: criterion(model(x[r]), y[r]), [*torch.arange(16).split(8)]
        )


@pytest.mark.parametrize("chunk_bytes", [1 << 30, 1024])
def test_faint_mixing_that_starts_unseen_in_float32_gets_the_single_pass(chunk_bytes):
    model, (x, y) = network(Unseen()).float(), rows(48)
    with as_if_large(chunk_bytes=chunk_bytes):
        backward("cvar", model, cross_entropy, x.float(), y)
        assert planner_of(model).latest.independent
        model[1].function = lambda h: h - 0.03 * h.mean(0)
        found = ours("cvar", model, cross_entropy, x.float(), y)
    assert not planner_of(model).latest.independent
    torch.testing.assert_close(found, single_pass("cvar", model, x.float(), y), rtol=0, atol=1e-6)


def test_a_second_call_of_the_risk_replaces_the_gradient_of_its_parameters():
    model, (x, y) = network(Unseen()), rows(48)
    threshold = torch.tensor(1.3, dtype=torch.float64, requires_grad=True)

    def risk(losses):
        return threshold + (losses - threshold).relu().mean() / 0.1

    with as_if_large(chunk_bytes=1024):
        for _ in range(2):
            backward(risk, model, cross_entropy, x, y)
        model[1].function = lambda h: 1.1 * h if torch.is_grad_enabled() else h
        threshold.grad = None
        found = ours(risk, model, cross_entropy, x, y), threshold.grad
    threshold.grad = None
    assert_same(found, (single_pass(risk, model, x, y), threshold.grad))


def test_faint_mixing_in_the_gradient_shows_in_float32():
    layer = Unseen(lambda h: h - 0.02 * (h.mean(0) - h.mean(0).detach()))
    model, (x, y) = network(layer).float(), rows(48)
    with as_if_large():
        found = ours("cvar", model, cross_entropy, x.float(), y)
    torch.testing.assert_close(found, single_pass("cvar", model, x.float(), y), rtol=0, atol=1e-6)


def test_a_criterion_that_mixes_faintly_is_refused_in_float32():
    def criterion(outputs, targets):
        return cross_entropy(outputs - 0.03 * outputs.mean(0), targets)

    x, y = rows(48)
    with pytest.raises(RiskzooError, match="depends on the other rows"):
        backward("cvar", network().float(), criterion, x.float(), y, 8)


def test_a_model_that_depends_on_the_memory_layout_keeps_its_own():
    torch.manual_seed(0)
    layer = Unseen(lambda h: h if h.is_contiguous() else 1.01 * h)
    model = nn.Sequential(nn.Conv2d(2, 3, 2), layer, nn.Flatten())
    x, y = torch.randn(20, 2, 3, 3), torch.randint(12, (20,))
    with as_if_large():
        found = ours("cvar", model, cross_entropy, x, y)
    profile = planner_of(model).latest
    assert (profile.independent, profile.channels_last) == (True, False)
    torch.testing.assert_close(found, single_pass("cvar", model, x, y))


def test_accumulate_adds_the_mean_penalty_and_repeats_only_what_counts():
    model, (x, y), calls = network(), rows(30), []
    order = cross_entropy(model(x), y).argsort(descending=True)
    batches = order.split([5, 12, 0, 13])

    def losses_of(batch):
        calls.append(len(batch))
        return cross_entropy(model(x[batch]), y[batch])

    value, expected = ordinary("cvar", model, cross_entropy, x, y)
    assert_same((accumulate("cvar", model, losses_of, batches), gradient(model)), (value, expected))
    assert calls == [5, 12, 0, 13, 5]

    model.zero_grad()
    scaler = torch.amp.GradScaler("cpu", init_scale=8)
    found = accumulate(
        "cvar", model, lambda b: (losses_of(b), len(b) * model[-1].bias[-1]), batches, scaler=scaler
    )
    expected[-1] += 30 / 4
    assert_same((found, gradient(model)), (value + 30 / 4 * model[-1].bias[-1], 8 * expected))


def test_batch_norm_in_micro_batches_gives_a_warning(recwarn):
    model, (x, y) = network(nn.BatchNorm1d(16)), rows(16)
    backward("cvar", model, cross_entropy, x, y, micro_batch_size=16)
    backward("cvar", model.eval(), cross_entropy, x, y, micro_batch_size=8)
    assert not [found for found in recwarn if "Batch norm" in str(found.message)]
    with pytest.warns(UserWarning, match="statistics from each micro-batch") as found:
        backward("cvar", model.train(), cross_entropy, x, y, micro_batch_size=8)
    assert found[0].filename == __file__
