"""Measure a risk over a whole data set, which an average of its batches' risks understates."""

import torch

from riskzoo_integrations.torchmetrics import RiskMetric

losses = torch.empty(10_000).exponential_(generator=torch.Generator().manual_seed(0))
metric = RiskMetric("cvar:alpha=0.01")
of_batches = torch.stack([metric(batch) for batch in losses.split(32)])

print(f"Worst 1% of all the losses: {metric.compute():.2f}")
print(f"Averaged over the batches:  {of_batches.mean():.2f}")
