"""Row weights, exposure and overlapping groups, from the rows to the saved run."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from riskzoo_core import Data, RiskzooError, Split, load_run, registry, train
from riskzoo_training import fingerprint, weighted_risk
from riskzoo_training.weights import draw_by_weight

QUICK = {"l2": 0, "confidence": None}


def data_of(x, y, **columns):
    columns = {k: v if k in ("groups", "times") else torch.tensor(v) for k, v in columns.items()}
    return Data({"train": Split(torch.tensor(x), torch.tensor(y), **columns)})


def survey(n=200):
    """Return rows in which a quarter have another slope, and weights that favour those."""
    rng = np.random.default_rng(0)
    x, rare = rng.normal(size=(n, 1)), np.arange(n) % 4 == 0
    y = np.where(rare, 3, 1) * x[:, 0] + 2 * rare + rng.normal(0, 0.3, n)
    groups = {"rare": rare.astype(str), "side": (x[:, 0] > 0.5).astype(str)}
    return x, y, groups, np.where(rare, 9, 1) * rng.uniform(0.5, 1.5, n)


def predictions(run):
    return run.outcomes["train"].predictions


def reached(run):
    rows = run.outcomes["train"]
    losses, weights = torch.tensor(rows.losses), torch.tensor(rows.weights)
    return weighted_risk(registry.get(run.risk), losses, rows.groups, weights)


def test_claims_over_exposures_give_their_rate(cli):
    pd.DataFrame({"claims": [0, 1, 3], "years": [0.5, 1, 0.5]}).to_csv("c.csv", index=False)
    options = "--target claims --exposure years --loss poisson --test-fraction 0 --out run"
    result = cli("train", "c.csv", *options.split())
    assert result.exit_code == 0, result.stderr
    assert "collapsed" not in result.stderr
    run = load_run("run")
    assert predictions(run) == pytest.approx([1, 2, 1])
    assert run.predict({"years": [1, 0, 3]}).prediction.tolist() == pytest.approx([2, 0, 6])


@pytest.mark.parametrize("scale", [1, 1000])
def test_reported_results_are_weighted(scale):
    # A model that stays at 0 has the absolute errors 1, 2 and 9.
    model = torch.nn.Linear(1, 1, bias=False)
    data = data_of([[0.0]] * 3, [1.0, 2.0, 9.0], weights=[5.0 * scale, 2 * scale, scale])
    train(data, "cvar:alpha=0.25", model=model, loss="absolute", epochs=0, out="run")
    run = load_run("run", model)
    assert [(r["value"], r["n"]) for r in run.records] == [(5.5, 3), (2.25, 3)]
    assert run.outcomes["train"].weights.tolist() == [5 * scale, 2 * scale, scale]


@pytest.mark.parametrize(
    ("risk", "optimizer"),
    [
        pytest.param("mean", "first_order", marks=pytest.mark.slow),
        pytest.param("cvar:alpha=0.3", "trunc_cvar", marks=pytest.mark.slow),
        pytest.param("cvar:alpha=0.3", "ada_cvar", marks=pytest.mark.slow),
        ("worst_group:separate=true", "group_dro"),
        ("group_balanced:separate=true", "rolling"),
    ],
)
def test_steps_reach_the_weighted_optimum(risk, optimizer):
    x, y, groups, weights = survey()
    # Within a group too, the weights must decide.
    weights = weights * np.exp(2 * np.sin(5 * y))
    data = data_of(x, y, groups=groups, weights=weights)
    found = train(data, risk, optimizer, epochs=150, batch_size=100, **QUICK)
    assert reached(found) == pytest.approx(reached(train(data, risk, **QUICK)), rel=0.02)


@pytest.mark.parametrize(
    "options",
    [{}, {"l2": 0.5}, {"model": "mlp", "epochs": 3}, {"optimizer": "ada_cvar", "epochs": 3}],
    ids=str,
)
def test_neither_the_scale_of_the_weights_nor_a_row_of_none_matters(options):
    x, y, _, weights = survey(120)
    options = {"risk": "cvar:alpha=0.3", "confidence": None, **options}
    plain = train(data_of(x, y, weights=weights), **options)
    more = data_of(np.r_[x, [[50]]], np.r_[y, 1e6], weights=np.r_[weights * 1e-7, 0])
    other = train(more, **options)
    np.testing.assert_allclose(predictions(other)[:-1], predictions(plain), atol=1e-5)


def test_the_penalty_is_on_the_weighted_scale():
    (x, y, _, _), counts = survey(40), np.arange(40) % 5
    weighted = train(data_of(x, y, weights=counts / 7), l2=1, confidence=None)
    repeated = train(data_of(x.repeat(counts, 0), y.repeat(counts)), l2=1, confidence=None)
    np.testing.assert_allclose(predictions(weighted).repeat(counts), predictions(repeated), 1e-4)


def test_an_optimizer_that_needs_equal_rows_gets_repeats_or_refuses():
    (x, y, _, weights), counts = survey(40), np.arange(40) % 2 + 2
    options = {"risk": "cvar:alpha=0.5", "optimizer": "marginal_dro", "epochs": 3, **QUICK}
    weighted = train(data_of(x, y, weights=counts / 7), **options)
    repeated = train(data_of(x.repeat(counts, 0), y.repeat(counts)), **options)
    np.testing.assert_allclose(predictions(weighted).repeat(counts), predictions(repeated), 1e-5)
    with pytest.raises(RiskzooError, match="marginal_dro cannot weigh rows"):
        train(data_of(x, y, weights=weights), **options)


def test_an_epoch_holds_each_row_as_often_as_its_weight_says():
    generator = torch.Generator().manual_seed(0)
    weights = torch.rand(50, generator=generator).double() ** 3
    expected = weights / weights.mean()
    orders = (torch.randperm(50, generator=generator) for _ in range(400))
    counts = torch.stack([draw_by_weight(o, weights, generator).bincount(None, 50) for o in orders])
    assert (counts - expected).abs().max() < 1
    assert (counts.double().mean(0) - expected).abs().max() < 0.1


@pytest.mark.parametrize(
    "options",
    [{}, {"model": "mlp", "epochs": 30}],
    ids=str,
)
def test_a_rate_is_learned_whatever_the_unit_of_exposure(options, device):
    rng = np.random.default_rng(0)
    x, days = rng.normal(size=(250, 1)), np.r_[0, rng.uniform(1, 3650, 249)]
    mean = days * np.exp(0.5 * x[:, 0] - 2)
    data = data_of(x, rng.poisson(mean) * 1.0, exposure=days, weights=rng.uniform(1, 2, 250))
    options = {"loss": "poisson", "device": device, "batch_size": 50, **options, **QUICK}
    run = train(data, **options)
    assert np.abs(predictions(run) - mean).sum() < 0.05 * mean.sum()
    assert predictions(run)[0] == run.outcomes["train"].losses[0] == 0
    years = Data({"train": replace(data.splits["train"], exposure=torch.tensor(days / 365))})
    np.testing.assert_allclose(predictions(train(years, **options)), predictions(run), 0.01)


def test_a_category_without_claims_is_reported():
    data = data_of([[0.0]] * 4 + [[1.0]] * 3, [1.0, 0, 2, 1, 0, 0, 0])
    assert "3 training rows get a rate of practically 0" in train(data, loss="poisson").notes[0]
    assert not train(data, loss="poisson", l2=1e-4).notes


def test_delta_is_in_the_units_of_the_target():
    # At the best constant c the clipped errors cancel: 3 * (c - 1000) = 300.
    data = data_of([[0.0]] * 4, [1000.0, 1000, 1000, 90_000])
    assert predictions(train(data, loss="huber:delta=300", **QUICK)) == pytest.approx([1100] * 4)


def test_a_wild_target_does_not_blur_a_huber_fit():
    x, y, _, _ = survey(40)
    runs = [train(data_of(x, np.r_[y[:-1], wild]), loss="huber", **QUICK) for wild in (1e3, 1e10)]
    np.testing.assert_allclose(*map(predictions, runs), atol=1e-3)


def test_a_run_does_not_predict_without_its_link():
    class Own(type(registry.get("poisson"))):
        pass

    frame = pd.DataFrame({"x": [0, 0, 1, 1], "y": [1.5, 2.5, 7, 9]})
    train(registry.get("table", path=frame, target="y", test_fraction=0), loss=Own(), out="run")
    found = load_run("run", loss=Own()).predict(frame).prediction
    assert found.tolist() == pytest.approx([2, 2, 8, 8], rel=1e-4)
    with pytest.raises(RiskzooError, match="load_run as loss"):
        load_run("run").predict(frame)


def test_weights_that_a_risk_cannot_report_on_are_refused_before_training():
    (x, y, _, weights), seen = survey(), []
    with pytest.raises(RiskzooError, match="whole numbers"):
        train(data_of(x, y, weights=weights), lambda losses: losses.mean(), callbacks=[seen.append])
    assert not seen


def test_a_solver_that_takes_no_exposure_is_refused(fresh_registry):
    class Plain:
        def solve(self, problem):
            return {}

    registry.register("optimizer", "plain", Plain)
    with pytest.raises(RiskzooError, match="takes no exposure"):
        train(data_of([[0.0], [1]], [1.0, 2], exposure=[1.0, 2]), "mean", "plain", loss="poisson")


def test_a_weighted_run_resumes_with_the_same_draws(monkeypatch):
    def stop(loop):
        if len(loop.history) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr("riskzoo_training.checkpoints.SECONDS_BETWEEN", 0)
    x, y, _, weights = survey()
    data = data_of(x, y**2, weights=weights, exposure=1 / weights)
    options = {"model": "mlp", "loss": "tweedie", "epochs": 4, "batch_size": 50, **QUICK}
    with pytest.raises(KeyboardInterrupt):
        train(data, out="run", callbacks=[stop], **options)
    resumed = train(data, out="run", resume=True, **options)
    assert np.array_equal(predictions(resumed), predictions(train(data, **options)))


def test_the_fingerprint_tells_weights_from_exposure():
    x, y, sizes = [[0.0], [1]], [1.0, 2], [1.0, 2]
    kinds = [{}, {"weights": sizes}, {"exposure": sizes}, {"exposure": sizes[::-1]}]
    assert len({fingerprint(data_of(x, y, **columns)) for columns in kinds}) == 4


@pytest.mark.parametrize(
    ("cells", "options", "words"),
    [
        ({"w": -1}, "--weight w", ["line 9", "'w'", "negative"]),
        ({"w": 0, "y": 2}, "--exposure w --loss poisson", ["line 9", "'w'", "without exposure"]),
        ({"y": -1}, "--loss poisson", ["line 9", "'y'", "0 or more"]),
        ({"y": 0}, "--loss gamma", ["line 9", "'y'", "above 0"]),
        ({}, "--exposure w", ["log link", "squared"]),
        ({}, "--loss poisson --task classification", ["poisson", "holds classes"]),
    ],
)
def test_a_cell_that_does_not_suit_is_named(cli, cells, options, words):
    frame = pd.DataFrame({"x": range(30), "y": [1, 2, 5] * 10, "w": 1})
    frame.loc[7, list(cells)] = list(cells.values())
    frame.to_csv("t.csv", index=False)
    result = cli("train", "t.csv", "--target", "y", *options.split())
    assert result.exit_code
    assert all(word in " ".join(result.stderr.split()) for word in words), result.stderr


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"weights": [1.0, -1]}, "Row 1 of the train split has the weight -1"),
        ({"weights": [0.0, 0]}, "Every weight"),
        ({"exposure": [1.0, 0]}, "Row 1 .* exposure 0: a row with no exposure"),
        ({"exposure": [np.nan, 1]}, "Row 0 .* exposure nan"),
    ],
)
def test_tensors_that_do_not_suit_are_refused(columns, message):
    with pytest.raises(RiskzooError, match=message):
        train(data_of([[0.0], [1]], [1.0, 2], **columns), loss="poisson")


def test_separate_groups_are_solved_exactly():
    cp = pytest.importorskip("cvxpy")
    x, y, groups, weights = survey()
    squares = cp.square(x @ cp.Variable(1) + cp.Variable() - y)
    members = [
        weights * (labels == side) for labels in groups.values() for side in ("True", "False")
    ]
    best = cp.Problem(cp.Minimize(cp.maximum(*(m / m.sum() @ squares for m in members)))).solve()
    run = train(data_of(x, y, groups=groups, weights=weights), "worst_group:separate=true", **QUICK)
    assert reached(run) == pytest.approx(best, rel=1e-5)


def test_a_network_chooses_its_epoch_on_the_latest_rows():
    x, y, _, _ = survey()
    times, seen = np.random.default_rng(0).permutation(200), []
    train(data_of(x, y, times=times), model="mlp", epochs=1, callbacks=[seen.append])
    splits = seen[0].data.splits
    assert splits["train"].times.max() < splits["validation"].times.min()


@pytest.mark.parametrize(
    ("options", "bent"),
    [
        ({}, False),
        ({"risk": "cvar:alpha=0.99"}, False),
        ({"risk": "cvar:alpha=0.5"}, True),
        ({"loss": "focal"}, True),
    ],
)
def test_bent_probabilities_are_reported(options, bent):
    torch.manual_seed(0)
    x = torch.randn(1000, 2)
    rows = Split(x, (3 * x[:, 0]).sigmoid().bernoulli().long())
    run = train(Data({"train": rows}, ("no", "yes")), out="run", **options, **QUICK)
    assert ["do not read them as chances" in note for note in run.notes] == [True] * bent
    stored = load_run("run").outcomes["train"]
    assert stored.classes == ("no", "yes")
    assert np.array_equal(stored.probabilities, run.outcomes["train"].probabilities)
