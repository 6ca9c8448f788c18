import torch

from riskzoo_integrations.torchmetrics import RiskMetric


def in_two_processes(rank):
    metric = RiskMetric("cvar:alpha=0.25")
    metric.update(torch.arange(1.0, 5) + 100 * rank)
    assert metric.compute() == 103.5

    metric = RiskMetric("worst_group")
    if rank == 0:
        metric.update(torch.tensor([1, 2, 4 + 1e-12], dtype=torch.float64), groups=[0, 0, 1])
    assert metric.compute().item() == 4 + 1e-12

    losses, metric = torch.tensor([50.0, 1, 2, 3, 4]), RiskMetric("mean")
    for row in torch.utils.data.DistributedSampler(losses, shuffle=False):
        metric(losses[[row]], indices=[row])
    assert metric.compute() == 12
