"""A plugin's risk that takes one vector gets ``mask`` and ``dim`` from the registry."""

import copy
import pickle
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import nn

from riskzoo_core import registry, traits_of


def top(losses, c=2.0):
    assert losses.ndim == 1
    return c * losses.max()


class Plain:
    traits = frozenset({"convex"})

    def __init__(self, c: float = 2.0):
        self.c = c

    def __call__(self, losses):
        return top(losses, self.c)


class Module(nn.Module):
    def __init__(self):
        super().__init__()
        self.c = nn.Parameter(torch.tensor(2.0))

    def forward(self, losses):
        return top(losses, self.c)


@dataclass(frozen=True, slots=True)
class Frozen:
    c: float = 2.0
    __call__ = Plain.__call__


class Named(NamedTuple):
    c: float = 2.0
    __call__ = Plain.__call__


class Reduces(Plain):
    def __init__(self, c=0.0):
        self.c = c

    def __reduce__(self):
        return type(self), (self.c,)


class Masks:
    def __call__(self, losses, mask=None):
        return top(losses.flatten() if mask is None else losses[mask])


class WorstGroup:
    traits = frozenset({"needs_groups"})

    def __call__(self, losses, groups, weights=None):
        weights = torch.ones_like(losses) if weights is None else weights
        inside = (groups == groups.unique()[:, None]) * weights
        return (inside @ losses / inside.sum(1)).max()


FACTORIES = {
    "class": Plain,
    "module": Module,
    "dataclass": Frozen,
    "tuple": Named,
    "reduce": lambda: Reduces(2.0),
    "mask only": Masks,
    "function": lambda: top,
    "partial": lambda: partial(top, c=2.0),
    "method": lambda: Plain().__call__,
}
LOSSES = torch.rand(3, 4, 5, generator=torch.Generator().manual_seed(0))
MASK = torch.tensor([True, False, True, True, False])


@pytest.fixture
def build(fresh_registry):
    def get(factory):
        fresh_registry.register("risk", "mine", factory)
        return fresh_registry.get("mine")

    return get


@pytest.mark.parametrize("kind", FACTORIES)
@pytest.mark.parametrize(
    "through",
    [lambda risk: risk, copy.copy, copy.deepcopy, lambda risk: pickle.loads(pickle.dumps(risk))],
    ids=["itself", "copy", "deepcopy", "pickle"],
)
def test_every_kind_of_callable_takes_mask_and_dim(build, kind, through):
    risk = through(build(FACTORIES[kind]))
    for dim in (None, 0, -1, (0, 2), [-1, 1], np.int64(1)):
        dims = (0, 1, 2) if dim is None else np.atleast_1d(dim).tolist()
        torch.testing.assert_close(risk(LOSSES, dim=dim), 2 * LOSSES.amax(dims))
        if {2, -1} & set(dims):
            found = risk(LOSSES.where(MASK, torch.nan), mask=MASK.expand(3, 4, 5), dim=dim)
            torch.testing.assert_close(found, 2 * LOSSES[..., MASK].amax(dims))


def test_the_risk_keeps_its_type_spec_traits_and_parameters(build):
    risk = build(Plain)
    assert isinstance(risk, Plain)
    assert (registry.spec_of(risk), traits_of(risk)) == ("mine:c=2", {"convex"})
    assert replace(build(Frozen), c=1.0)(LOSSES, dim=(0, 1, 2)) == LOSSES.max()
    module = build(Module)
    module(LOSSES, dim=0).sum().backward()
    torch.testing.assert_close(module.c.grad, LOSSES.amax(0).sum())
    assert list(module.state_dict()) == ["c"]


def test_an_empty_slice_is_nan_and_masked_entries_get_no_gradient(build):
    losses = torch.tensor([[1.0, 3.0, torch.nan], [4.0, 5.0, 6.0]], requires_grad=True)
    values = build(Plain)(losses, mask=torch.tensor([[1, 1, 0], [0, 0, 0]]), dim=1)
    values.nansum().backward()
    assert values[1].isnan()
    assert losses.grad.tolist() == [[0, 2, 0], [0, 0, 0]]


@pytest.mark.parametrize("dim", [None, -1, (0, 2)])
def test_groups_and_weights_are_cut_with_the_losses(build, dim):
    given = {"groups": torch.tensor([0, 0, 1, 0, 1]), "weights": LOSSES + 1, "mask": MASK}
    expected = registry.get("worst_group")(LOSSES, dim=dim, **given)
    torch.testing.assert_close(build(WorstGroup)(LOSSES, dim=dim, **given), expected)
