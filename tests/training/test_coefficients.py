import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from riskzoo_core import RiskzooError, registry, train


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.uniform(20, 80, 200), "site": rng.choice(["a", "b"], 200)})
    return frame.assign(y=500 + 12 * frame["age"] + 300 * (frame["site"] == "b"))


def fitted(frame, **options):
    return train(registry.get("table", path=frame, target="y"), confidence=None, **options)


def test_an_exact_rule_is_given_in_the_users_units(rows):
    found = fitted(rows).coefficients().set_index("feature")["coefficient"]
    assert found["age"] == pytest.approx(12, rel=1e-5)
    assert found["site=b"] - found["site=a"] == pytest.approx(300, rel=1e-5)
    assert found["(intercept)"] + found["site=a"] == pytest.approx(500, rel=1e-5)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_coefficients_give_the_predictions(rows, classes, device):
    noisy = rows["y"] * np.random.default_rng(1).lognormal(0, 0.3, len(rows))
    rows["y"] = pd.qcut(noisy, classes, list("pqr"[:classes])) if classes else noisy
    run = fitted(rows, l2=0.01, loss=None if classes else "gamma", device=device)
    table, predicted = run.coefficients(), run.predict(rows)
    x = np.c_[np.ones(len(rows)), rows["age"], pd.get_dummies(rows["site"])]
    scores = x @ table["coefficient"].to_numpy().reshape(-1, 4).T
    found = {0: np.exp, 2: expit, 3: lambda s: softmax(s, 1)}[classes](scores)
    np.testing.assert_allclose(found, predicted.iloc[:, -scores.shape[1] :], rtol=1e-4)
    assert ("factor" in table) == (classes < 3)


def test_a_network_has_none(rows):
    with pytest.raises(RiskzooError, match="Only a linear model"):
        fitted(rows, model="mlp", epochs=0).coefficients()


def test_train_prints_those_that_matter_most_and_a_command_prints_all(rows, cli):
    noise = pd.DataFrame(1e-6 * np.random.default_rng(2).normal(size=(200, 20))).add_prefix("n")
    noise.join(rows).to_csv("rows.csv", index=False)
    printed = cli("train", "rows.csv", "--target", "y", "--l2", "0", "--out", "run").stdout
    lines = [line.split() for line in printed[printed.index("(intercept)") :].splitlines()]
    assert lines[1] == ["age", "12.00"]
    assert "and 8 more" in printed
    assert len(json.loads(cli("coefficients", "run", "--json").stdout)) == 24
    assert "site=b" in cli("coefficients", "run").stdout
