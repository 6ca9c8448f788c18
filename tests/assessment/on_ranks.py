"""What each process checks. It is a module of its own so that new processes can import it."""

import torch
from torch import nn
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
