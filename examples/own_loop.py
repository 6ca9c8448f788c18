"""Add CVaR to an existing training loop: keep the per-example losses, and reduce them by a risk."""

import torch
from torch import nn

from riskzoo_core import registry

data = registry.get("minority_group").load(seed=0)
train, test = data.splits["train"], data.splits["test"]
criterion = nn.MSELoss(reduction="none")

for spec in ("mean", "cvar:alpha=0.1"):
    torch.manual_seed(0)
    risk = registry.get(spec)
    model = nn.Sequential(nn.Linear(5, 1), nn.Flatten(0))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(500):
        optimizer.zero_grad()
        risk(criterion(model(train.inputs), train.targets)).backward()
        optimizer.step()

    losses = criterion(model(test.inputs), test.targets).detach()
    minority = torch.from_numpy(test.groups["group"] == "minority")
    print(
        f"{spec:15} minority {losses[minority].mean():.2f}  others {losses[~minority].mean():.2f}"
    )
