from functools import partial

import lightning
import pytest
import torch
from gradients.problems import Threshold, assert_same, cross_entropy, network, rows
from lightning.fabric.plugins.environments import TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader, TensorDataset

from riskzoo_core import RiskzooError, registry
from riskzoo_integrations.lightning import RiskModule

RISK = "cvar:alpha=0.3"
sgd = partial(torch.optim.SGD, lr=0.5)


def trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    usual = {"accelerator": "cpu", "max_epochs": 2, "enable_model_summary": False}
    return lightning.Trainer(**quiet | usual | options)


def loader(x, y, batch_size):
    return DataLoader(TensorDataset(x, y), batch_size)


def plain_loop(model, x, y, batches, clip=None, risk=None):
    optimizer = sgd([*model.parameters(), *(risk.parameters() if risk else [])])
    for batch in batches:
        optimizer.zero_grad()
        (risk or registry.get(RISK))(cross_entropy(model(x[batch]), y[batch])).backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
    return model


def in_two_processes(rank):
    # 17 rows leave the second process a last batch of nothing but padding.
    for count, size in [(21, None), (17, 3)]:
        (x, y), (test_x, test_y) = rows(count), rows(5, seed=2)
        orders = [torch.randperm(count, generator=torch.Generator().manual_seed(e)) for e in (0, 1)]
        expected = plain_loop(network(), x, y, [b for order in orders for b in order.split(8)])
        module = RiskModule(network(), cross_entropy, RISK, sgd, size)
        fitter = trainer(devices=2, strategy="ddp", plugins=[TorchElasticEnvironment()])
        fitter.fit(module, loader(x, y, 4), loader(test_x, test_y, 2))
        assert fitter.world_size == 2
        assert_same(list(module.parameters()), list(expected.parameters()))
        risk = registry.get(RISK)(cross_entropy(expected(test_x), test_y))
        torch.testing.assert_close(fitter.callback_metrics["val_risk"].float(), risk.float())

    reference = Threshold()
    plain_loop(network(), x, y, [b for order in orders for b in order.split(8)], risk=reference)
    module = RiskModule(network(), cross_entropy, Threshold(), sgd)
    fitter = trainer(devices=2, strategy="ddp", plugins=[TorchElasticEnvironment()])
    fitter.fit(module, loader(x, y, 4), loader(test_x, test_y, 2))
    assert_same(module.risk.state_dict(), reference.state_dict())

    static = DDPStrategy(static_graph=True)
    fitter = trainer(devices=2, strategy=static, plugins=[TorchElasticEnvironment()])
    with pytest.raises(RiskzooError, match="static_graph"):
        fitter.fit(RiskModule(network(), cross_entropy, RISK), loader(x, y, 4))
