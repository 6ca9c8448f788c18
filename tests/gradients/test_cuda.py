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
)
from simulated_gpu import never_waiting
from torch import nn

from riskzoo_core import backward, registry

pytestmark = pytest.mark.gpu


def rows_on(device, count):
    return [part.to(device) for part in rows(count)]


@pytest.mark.parametrize("size", [None, 7])
def test_every_risk_has_the_single_pass_gradient(size, gpu):
    model, (x, y) = network().to(gpu), rows_on(gpu, 45)
    for risk in every_risk():
        columns = {name: values.to(gpu) for name, values in columns_for(risk, 45).items()}
        expected = ordinary(risk, model, cross_entropy, x, y, **columns)
        with as_if_large():
            for _ in range(2):
                assert_same(ours(risk, model, cross_entropy, x, y, size, **columns), expected)


def test_dropout_and_batch_norm_are_replayed(gpu):
    model, (x, y) = network(nn.BatchNorm1d(16), nn.Dropout()).to(gpu), rows_on(gpu, 48)
    plain = deepcopy(model)
    torch.manual_seed(0)
    value = registry.get("cvar")(cross_entropy(torch.cat([plain(p) for p in x.split(8)]), y))
    value.backward()
    torch.manual_seed(0)
    assert_same(ours("cvar", model, cross_entropy, x, y, 8), (value.detach(), gradient(plain)))
    assert_same(model.state_dict(), plain.state_dict())


def test_half_precision_with_a_scaler_drops_rows():
    model, (x, y) = network().float().cuda(), rows_on("cuda", 40)
    scaler = torch.amp.GradScaler(init_scale=256)
    with torch.autocast("cuda", torch.float16):
        _, expected = ordinary("cvar", model, cross_entropy, x.float(), y)
        with as_if_large(), backpropagated_rows(model) as seen:
            _, found = ours("cvar", model, cross_entropy, x.float(), y, scaler=scaler)
    assert seen[-1] < 8
    torch.testing.assert_close(found / 256, expected, rtol=0.02, atol=0.005)


def test_the_ordinary_step_never_waits_for_the_card(gpu):
    model, (x, y) = network().to(gpu), rows_on(gpu, 40)
    backward("cvar", model, cross_entropy, x, y)
    with never_waiting(gpu):
        value = backward("cvar", model, cross_entropy, x, y)
    assert value.device.type == gpu


def test_memory_follows_the_micro_batch():
    model = registry.get("vgg11", input_shape=(3, 32, 32), out_features=10).cuda()
    x, y = torch.randn(5000, 3, 32, 32, device="cuda"), torch.randint(10, (5000,), device="cuda")
    torch.cuda.reset_peak_memory_stats()
    backward("mean", model, cross_entropy, x, y, micro_batch_size=100)
    assert torch.cuda.max_memory_allocated() < 3e9
