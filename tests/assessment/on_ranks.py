"""What each process checks. It is a module of its own so that new processes can import it."""

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from riskzoo_core import assess


def each_row_counts_once(rank, count):
    network = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(1, 1), nn.BatchNorm1d(1)))
    for n in (5, 1):
        rows = TensorDataset(torch.zeros(n, 1), torch.arange(float(n)))
        padded = list(DistributedSampler(rows))
        for sampler in (DistributedSampler(rows), padded):
            loader = DataLoader(rows, 2, sampler=sampler)
            result = assess(network, loader=loader, criterion=lambda _, targets: targets)
            assert result.of().losses.tolist() == list(range(n))

    def scaled(outputs, targets):
        return outputs[:, 0] * targets

    # Every row is scored with the first process's buffers, which are those that get saved.
    rows = TensorDataset(torch.ones(17, 1), torch.arange(17.0))
    loader = DataLoader(rows, 4, sampler=DistributedSampler(rows))
    network = nn.parallel.DistributedDataParallel(nn.BatchNorm1d(1, eps=1e-20))
    network.module.running_mean += rank
    assert assess(network, loader=loader, criterion=scaled).of().losses.tolist() == list(range(17))

    # The shards of 9 and 8 rows make 3 and 2 batches, and a sharded model needs all in each pass.
    network = nn.Sequential(nn.Linear(1, 2, bias=False), nn.Linear(2, 1, bias=False))
    for layer in network:
        nn.init.ones_(layer.weight)
    mesh = init_device_mesh("cpu", (count,))
    for part in (*network, network):
        fully_shard(part, mesh=mesh)
    result = assess(network, loader=loader, criterion=scaled)
    assert result.of().losses.tolist() == list(range(0, 34, 2))
