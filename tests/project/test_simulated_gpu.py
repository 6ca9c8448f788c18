"""The simulated device refuses and allows what CUDA does. With a card, these check CUDA itself."""

import numpy as np
import pytest
import torch
from simulated_gpu import never_waiting
from torch import nn

pytestmark = pytest.mark.gpu

HOST = torch.ones(3)
ROWS = torch.tensor([0, 2])

# Each function gets three floats on the device.
REFUSED = {
    "arithmetic with a CPU vector": lambda x: x + HOST,
    "writing to a CPU scalar": lambda x: torch.ones(()).add_(x.sum()),
    "a product with a CPU matrix": lambda x: x[None] @ HOST[:, None],
    "a layer on the CPU": lambda x: nn.Linear(3, 1)(x),
    "a convolution on the CPU": lambda x: nn.Conv1d(1, 1, 1)(x[None, None]),
    "CPU targets": lambda x: nn.functional.cross_entropy(x[None], ROWS[:1]),
    "joining with a CPU tensor": lambda x: torch.cat([x, HOST]),
    "a CPU condition": lambda x: torch.where(HOST > 0, x, x),
    "a CPU mask to fill": lambda x: x.masked_fill(HOST > 0, 0),
    "index_select by CPU indices": lambda x: x.index_select(0, ROWS),
    "gather by CPU indices": lambda x: x.gather(0, ROWS),
    "indexing a CPU tensor": lambda x: HOST[x.long()],
    "a CPU generator": lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
    "a product of integers": lambda x: x.long()[None] @ x.long()[:, None],
    "numpy()": lambda x: x.numpy(),
    "numpy.asarray": np.asarray,
}
WAITING = {
    "item": lambda x: x.sum().item(),
    "a branch": lambda x: bool(x.any()),
    "tolist": lambda x: x.tolist(),
    "a copy to the CPU": lambda x: x.cpu(),
    "a copy from the CPU": lambda x: HOST.to(x.device),
    "a mask": lambda x: x[x > 0],
    "CPU indices": lambda x: x[ROWS],
    "nonzero": lambda x: x.nonzero(),
    "unique": lambda x: x.unique(),
    "bincount": lambda x: x.long().bincount(),
}
FREE = {
    "a CPU scalar": lambda x: x * torch.tensor(2.0),
    "a number": lambda x: x % 2,
    "sorting": lambda x: x.sort().values.cumsum(0),
    "indices on the device": lambda x: x[x.argsort()],
    "a copy that does not block": lambda x: HOST.to(x.device, non_blocking=True),
}


@pytest.fixture
def x(gpu):
    return torch.tensor([2.0, 0.0, 1.0], device=gpu)


@pytest.mark.parametrize("name", REFUSED)
def test_it_refuses(name, x):
    REFUSED[name](x.cpu())
    with pytest.raises((RuntimeError, TypeError), match=r"(?i)device|not implemented|input type"):
        REFUSED[name](x)


@pytest.mark.parametrize("name", WAITING)
def test_it_makes_the_host_wait_for(name, x, gpu):
    WAITING[name](x)
    with never_waiting(gpu), pytest.raises(RuntimeError, match=r"wait|synchroniz"):
        WAITING[name](x)


@pytest.mark.parametrize("name", FREE)
def test_it_computes_without_waiting(name, x, gpu):
    with never_waiting(gpu):
        found = FREE[name](x)
    assert found.device.type == gpu
    assert found.cpu().equal(FREE[name](x.cpu()))


def test_it_has_random_numbers_of_its_own(gpu):
    torch.manual_seed(0)
    before, first = torch.get_rng_state(), torch.rand(3, device=gpu)
    assert torch.get_rng_state().equal(before)
    assert not torch.rand(3, device=gpu).equal(first)
    torch.manual_seed(0)
    assert torch.rand(3, device=gpu).equal(first)
