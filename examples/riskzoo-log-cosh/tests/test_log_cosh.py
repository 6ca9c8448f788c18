import numpy as np
import pytest
import torch
from scipy.optimize import root

from riskzoo_core import Data, Split, train
from riskzoo_core.testing import checks_for


@pytest.mark.parametrize("check", checks_for("log_cosh:width=0.5"), ids=str)
def test_conformance(check):
    check()


def test_newton_solves_it_in_the_targets_own_units():
    random = np.random.default_rng(0)
    x = random.normal(size=200)
    y = 30 * x + 500 + 4 * random.standard_cauchy(200)
    data = Data({"train": Split(torch.tensor(x[:, None]), torch.tensor(y))})
    run = train(data, loss="log_cosh:width=4", l2=0)

    # At the optimum the derivatives, tanh(error / width), cancel along each column.
    columns = np.c_[x, np.ones(200)]
    best = root(lambda w: np.tanh((columns @ w - y) / 4) @ columns, [30, 500]).x
    assert run.training["optimizer"] == "newton"
    np.testing.assert_allclose(run.outcomes["train"].predictions, columns @ best, atol=0.01)
