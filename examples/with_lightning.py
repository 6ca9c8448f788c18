"""Train on CVaR with Lightning, in micro-batches, and measure the risk of the test set."""

from functools import partial

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from riskzoo_core import registry
from riskzoo_integrations.lightning import RiskModule

data = registry.get("minority_group").load(seed=0)
train, test = (
    TensorDataset(data.splits[s].inputs, data.splits[s].targets) for s in ("train", "test")
)

for risk in ("mean", "cvar:alpha=0.1"):
    lightning.seed_everything(0)
    model = nn.Sequential(nn.Linear(5, 1), nn.Flatten(0))
    criterion, adam = nn.MSELoss(reduction="none"), partial(torch.optim.Adam, lr=0.05)
    trainer = lightning.Trainer(max_steps=100, logger=False, enable_checkpointing=False)
    module = RiskModule(model, criterion, risk, adam, micro_batch_size=128)
    trainer.fit(module, DataLoader(train, batch_size=256, shuffle=True))

    judge = RiskModule(model, criterion, "cvar:alpha=0.1")
    (result,) = trainer.test(judge, DataLoader(test, batch_size=256), verbose=False)
    print(f"Trained on {risk}: the worst 10% of the test losses average {result['test_risk']:.2f}")
