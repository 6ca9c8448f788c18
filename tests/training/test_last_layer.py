import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from riskzoo_core import RiskzooError, refit_last_layer


def network(outputs, bias=True):
    torch.manual_seed(0)
    body = [nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(0.5)]
    return nn.Sequential(*body, nn.Linear(4, outputs, bias))


def rows():
    generator = torch.Generator().manual_seed(1)
    inputs = torch.randn(200, 3, generator=generator)
    return inputs, inputs.sum(1) + torch.randn(200, generator=generator)


@pytest.mark.parametrize("bias", [True, False])
def test_the_mean_gives_least_squares_and_nothing_else_moves(bias):
    model, (inputs, targets) = network(1, bias), rows()
    before = {name: value.clone() for name, value in model[:-1].state_dict().items()}
    refit_last_layer(model, (inputs, targets), l2=0)
    assert all(module.training for module in model.modules())
    assert all(value.equal(before[name]) for name, value in model[:-1].state_dict().items())
    with torch.no_grad():
        design = np.column_stack([model.eval()[:-1](inputs), *[np.ones(200)] * bias])
        wanted = design @ np.linalg.lstsq(design, targets.numpy())[0]
        np.testing.assert_allclose(model(inputs)[:, 0], wanted, atol=1e-4)


@pytest.mark.parametrize("outputs", [1, 2])
def test_groups_from_a_loader_give_weighted_logistic_regression(outputs, device):
    model, (inputs, scores) = network(outputs).to(device), rows()
    targets, groups = (scores > 0).long(), (inputs[:, 0] > 1).long()
    # One logit is usually trained on a column of floats.
    given = targets.float()[:, None] if outputs == 1 else targets
    loader = DataLoader(TensorDataset(inputs, given, groups), 32, shuffle=True)
    refit_last_layer(model, loader, "group_balanced", l2=0)
    with torch.no_grad():
        features, logits = model.cpu().eval()[:-1](inputs).double(), model(inputs)
    weights = 1 / groups.bincount()[groups]
    peer = LogisticRegression(C=1e12, tol=1e-12).fit(features, targets, weights)
    margins = logits if outputs == 1 else logits.diff()
    np.testing.assert_allclose(margins[:, 0], peer.decision_function(features), atol=0.01)


def test_a_layer_that_does_not_give_the_outputs_is_refused():
    inputs, targets = rows()
    with pytest.raises(RiskzooError, match="must return the output of its last"):
        refit_last_layer(nn.Sequential(network(1), nn.Tanh()), (inputs, targets))
    with pytest.raises(RiskzooError, match="the targets must be classes"):
        refit_last_layer(nn.Sequential(network(1), nn.Sigmoid()), (inputs, targets.sigmoid()))
    tied = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    tied[1].weight = tied[0].weight
    with pytest.raises(RiskzooError, match="shared with another part"):
        refit_last_layer(tied, (inputs, (targets > 0).long()))
