import pytest
import torch

from riskzoo_core import Data, Split, train
from riskzoo_core.testing import checks_for


@pytest.mark.parametrize("check", checks_for("sam"), ids=str)
def test_conformance(check):
    check()


@pytest.mark.parametrize(("rho", "expected"), [(0, 0.8), (0.5, 0.7)])
def test_training_steps_along_the_gradient_uphill(rho, expected):
    """The loss is w^2 and w starts at 1, so one step leads to 1 - 0.1 * 2 * (1 + rho)."""
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(model.weight)
    data = Data({"train": Split(torch.ones(8, 1), torch.zeros(8))})
    plain = {"torch_optimizer": "sgd", "schedule": "constant", "standardize": False, "l2": 0}
    train(data, "mean", f"sam:rho={rho}", model, epochs=1, lr=0.1, **plain)
    assert model.weight.item() == pytest.approx(expected)
