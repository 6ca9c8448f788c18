import numpy as np
import pytest
import torch
from torch import nn

from riskzoo_core import Data, RiskzooError, Split, registry, train
from riskzoo_core.errors import DivergedError


def regression(feature_unit=1.0, target_unit=1.0, offset=0.0):
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(300, 3, generator=generator, dtype=torch.float64)
    noise = torch.randn(300, generator=generator, dtype=torch.float64)
    targets = (inputs @ torch.tensor([1.0, -2.0, 0.5]).double() + 4 + 0.3 * noise) * target_unit
    rows = Split(inputs * feature_unit + offset, targets)
    return Data({"train": rows.take(np.arange(200)), "test": rows.take(np.arange(200, 300))})


@pytest.mark.parametrize("optimizer", ["auto", "first_order"])
@pytest.mark.parametrize("l2", [0.0, 0.5])
def test_the_mean_gives_ridge_regression_with_a_free_intercept(optimizer, l2):
    data = regression()
    inputs, targets = data.splits["train"].inputs.numpy(), data.splits["train"].targets.numpy()
    x = (inputs - inputs.mean(0)) / inputs.std(0)
    weights = np.linalg.solve(2 * x.T @ x / len(x) + l2 * np.eye(3), 2 * x.T @ targets / len(x))
    run = train(data, "mean", optimizer, l2=l2, epochs=400)
    expected = x @ weights + targets.mean()
    assert run.outcomes["train"].predictions == pytest.approx(expected, abs=1e-3)
    assert run.outcomes["train"].losses == pytest.approx((expected - targets) ** 2, abs=1e-2)


@pytest.mark.parametrize(
    "units", [{"target_unit": 1e3}, {"target_unit": 1e-3}, {"feature_unit": 100, "offset": 1.7e9}]
)
@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_units_change_nothing_else(model, units):
    options = {"optimizer": "first_order", "model": model, "epochs": 20, "l2": 0.01}
    plain = train(regression(), "cvar:alpha=0.5", **options).outcomes["test"].predictions
    scaled = train(regression(**units), "cvar:alpha=0.5", **options).outcomes["test"].predictions
    assert scaled / units.get("target_unit", 1) == pytest.approx(plain, abs=1e-3)


def test_absolute_loss_finds_the_median():
    targets = torch.tensor([1.0, 2.0, 3.0, 4.0, 100.0])
    run = train(Data({"train": Split(torch.zeros(5, 1), targets)}), loss="absolute")
    assert run.outcomes["train"].losses == pytest.approx([2, 1, 0, 1, 97], abs=0.02)


def test_test_rows_do_not_inform_training():
    data = regression()
    test = data.splits["test"]
    other = Data({**data.splits, "test": Split(test.inputs * 100, test.targets + 1e6)})
    runs = [train(d, model="mlp", epochs=5, validation=0.2) for d in (data, other)]
    assert np.array_equal(runs[0].outcomes["train"].losses, runs[1].outcomes["train"].losses)


def test_the_epoch_that_validates_best_is_kept():
    scores = []
    noise = Split(torch.randn(60, 20), torch.randn(60))
    run = train(
        Data({"train": noise}),
        model="mlp",
        epochs=40,
        validation=0.5,
        callbacks=[lambda loop: scores.append(loop.scores[-1])],
    )
    assert run.outcomes["validation"].losses.mean() == pytest.approx(min(scores))
    assert min(scores) < scores[-1]


def test_a_seed_fixes_the_run_and_spares_the_callers_generator():
    before = torch.get_rng_state()
    runs = [train(regression(), model="mlp:dropout=0.5", epochs=2, seed=seed) for seed in (1, 1, 2)]
    first, again, other = (run.outcomes["test"].losses for run in runs)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    "options", [{"torch_optimizer": "sgd", "lr": 10}, {"lr": 1e6, "epochs": 3}]
)
def test_divergence_stops_the_run(options, tmp_path):
    with pytest.raises(DivergedError, match="learning rate"):
        train(regression(), model="mlp", out="run", **options)
    assert not list(tmp_path.iterdir())


def test_cvar_trades_the_majority_for_the_minority():
    def by_group(risk):
        test = train("minority_group", risk).outcomes["test"]
        return [test.losses[test.groups["group"] == g].mean() for g in ("minority", "majority")]

    (minority, majority), (usual_minority, usual_majority) = map(
        by_group, ["cvar:alpha=0.1", "mean"]
    )
    assert minority == pytest.approx(1.0, abs=0.2)
    # Least squares adds E[x 1(x > 1.645)] = 0.103 to the intercept and E[x^2 1(x > 1.645)] = 0.220
    # to the slope, which leaves E[(0.780 x - 0.103)^2 | x > 1.645]. The paper stops early, at 2.8.
    assert usual_minority == pytest.approx(2.354, abs=0.15)
    assert majority > usual_majority


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": nn.Linear(3, 2)}, "1 outputs a row"),
        ({"model": nn.Linear(7, 1)}, "cannot take"),
        ({"model": "os:system:command=true"}, "subclass of nn.Module"),
        ({"loss": "cross_entropy"}, "holds numbers"),
        ({"risk": "worst_group"}, "needs groups"),
        ({"risk": registry.load("cvar")}, "A risk is"),
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"lr": float("nan")}, "lr must be above 0"),
    ],
)
def test_mistakes_name_their_cause(options, cause):
    with pytest.raises(RiskzooError, match=cause):
        train(regression(), **options)


@pytest.mark.gpu
def test_a_gpu_trains_as_the_cpu_does(gpu):
    options = {"risk": "cvar:alpha=0.5", "model": "mlp", "epochs": 5}
    cpu, cuda = (train(regression(), device=d, **options).outcomes["test"] for d in ("cpu", gpu))
    assert cuda.predictions == pytest.approx(cpu.predictions, abs=1e-2)
