"""A category of many levels, from the table to the predictions."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import Ridge
from torch import nn

from riskzoo_core import load_run, registry, train
from riskzoo_integrations.sklearn import RiskRegressor
from riskzoo_tables import SparseRows


@pytest.fixture
def shops():
    rng = np.random.default_rng(0)
    shop, x = rng.integers(150, size=1200), rng.normal(size=1200)
    y = 2 * rng.normal(size=150)[shop] + x + 0.3 * rng.normal(size=1200)
    return pd.DataFrame(
        {"shop": [f"s{k}" for k in shop], "kind": rng.choice(["a", "b"], 1200), "x": x, "y": y}
    )


def table(frame, preprocess=None, **options):
    dataset = registry.get("table", path=frame, target="y", **options)
    dataset.preprocess = preprocess
    return dataset


def test_sparse_and_dense_inputs_give_one_model(shops, tmp_path):
    data = table(shops).load(0)
    assert isinstance(data.splits["train"].inputs, SparseRows)
    assert data.encoder.feature_names[:4] == ("x", "kind=a", "kind=b", "shop=s0")
    options = {"risk": "cvar:alpha=0.5", "l2": 0.001, "confidence": None}
    train(table(shops), out=tmp_path / "run", **options)
    expected = train(table(shops, "dense"), **options).predict(shops)["prediction"]
    np.testing.assert_allclose(
        load_run(tmp_path / "run").predict(shops)["prediction"], expected, atol=1e-3
    )


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("linear", {}),
        ("linear", {"optimizer": "prospect", "l2": 0.001, "epochs": 10}),
        ("mlp", {"epochs": 15, "lr": 0.01, "batch_size": 128}),
        (nn.Sequential(nn.Linear(153, 1)), {"epochs": 15, "lr": 0.05, "batch_size": 128}),
    ],
)
def test_any_model_learns_the_levels_and_takes_an_unseen_one(shops, model, options, device):
    run = train(
        table(shops), "cvar:alpha=0.8", model=model, confidence=None, device=device, **options
    )
    assert run.outcomes["test"].losses.mean() < 0.25 * shops["y"].var()
    new = run.predict({"shop": ["new"], "kind": ["a"], "x": [0]})
    assert abs(new["prediction"].item() - shops["y"].mean()) < 1


def test_levels_that_mean_nothing_are_not_fitted(shops):
    shops["y"] = np.random.default_rng(1).normal(size=len(shops)) + shops["x"]
    run = train(table(shops), confidence=None)
    plain = train(table(shops, drop="shop"), confidence=None)
    assert run.outcomes["test"].losses.mean() < 1.03 * plain.outcomes["test"].losses.mean()


def test_a_packed_batch_gives_the_outputs_and_gradients_of_a_full_one():
    cells = sparse.random_array((30, 200), density=0.01, format="csr", random_state=0)
    dense, rows = torch.randn(30, 2, generator=torch.Generator().manual_seed(0)), torch.arange(30)
    model = registry.get("linear", in_features=202, out_features=3, sparse_features=200)
    full, packed = (SparseRows(dense, cells, flag)[rows] for flag in (False, True))
    assert packed.shape[1] < 20
    found = [
        (model(x), *torch.autograd.grad(model(x).square().sum(), model.weight))
        for x in (full, packed)
    ]
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("intercept", [True, False])
def test_an_estimator_keeps_a_sparse_matrix_sparse_and_its_columns_in_order(shops, intercept):
    x = np.c_[pd.get_dummies(shops["shop"]), 100 + shops["x"], np.full(len(shops), 2)]
    fitted = RiskRegressor(l2=0.01, fit_intercept=intercept).fit(sparse.csr_matrix(x), shops["y"])
    expected = Ridge(0.01 * len(x) / 2, fit_intercept=intercept).fit(x, shops["y"])
    assert fitted.diagnostics_["method"] == ("cg" if intercept else "direct")
    np.testing.assert_allclose(fitted.coef_, expected.coef_, atol=1e-5)
