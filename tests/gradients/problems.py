"""Small float64 problems, and the ordinary single pass to compare with."""

from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from unittest import mock

import torch
from components import built_in
from torch import nn

from riskzoo_core import backward, registry
from riskzoo_core.protocols import traits_of
from riskzoo_gradients import planner

cross_entropy = nn.CrossEntropyLoss(reduction="none")


def top_three(losses):
    """A third party's risk: a bare function of a flat tensor."""
    return losses.topk(3).values.square().mean()


class Unseen(nn.Module):
    """A layer whose behaviour can change without any sign in its settings."""

    __slots__ = ("function",)

    def __init__(self, function=None):
        super().__init__()
        self.function = function

    def forward(self, x):
        return x if self.function is None else self.function(x)


class Threshold(nn.Module):
    """A risk with a parameter and with state: Rockafellar and Uryasev's form of CVaR 0.3."""

    def __init__(self):
        super().__init__()
        self.level = nn.Parameter(torch.ones((), dtype=torch.float64))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, losses):
        self.calls += 1
        return self.level + (losses - self.level).relu().mean() / 0.3


def every_risk():
    return [*built_in("functionals"), top_three]


def columns_for(risk, rows):
    needs_groups = "needs_groups" in traits_of(registry.as_risk(risk))
    return {"groups": torch.arange(rows) % 5} if needs_groups else {}


def network(*middle, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(6, 16), *middle, nn.Tanh(), nn.Linear(16, 3)).double()


def rows(count, seed=1):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(count, 6, dtype=torch.float64, generator=generator)
    return x, torch.randint(3, (count,), generator=generator)


def gradient(model):
    return torch.cat(
        [weight.grad.flatten() for weight in model.parameters() if weight.requires_grad]
    )


def ordinary(risk, model, criterion, x, y, **columns):
    """Return the risk and its gradient from plain autograd, on a copy of the model."""
    model = deepcopy(model)
    model.zero_grad()
    value = registry.as_risk(risk)(criterion(model(x.clone()), y).flatten(), **columns)
    value.backward()
    return value.detach(), gradient(model)


def ours(risk, model, *arguments, **keywords):
    model.zero_grad()
    return backward(risk, model, *arguments, **keywords), gradient(model)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-10)


@contextmanager
def as_if_large(way="tail_only", chunk_bytes=1 << 30):
    """Make the planner take this way wherever it is exact, as it does for a costly model."""
    savings = planner._savings

    def only_this_way(batch, profile, share):
        return (
            {way: 1e30} if way in savings(batch, replace(profile, skippable_work=1), share) else {}
        )

    settings = {"_FLOPS_A_STEP": 0, "_LARGEST_SHARE": 1.0, "_savings": only_this_way}
    settings |= {"_CACHE_BYTES_A_THREAD": chunk_bytes, "_WORK_TO_OVERHEAD": 0}
    with mock.patch.multiple(planner, **settings):
        yield


@contextmanager
def backpropagated_rows(model):
    """Collect the size of each batch that a backward pass goes through."""
    sizes = []

    def note(module, inputs, outputs):
        if outputs.requires_grad:
            outputs.register_hook(lambda incoming: sizes.append(len(incoming)))

    with model.register_forward_hook(note):
        yield sizes
