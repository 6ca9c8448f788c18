"""Rows are left out under nn.Dropout too, with the masks of the ordinary step."""

from unittest import mock

import pytest
import torch
from gradients.problems import (
    Unseen,
    as_if_large,
    assert_same,
    backpropagated_rows,
    cross_entropy,
    gradient,
    network,
    rows,
)
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from riskzoo_core import backward, registry
from riskzoo_gradients import accumulate_rows, dropout

RISK = "cvar:alpha=0.25"


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


class Reshaped(nn.Sequential):
    def __init__(self, there, back):
        super().__init__(nn.Dropout())
        self.there, self.back = there, back

    def forward(self, x):
        return self.back(super().forward(self.there(x)))


SKIPPING = {
    "two layers": lambda: [nn.Dropout(0.3), nn.Linear(16, 16), nn.Dropout(0.6)],
    "checkpointed": lambda: [Checkpointed(nn.Dropout(), nn.Linear(16, 16), nn.Dropout())],
}
KEEPING = {
    "flattened": lambda: [Reshaped(torch.flatten, lambda x: x.view(-1, 16))],
    # There are as many columns as rows.
    "rows last": lambda: [Reshaped(lambda x: x.T.contiguous(), lambda x: x.T)],
    "columns first in memory": lambda: [Reshaped(lambda x: x.T.contiguous().T, lambda x: x)],
    "other randomness": lambda: [nn.Dropout(), nn.RReLU()],
}


def step_like_the_ordinary(model, sizes, device="cpu"):
    """Compare the value, the gradient and the next random number; return each pass's rows."""
    x, y = (tensor.to(device) for tensor in rows(16))
    batches = [*zip(x.split(sizes), y.split(sizes), strict=True)]
    torch.manual_seed(3)
    model.zero_grad()
    value = registry.get(RISK)(torch.cat([cross_entropy(model(a), b) for a, b in batches]))
    value.backward()
    expected = value.detach(), gradient(model), torch.rand(1, device=device)
    torch.manual_seed(3)
    model.zero_grad()
    with as_if_large(), backpropagated_rows(model) as seen:
        if sizes == 8:
            value = backward(RISK, model, cross_entropy, x, y, micro_batch_size=8)
        else:
            value = accumulate_rows(RISK, model, cross_entropy, batches)
    assert_same((value, gradient(model), torch.rand(1, device=device)), expected)
    return seen


@pytest.mark.parametrize("sizes", [16, 8, [7, 6, 3]], ids=str)
@pytest.mark.parametrize("layers", [*SKIPPING, *KEEPING])
def test_the_gradient_and_the_random_state_are_those_of_the_ordinary_step(layers, sizes, device):
    model = network(*(SKIPPING | KEEPING)[layers]()).to(device)
    step_like_the_ordinary(model, sizes, device)
    seen = step_like_the_ordinary(model, sizes, device)
    if layers in SKIPPING:
        # The tail has four rows, and a pass takes at least two.
        assert sum(seen) <= 6
    else:
        assert set(seen) <= set(sizes if isinstance(sizes, list) else [sizes])


@pytest.mark.parametrize(("room", "draws"), [(512, 2), (256, 4), (0, 6)])
def test_masks_are_drawn_again_only_if_they_were_not_kept(room, draws, monkeypatch):
    """Two layers of 16 x 16 run in the first pass, in the second and in its checkpoint."""
    monkeypatch.setattr(dropout, "_MOST_BYTES_KEPT", room)
    model = network(Checkpointed(nn.Dropout(), nn.Linear(16, 16), nn.Dropout(), nn.Tanh()))
    assert step_like_the_ordinary(model, 16)[-1] == 4
    with as_if_large(), mock.patch.object(functional, "dropout", wraps=functional.dropout) as spy:
        backward(RISK, model, cross_entropy, *rows(16))
    assert spy.call_count == draws


@pytest.mark.parametrize("sizes", [16, 8])
def test_faint_randomness_that_starts_later_is_noticed(sizes):
    model = network(nn.Dropout(), Unseen())
    step_like_the_ordinary(model, sizes)
    model[2].function = lambda x: x + 1e-13 * torch.rand_like(x)
    assert sum(step_like_the_ordinary(model, sizes)) > 6
