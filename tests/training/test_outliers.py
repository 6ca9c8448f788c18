"""Wild values and rounding noise must not decide a scale, a start or a warning."""

import numpy as np
import pytest
import torch

from riskzoo_core import Data, Split, train
from riskzoo_integrations.sklearn import RiskRegressor
from riskzoo_training.outliers import constant_columns


def as_data(x, y, x_test, y_test, classes=None):
    pairs = {"train": (x, y), "test": (x_test, y_test)}
    return Data({name: Split(*map(torch.tensor, pair)) for name, pair in pairs.items()}, classes)


def costs(typos, size):
    """Costs with noise of variance 100, of which some are mistyped in the training rows."""
    random = np.random.default_rng(0)
    x = np.column_stack([random.integers(18, 90, 1200), random.poisson(3, 1200)]).astype(float)
    y = x @ [5, 20] + random.normal(0, 10, 1200)
    y[:typos] = size
    return as_data(x[:800], y[:800], x[800:], y[800:])


@pytest.mark.parametrize("optimizer", ["auto", "first_order"])
@pytest.mark.parametrize(
    ("risk", "typos", "size"),
    [("entropic:t=-0.01", 15, 99_999), ("trimmed:alpha=0.1", 1, 999_999)],
)
def test_a_robust_risk_ignores_typos_and_is_not_called_collapsed(risk, typos, size, optimizer):
    run = train(costs(typos, size), risk, optimizer, epochs=150)
    assert run.outcomes["test"].losses.mean() < 115
    assert not run.notes


def test_a_real_collapse_is_still_seen_among_typos():
    assert "collapsed" in train(costs(3, 1e6), "trimmed", l2=1e4, epochs=30).notes[-1]


def test_a_network_ignores_typos_in_targets_and_features():
    data = costs(15, 99_999)
    data.splits["train"].inputs[20:23, 0] = 1e7
    run = train(data, "trimmed:alpha=0.1", model="mlp", epochs=120)
    assert run.outcomes["test"].losses.mean() < 150


def with_rounding_noise():
    random = np.random.default_rng(0)
    net = random.uniform(10, 500, 300).round(2)
    x = np.column_stack([net, (net * 1.19 - net) / net])
    assert 0 < x[:, 1].std() < 1e-15
    return x, 2 * net + random.normal(0, 10, 300), np.array([[300, r] for r in (0.19, 0.2, 0.07)])


@pytest.mark.parametrize("options", [{}, {"lr": 0.05}, {"model": "mlp"}])
def test_a_column_of_rounding_noise_is_ignored(options):
    x, y, new = with_rounding_noise()
    run = train(as_data(x, y, new, np.zeros(3)), epochs=100, **options)
    assert len(set(run.outcomes["test"].predictions.round(2))) == 1
    assert run.outcomes["test"].predictions[0] == pytest.approx(600, abs=10)


@pytest.mark.parametrize("optimizer", ["auto", "first_order"])
def test_the_estimators_ignore_a_column_of_rounding_noise(optimizer):
    x, y, new = with_rounding_noise()
    model = RiskRegressor(optimizer=optimizer, epochs=100).fit(x, y)
    assert model.predict(new) == pytest.approx(600, abs=5)


def test_rounding_noise_is_told_from_small_real_differences():
    random = np.random.default_rng(0)
    a, b = random.uniform(10, 500, (2, 100)).round(2)
    single = (a.astype("f") * np.float32(0.19)) / a.astype("f")
    noise = [a + b - a - b, single.astype(float), np.full(100, 1e20)]
    real = [1.7e9 + a, 1.7e18 + 1024 * a.round(), 1e-19 * a, 2e9 + (a > 99), np.arange(100) == 99]
    flags = constant_columns(torch.tensor(np.column_stack(noise + real)))
    assert flags.tolist() == [True] * len(noise) + [False] * len(real)


def awkward_features(random, count):
    """Three real features in any units, then a near-constant and two collinear ones."""
    real = random.normal(size=(count, 3))
    x = real * 10 ** random.uniform(-3, 4, 3) + random.normal(size=3)
    extra = [x[:, 0] * 0.19 / x[:, 0], x[:, 0] + x[:, 1], x[:, 2] * (1 + 1e-9 * real[:, 0])]
    return real, np.column_stack([x, *extra])


@pytest.mark.parametrize("seed", range(6))
def test_a_robust_risk_recovers_the_clean_fit_of_an_awkward_table(seed):
    random = np.random.default_rng(seed)
    real, x = awkward_features(random, 900)
    unit = 10 ** random.uniform(-2, 4)
    y = unit * (real @ random.uniform(1, 3, 3) + 20 + random.normal(size=900))
    wrong = random.choice(600, random.integers(2, 30), replace=False)
    y[wrong[1:]] *= 10 ** random.uniform(1, 5)
    x[wrong[0], random.integers(3)] *= 1e5
    x[600:, 3] = 0.2
    risk = ["trimmed:alpha=0.1", "inverted_cvar:alpha=0.9", f"entropic:t={-0.2 / unit**2}"][
        seed % 3
    ]
    run = train(as_data(x[:600], y[:600], x[600:], y[600:]), risk)
    # The true model's error is the noise, whose variance is one unit squared.
    assert run.outcomes["test"].losses.mean() < 1.3 * unit**2
    assert not run.training.get("collapsed")


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_is_learned_from_an_awkward_table(seed):
    random = np.random.default_rng(seed)
    real, x = awkward_features(random, 4000)
    y = (random.logistic(size=4000) < 2 * real[:, 0] - 6).astype(np.int64)
    x[0, 1] *= 1e5
    x[2000:, 3] = 0.2
    run = train(as_data(x[:2000], y[:2000], x[2000:], y[2000:], ("common", "rare")))
    chance = y[:2000].mean()
    constant = -np.log(np.where(y[2000:], chance, 1 - chance)).mean()
    assert run.outcomes["test"].losses.mean() < 0.85 * constant
