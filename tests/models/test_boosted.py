import builtins

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

from riskzoo_assessment import goal_score
from riskzoo_core import Data, RiskzooError, Split, load_run, registry, train
from riskzoo_training import Settings, fit

TAIL = "cvar:alpha=0.1"
QUICK = "boosted:rate=0.3,leaves=8"


def data_of(x, y, classes=None, **columns):
    rows, half = Split(torch.as_tensor(x), torch.as_tensor(y), **columns), len(y) // 2
    order = np.arange(len(y))
    return Data({"train": rows.take(order[:half]), "test": rows.take(order[half:])}, classes)


def fitted(data, risk="mean", model=QUICK, **options):
    run = fit(data, risk, "auto", model, Settings(**options))
    return run, run.predictor.outcomes(data.splits["test"])


@pytest.fixture(scope="module")
def jumps():
    """Where x > 0, one target in twenty is 10 higher. Elsewhere there is little noise."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (6000, 2))
    return data_of(x, rng.normal(0, 0.1, 6000) + 10 * (x[:, 0] > 0) * (rng.random(6000) < 0.05))


def test_the_worst_rows_move_the_prediction_to_the_midpoint(jumps):
    # The worst 2% of all rows fit among the jumps, so 5 is best there. The mean is 0.5.
    right = jumps.splits["test"].inputs[:, 0].numpy() > 0.1
    (mean, plain), (run, tail) = (fitted(jumps, r, "boosted") for r in ("mean", "cvar:alpha=0.02"))
    assert plain.predictions[right].mean() == pytest.approx(0.5, abs=0.3)
    assert tail.predictions[right].mean() == pytest.approx(5, abs=0.5)
    assert run.predictor.model.first is mean.predictor.model.first


class OwnThreshold(nn.Module):
    def __init__(self):
        super().__init__()
        self.threshold = nn.Parameter(torch.zeros(()))

    def forward(self, losses):
        return self.threshold + 50 * (losses - self.threshold).relu().mean()


@pytest.mark.parametrize(
    "risk", ["entropic:t=0.05", "evar", lambda losses: losses.pow(3).mean(), OwnThreshold()]
)
def test_any_risk_lowers_the_tail_of_new_rows(jumps, risk):
    before, after = (goal_score("cvar:alpha=0.02", fitted(jumps, r)[1]) for r in ("mean", risk))
    assert after < 0.7 * before


def pinball(outputs, targets):
    errors = targets - outputs[:, 0]
    return torch.maximum(0.9 * errors, -0.1 * errors)


def poisson(outputs, targets):
    return outputs[:, 0].exp() - targets * outputs[:, 0]


@pytest.mark.parametrize(
    ("loss", "best"),
    [("absolute", lambda m: m * np.log(2)), (pinball, lambda m: m * np.log(10)), (poisson, np.log)],
)
def test_any_loss_finds_its_own_minimum(loss, best):
    rng = np.random.default_rng(1)
    x = rng.integers(0, 2, (6000, 1)).astype(float)
    data = data_of(x, rng.exponential(100 + 900 * x[:, 0]))
    run = fit(data, "mean", "auto", QUICK, Settings(loss=loss, standardize=False))
    found = run.predictor.outputs(torch.tensor([[0.0], [1.0]]))[:, 0]
    assert found.tolist() == pytest.approx(best(np.array([100, 1000])), rel=0.15)


@pytest.mark.parametrize(
    ("loss", "best"),
    [
        ("poisson", [100, 1000]),
        ("gamma", [100, 1000]),
        ("tweedie", [100, 1000]),
        ("huber:delta=1", np.log(2) * np.array([100, 1000])),
        ("squared_log", np.exp(-np.euler_gamma) * np.array([104, 1007])),
    ],
)
def test_built_in_losses_predict_in_the_targets_units(loss, best):
    rng = np.random.default_rng(1)
    x = rng.integers(0, 2, (3000, 1)).astype(float)
    outcomes = fitted(data_of(x, rng.exponential(100 + 900 * x[:, 0])), loss=loss)[1]
    assert np.unique(outcomes.predictions) == pytest.approx(best, rel=0.15)


@pytest.mark.parametrize("loss", ["focal", "label_smoothing", "generalized_cross_entropy"])
def test_losses_for_classes_find_the_boundary(loss):
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, (1000, 2))
    y = (abs(x[:, 0]) > 0.5) ^ (rng.random(1000) < 0.1)
    assert fitted(data_of(x, y.astype(int), ("a", "b")), loss=loss)[1].correct.mean() > 0.86


def test_an_exposure_alone_gives_the_rate():
    years, claims = torch.tensor([0.5, 1, 0.5] * 20), np.array([0.0, 1, 3] * 20)
    _, outcomes = fitted(data_of(np.zeros((60, 0)), claims, exposure=years), loss="poisson")
    assert outcomes.predictions[:3] == pytest.approx([1, 2, 1], rel=1e-4)


def test_wild_targets_do_not_reach_the_first_stage():
    rng = np.random.default_rng(2)
    x = rng.uniform(-2, 2, (2000, 2))
    y = np.abs(x[:, 0]) + rng.normal(0, 0.1, 2000)
    y[:50] = 1e6
    assert fitted(data_of(x, y), "trimmed:alpha=0.1")[1].losses.mean() < 1.5 * 0.1**2


def test_three_classes_and_the_worst_group():
    rng = np.random.default_rng(3)
    y = rng.choice(3, 3000, p=[0.8, 0.15, 0.05])
    x = rng.normal(size=(3000, 3)) + 1.5 * np.eye(3)[y]
    data = data_of(x, y, tuple("abc"), groups={"class": y.astype(str)})
    mean, worst = (
        -goal_score("worst_group_accuracy", fitted(data, r)[1]) for r in ("mean", "worst_group")
    )
    # With equal priors the best rule is right on 77% of each class.
    assert mean < 0.45 < 0.62 < worst


def test_a_ratio_of_two_columns_is_found():
    rng = np.random.default_rng(4)
    x = rng.lognormal(size=(3000, 4))
    run, _ = fitted(data_of(x, np.sin(3 * np.log(x[:, 1] / x[:, 3])) + rng.normal(0, 0.1, 3000)))
    best = run.predictor.model.first.pairs[0]
    assert (best.kind, {best.first, best.second}) == ("ratio", {1, 3})


@pytest.mark.parametrize(
    ("jitter", "named", "leaks"), [(1e-6, True, False), (1e-6, False, True), (0, False, False)]
)
def test_held_out_outputs_know_neither_a_rows_cluster_nor_its_copies(jitter, named, leaks):
    rng = np.random.default_rng(5)
    people = np.repeat(np.arange(200), 10)
    x = rng.normal(size=(200, 3))[people] + jitter * rng.normal(size=(2000, 3))
    data = data_of(x, rng.normal(size=200)[people], clusters=people if named else None)
    model = fitted(data, model="boosted:rate=0.3,rounds=50")[0].predictor.model
    spread = model.held_out().square().mean()
    assert spread > 0.5 if leaks else spread < 0.1


def test_in_time_order_the_model_still_learns_from_the_latest_rows():
    times = np.tile(np.arange(1200.0), 2)
    x = np.column_stack([np.random.default_rng(6).normal(size=2400), times])
    data = data_of(x, np.sign(x[:, 0]) + 5 * (times > 1100), times=times)
    run, outcomes = fitted(data, TAIL)
    assert outcomes.predictions[-90:].mean() == pytest.approx(5, abs=0.7)
    assert run.predictor.model.held_out()[:, 0].isnan().tolist() == [True] * 200 + [False] * 1000


@pytest.mark.parametrize("empty_months", [0, 2, 4])
def test_counts_that_begin_with_months_of_zeros_keep_their_total(empty_months):
    rng, months = np.random.default_rng(0), np.tile(np.arange(2500) // 250, 2)
    x = rng.normal(size=(5000, 3))
    y = rng.poisson(0.3 * np.exp(x[:, 0]) * (months >= empty_months)).astype(float)
    run, outcomes = fitted(data_of(x, y, times=months), model="boosted", loss="poisson")
    # At the minimum of the Poisson loss, the predictions add up to the targets.
    assert run.outcomes["train"].predictions.sum() == pytest.approx(y[:2500].sum(), rel=0.03)
    assert np.corrcoef(np.log(outcomes.predictions), x[2500:, 0])[0, 1] > 0.9


def test_a_slope_in_each_of_many_columns_is_fitted_by_the_trend():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 80)).round(1)
    outcomes = fitted(data_of(x, x.sum(1) + 10 * (abs(x[:, 0]) > 1) + rng.normal(size=4000)))[1]
    # The slopes hold a variance of 80, the step 22 and the noise 1.
    assert outcomes.losses.mean() < 4


def test_the_worst_of_many_classes_gains_from_its_own_shift():
    rng = np.random.default_rng(0)
    y = rng.choice(10, 2400, p=[0.04] * 5 + [0.16] * 5)
    x = rng.normal(size=(2400, 5)) + 2 * np.eye(5)[y % 5]
    data = data_of(x, y, tuple("abcdefghij"), groups={"class": y.astype(str)})
    mean, worst = (fitted(data, risk)[1] for risk in ("mean", "worst_group"))
    # Each rare class looks like one four times its size, so equal odds take log 2.5 off its loss.
    assert worst.losses[y[1200:] < 5].mean() < mean.losses[y[1200:] < 5].mean() - 0.5


@pytest.mark.parametrize("count", [4, 12, 200])
@pytest.mark.parametrize("risk", ["mean", TAIL, "trimmed:alpha=0.1"])
def test_constant_features_give_a_constant(count, risk):
    _, outcomes = fitted(data_of(np.ones((count, 2)), np.arange(count) % 2 * 1.0), risk)
    assert np.ptp(outcomes.predictions) == 0
    assert 0 <= outcomes.predictions[0] <= 1


def test_the_outputs_kept_from_training_are_those_of_the_saved_trees(jumps, tmp_path):
    run = train(jumps, TAIL, model=QUICK, out=tmp_path / "run")
    again = load_run(tmp_path / "run").predictor.outcomes(jumps.splits["train"])
    assert again.predictions == pytest.approx(run.outcomes["train"].predictions, abs=1e-9)


def test_threads_change_nothing_and_print_nothing(jumps, capfd):
    alone = fitted(jumps, TAIL, seed=7)[1].predictions
    torch.set_num_threads(2)
    try:
        assert np.array_equal(fitted(jumps, TAIL, seed=7)[1].predictions, alone)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert capfd.readouterr().out == ""


def test_many_levels_and_blanks_carry_signal_through_a_saved_run(cli, tmp_path):
    rng = np.random.default_rng(8)
    shop, blank = rng.integers(0, 400, 10_000), rng.random(10_000) < 0.3
    frame = pd.DataFrame({"shop": [f"s{i}" for i in shop], "size": rng.normal(size=10_000)})
    frame["size"] = frame["size"].mask(blank)
    frame["y"] = rng.normal(size=400)[shop] + 2 * blank + rng.normal(0, 0.3, 10_000)
    frame.to_csv(table := tmp_path / "rows.csv", index=False)
    cli("train", table, "--target", "y", "--model", "boosted:rate=0.3", "--out", tmp_path / "run")
    run = load_run(tmp_path / "run")
    assert run.outcomes["test"].losses.mean() < 0.3
    found = run.predict(pd.DataFrame({"shop": ["new", "new"], "size": [0.0, None]})).prediction
    assert found[1] - found[0] == pytest.approx(2, abs=0.3)


def test_each_of_many_levels_gets_its_shrunk_effect(tmp_path):
    rng = np.random.default_rng(10)
    shop = np.arange(6000) % 500
    y = rng.normal(size=500)[shop] + rng.normal(0, 2, 6000)
    frame = pd.DataFrame({"shop": [f"s{i}" for i in shop], "y": y})
    table = registry.get("table", path=frame[:4000], test=frame[4000:], target="y")
    losses = train(table, "mean", model=QUICK, out=tmp_path / "run").outcomes["test"].losses
    # With 8 rows a shop and variances of 1 and 4, the best estimate is 2/3 of the shop's mean.
    best = np.bincount(shop[:4000], y[:4000])[shop[4000:]] / 12
    assert losses.mean() < 1.02 * np.mean((y[4000:] - best) ** 2)
    found = load_run(tmp_path / "run").predict(frame[4000:]).prediction.to_numpy()
    assert (found - y[4000:]) ** 2 == pytest.approx(losses)


def test_classes_that_a_line_separates_do_not_make_it_overconfident():
    x, y = load_digits(n_class=2, return_X_y=True)
    y[::25] = 1 - y[::25]
    # Knowing the digit and that 4% of the labels are wrong gives 0.168.
    assert fitted(data_of(x, y, ("0", "1")))[1].losses.mean() < 0.25


def test_a_base_is_corrected_and_asked_for_again(cli, tmp_path):
    rng = np.random.default_rng(9)
    frame = pd.DataFrame({"site": rng.choice(["a", "b"], 1500), "old": rng.normal(500, 100, 1500)})
    frame["y"] = frame.old + 30 * (frame.site == "b") + rng.normal(size=1500)
    frame.to_csv(table := tmp_path / "rows.csv", index=False)
    command = "train", table, "--target", "y", "--base", "old"
    cli(*command, "--risk", TAIL, "--out", tmp_path / "run")
    run = load_run(tmp_path / "run")
    found = run.predict(pd.DataFrame({"site": ["a", "b"], "old": [5000.0, 5000.0]})).prediction
    assert found.tolist() == pytest.approx([5000, 5030], abs=3)
    with pytest.raises(RiskzooError, match="old"):
        run.predict(frame[["site"]])
    refused = cli(*command, "--model", "linear", "--out", tmp_path / "other")
    assert "cannot start from --base" in refused.stderr


def test_it_stays_on_the_cpu():
    model = registry.resolve("boosted", "models", {"input_shape": (2,), "out_features": 1})
    assert model.to("meta", torch.float16).strength.device.type == "cpu"


def test_mistakes_are_named(jumps):
    with pytest.raises(RiskzooError, match="optimizer boost"):
        train(jumps, optimizer="first_order", model="boosted")
    with pytest.raises(RiskzooError, match="only the model boosted"):
        train(jumps, optimizer="boost")
    with pytest.raises(RiskzooError, match="needs a table"):
        train(data_of(np.zeros((8, 1, 4, 4)), np.arange(8.0)), model="boosted")


def test_a_lightgbm_that_cannot_load_says_what_to_install(jumps, monkeypatch):
    original = builtins.__import__

    def without_openmp(name, *arguments, **keywords):
        if name == "lightgbm":
            raise OSError("Library not loaded: libomp.dylib")
        return original(name, *arguments, **keywords)

    monkeypatch.setattr(builtins, "__import__", without_openmp)
    with pytest.raises(RiskzooError, match=r"libomp\.dylib.*brew install libomp"):
        train(jumps, model="boosted")
