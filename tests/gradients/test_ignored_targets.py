import pytest
import torch
from torch import nn

from riskzoo_core import backward


@pytest.mark.parametrize("micro_batch_size", [None, 3])
@pytest.mark.parametrize(("shape", "ignore_index"), [((8, 5), -100), ((8,), 0)])
def test_the_mean_is_that_of_the_criterion_itself(shape, ignore_index, micro_batch_size):
    torch.manual_seed(0)
    model = (nn.Conv1d(4, 3, 1) if len(shape) > 1 else nn.Linear(4, 3)).double()
    inputs, targets = torch.randn(8, 4, *shape[1:]).double(), torch.randint(1, 3, shape)
    targets.view(-1)[::3] = ignore_index
    expected = nn.CrossEntropyLoss(ignore_index=ignore_index)(model(inputs), targets)
    (gradient,) = torch.autograd.grad(expected, model.weight)

    criterion = nn.CrossEntropyLoss(ignore_index=ignore_index, reduction="none")
    value = backward("mean", model, criterion, inputs, targets, micro_batch_size)
    torch.testing.assert_close((value, model.weight.grad), (expected.detach(), gradient))
