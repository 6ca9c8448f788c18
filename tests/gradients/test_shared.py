"""Arguments that have the length of the batch, but not one item a row."""

import pytest
import torch
from gradients.problems import (
    as_if_large,
    assert_same,
    backpropagated_rows,
    cross_entropy,
    gradient,
    ours,
)
from torch import nn

from riskzoo_core import RiskzooError, backward, registry
from riskzoo_gradients import Shared


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.head = nn.Embedding(9, 8), nn.Linear(8, 3)
        self.double()

    def forward(self, tokens, ahead, padding):
        h = self.words(tokens)
        ahead = ahead["mask"] if isinstance(ahead, dict) else ahead
        scores = (h @ h.mT + ahead).masked_fill(padding[:, None], -9.0)
        return self.head((scores.softmax(-1) @ h).mean(1))


def problem(count):
    model = Attention()
    tokens, labels = torch.randint(9, (count, count)), torch.randint(3, (count,))
    ahead = torch.full((count, count), -9.0).triu(1).double()
    inputs = {"tokens": tokens, "ahead": ahead, "padding": tokens == 0}
    value = registry.get("cvar:alpha=0.25")(cross_entropy(model(**inputs), labels))
    value.backward()
    return model, inputs, labels, (value.detach(), gradient(model))


@pytest.mark.parametrize(("count", "size"), [(12, None), (12, 5), (12, 1), (2, 1), (4, 3)])
def test_a_causal_mask_when_the_batch_is_as_long_as_a_sequence(count, size):
    model, inputs, labels, expected = problem(count)
    for given in (inputs, tuple(inputs.values())):
        with as_if_large(), backpropagated_rows(model) as seen:
            found = ours("cvar:alpha=0.25", model, cross_entropy, given, labels, size)
        assert_same(found, expected)
        assert seen[-1] <= 3


def test_an_argument_that_cannot_be_guessed_is_marked():
    model, inputs, labels, expected = problem(12)
    nested = inputs | {"ahead": {"mask": inputs["ahead"]}}
    with pytest.raises(RiskzooError, match="Shared"):
        backward("cvar", model, cross_entropy, nested, labels, 4)

    def criterion(outputs, targets):
        return cross_entropy(outputs, targets[0]) * targets[1].sum()

    marked = inputs | {"ahead": {"mask": Shared(inputs["ahead"])}}
    targets = labels, Shared(torch.full((12,), 1 / 12, dtype=torch.float64))
    for size in (None, 4):
        with as_if_large():
            assert_same(ours("cvar:alpha=0.25", model, criterion, marked, targets, size), expected)
