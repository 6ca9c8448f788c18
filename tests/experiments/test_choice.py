"""What ``compare`` saves, on the tables that make choosing hard."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from experiments.comparing import TAIL, TRIMMED, halves, on_test, table
from sklearn.datasets import load_breast_cancer

from riskzoo_assessment import goal_score
from riskzoo_core import RiskzooError, load_run, train
from riskzoo_experiments import compare


@pytest.fixture(scope="module")
def skewed():
    """A step in one feature, and costs whose long tail grows with the other."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.uniform(size=4000), "b": rng.uniform(size=4000)})
    noise = rng.exponential(1 + 3 * frame.b) * (rng.random(4000) < 0.2)
    return frame.assign(y=5.0 * (abs(frame.a - 0.5) < 0.2) + noise)


@pytest.fixture(scope="module")
def limited(skewed):
    return compare(table(skewed), risks=[TAIL])


def test_the_ordinary_model_is_not_compared_with_itself_if_it_would_win_without_the_limit(limited):
    assert "Without the limit" not in replace(limited, unlimited=limited.mean).verdict


def test_by_default_trees_win_within_five_percent_of_the_best_mean_loss(limited):
    winner, mean, unlimited = limited.winner, limited.mean, limited.unlimited
    assert (mean.name, unlimited.name) == ("boosted mean", f"boosted {TAIL}")
    assert 1.03 < winner.mean_loss / mean.mean_loss <= 1.05 < unlimited.mean_loss / mean.mean_loss
    assert on_test(limited, unlimited) < on_test(limited) < on_test(limited, mean)
    assert len(winner.run.outcomes["train"].losses) == len(winner.held_out.losses) == 3200
    for words in ("constant", "Without the limit", "for an actual", "ordinary linear model"):
        assert words in " ".join(str(limited).split())


@pytest.mark.parametrize("model", ["linear", "boosted"])
def test_the_saved_blend_predicts_what_was_tested(skewed, tmp_path, model):
    result = compare(table(skewed), risks=[TAIL], model=model, out=tmp_path / "best")
    run, rows = load_run(tmp_path / "best"), result.winner.test_outcomes()
    assert run.predict(skewed).prediction[rows.ids].tolist() == pytest.approx(
        rows.predictions, abs=1e-5
    )
    share, full = run.training["share"], next(s for s in result.models if s.label == TAIL)
    expected = (
        share * full.test_outcomes().predictions
        + (1 - share) * result.mean.test_outcomes().predictions
    )
    assert rows.predictions == pytest.approx(expected, abs=1e-5)


def test_a_named_goal_has_no_limit_unless_one_is_given(skewed):
    free, held = (
        compare(table(skewed), TAIL, [TAIL], "boosted", max_mean_increase=x) for x in (None, "1%")
    )
    assert free.winner.name == TAIL
    assert held.winner.mean_loss <= 1.01 * held.mean.mean_loss


def test_test_rows_have_no_say_in_trees_blends_or_the_constant(skewed, limited):
    rows = limited.winner.test_outcomes().ids
    spoiled = skewed.copy()
    spoiled.loc[rows, ["a", "y"]] = -100 * skewed.loc[rows, ["a", "y"]]
    other = compare(table(spoiled), risks=[TAIL])
    assert [(s.name, s.score) for s in other.all_models] == [
        (s.name, s.score) for s in limited.all_models
    ]


def test_resuming_trains_nothing_and_changes_nothing(skewed, tmp_path, monkeypatch):
    options = {"risks": [TAIL], "out": tmp_path / "best"}
    first = compare(table(skewed[:1000]), **options).records()
    monkeypatch.delattr("riskzoo_experiments.engine.trial.fit")
    again = compare(table(skewed[:1000]), resume=True, **options).records()
    assert [r["value"] for r in again] == pytest.approx([r["value"] for r in first])


@pytest.mark.parametrize(("goal", "typos"), [(TRIMMED, 1), (TRIMMED, 3), (None, 3)])
def test_mistyped_targets_do_not_decide(goal, typos):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.integers(18, 90, 2000), rng.poisson(3, 2000)]).astype(float)
    y = x @ [5, 20] + rng.normal(0, 10, 2000)
    y[: 2 * typos : 2] = 999_999
    result = compare(halves(x, y), goal, goal and [goal])
    assert on_test(result, metric="mean") < 115
    assert not any(each.collapsed for each in result.models if each.label == TRIMMED)


def test_every_ranked_linear_model_has_converged():
    frame = load_breast_cancer(as_frame=True).data.rename(columns={"mean radius": "y"})
    data = table(frame.assign(twin=frame["mean area"] * (1 + 1e-4 * np.sin(frame.index))))
    result = compare(data, TAIL, [TAIL], "linear", l2=0)
    ours = next(each for each in result.models if each.name == TAIL).train_outcomes()
    exact = train(data, TAIL, "newton", l2=0).outcomes["train"]
    assert goal_score(TAIL, ours) == pytest.approx(goal_score(TAIL, exact), rel=1e-3)


def test_a_network_named_after_a_risk_was_trained_on_it():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 600)
    images = rng.normal(size=(600, 1, 6, 6)) + (labels[:, None, None, None] == np.arange(6) % 3)
    labels = np.where(rng.random(600) < 0.4, rng.integers(0, 3, 600), labels)
    risks = ["entropic:t=-0.5", "entropic:t=-1"]
    result = compare(
        halves(images.astype("f4"), labels, tuple("abc")), None, risks, "mlp", epochs=12
    )
    assert (
        len(
            {
                each.test_outcomes().losses.tobytes()
                for each in result.models
                if "%" not in each.name
            }
        )
        == 3
    )


@pytest.mark.parametrize(("share", "count"), [(0.1, 3000), (0.001, 30_000)])
def test_the_default_goal_sees_a_rare_class(tmp_path, share, count):
    rng = np.random.default_rng(0)
    rare = np.arange(count) % round(1 / share) == 0
    frame = pd.DataFrame({"x": rng.normal(size=count) + rare, "y": np.where(rare, "yes", "no")})
    result = compare(table(frame), model="linear", risks=["mean"], out=tmp_path / "best")
    found = load_run(tmp_path / "best").predict(frame)
    # The best rule cuts at 0.5, and is right on 69% of each class.
    assert (found.prediction[rare] == "yes").mean() == pytest.approx(0.69, abs=0.12)
    assert found.probability_yes.mean() == pytest.approx(share, rel=0.4)
    assert "bent" not in result.verdict


def test_small_groups_are_named_and_do_not_decide():
    rng = np.random.default_rng(0)
    x, groups = rng.normal(size=(2000, 2)), np.array(["tiny"] * 8 + ["a", "a", "b", "b"] * 498)
    y = (x[:, 0] + rng.normal(size=2000) > 0).astype(int)
    y[:8] = x[:8, 0] < 0
    result = compare(
        halves(x, y, ("no", "yes"), groups={"g": groups}), None, ["worst_group"], "linear"
    )
    assert result.winner.name == "mean"
    assert min(-result.winner.score, on_test(result)) > 0.7
    assert "do not count in the goal: tiny (test accuracy 0.00, n=4)." in result.verdict


@pytest.mark.parametrize("min_group_size", [None, 30])
def test_a_small_minority_is_not_sacrificed(min_group_size):
    rng, sizes = np.random.default_rng(0), [800, 120, 800, 50]
    cell = np.repeat(np.arange(4), sizes)
    y, tint = cell // 2, np.array([0, 1, 1, 0])[cell]
    x = np.column_stack([1.5 * y + rng.normal(size=len(y)), tint])
    data = halves(x, y, ("deer", "horse"), groups={"y": y.astype(str), "tint": tint.astype(str)})
    result = compare(
        data, "worst_group_accuracy", ["mean"], "linear", l2=1e-3, min_group_size=min_group_size
    )
    ordinary, ours = (
        each.test_outcomes().correct[cell[1::2] == 3].mean()
        for each in (result.mean, result.winner)
    )
    # Ignoring the tint is right on 77% of each group. The 25 rows count unless told otherwise.
    assert ours >= (ordinary if min_group_size else 0.6)
    assert ("lower --min-group-size" in result.verdict) == bool(min_group_size)


def test_where_the_mean_is_truly_best_it_is_saved():
    saved = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(600, 3))
        risks = [TAIL, "cvar:alpha=0.5", "mean_variance:c=0.1"]
        data = halves(x, x.sum(1) + rng.normal(size=600))
        saved.append(compare(data, None, risks, "linear", l2=1e-4).winner.name)
    assert saved.count("mean") >= 11


def test_the_penalty_is_followed_to_its_optimum_and_shown():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 128))
    # For weights of variance 1/128 and noise of variance 4, the best l2 is 2 * 512 / 200, about 5.
    result = compare(
        halves(x, x @ rng.normal(size=128) / 128**0.5 + rng.normal(0, 2, 400)),
        "mean",
        ["mean"],
        "linear",
    )
    assert result.winner.run.config["l2"] == 10
    assert "weight penalty l2=10 " in " ".join(str(result).split())


def test_no_penalty_is_searched_for_risks_that_only_show_the_trade():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 20))
    result = compare(halves(x, x[:, 0] + rng.exponential(2, 120)), "mean", model="linear")
    assert len(result.models) > 1
    assert {each.hyperparameters.l2 for each in result.models} == {result.mean.hyperparameters.l2}


def test_a_base_that_the_loss_does_not_allow_is_named_by_its_row():
    frame = pd.DataFrame({"x": np.arange(50.0), "y": np.arange(50) % 30, "old": 1.0})
    frame.loc[37, "old"] = -0.5
    with pytest.raises(RiskzooError, match=r"Row 37 of the \w+ split has the --base -0.5"):
        train(table(frame, base="old"), loss="poisson")


def test_a_base_is_a_baseline_that_the_winner_must_beat(cli, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": rng.choice(["a", "b"], 4000), "x": rng.normal(size=4000)})
    frame["old"] = 1 / (1 + np.exp(-2 * frame.x - np.where(frame.site == "a", 2, -2)))
    frame["y"] = (rng.random(4000) < frame.old).astype(int)
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    options = "--target y --base old --group site --group y --goal worst_group_accuracy --json"
    result = cli("compare", path, *options.split(), "--out", tmp_path / "best")
    records = json.loads(result.stdout)
    gain = next(r for r in records if r.get("versus") == "base" and r["group"] is None)
    assert (gain["model"], gain["metric"]) == (records[0]["model"], "worst_group_accuracy")
    assert gain["low"] > 0
    assert result.stderr.startswith("Your existing model can be improved")


def test_folds_run_forward_in_time_and_the_winner_uses_all_rows(skewed):
    frame = skewed[:1400].assign(month=np.arange(1400) // 200)
    result = compare(table(frame, split_by="month", test_values=[6]), risks=[TAIL])
    assert "in time order" in " ".join(str(result).split())
    assert {each.held_out.ids.min() for each in result.all_models} == {200}
    assert len(result.winner.run.outcomes["train"].losses) == 1200


def test_on_a_large_table_a_linear_model_must_earn_its_fits(skewed, monkeypatch):
    monkeypatch.setattr("riskzoo_experiments.comparison.learner._CELLS_OF_A_SMALL_TABLE", 0)
    linear = [s for s in compare(table(skewed), risks=[TAIL]).models if s.learner.is_linear]
    assert [(each.name, each.dropped) for each in linear] == [("mean", True)]


def test_among_many_classes_only_the_leader_gets_the_risks_and_the_goal_is_balanced():
    rng = np.random.default_rng(0)
    y = rng.choice(21, 1200, p=np.r_[0.01, [0.99 / 20] * 20])
    x = rng.normal(size=(1200, 4)) + 2 * rng.normal(size=(21, 4))[y]
    result = compare(halves(x, y, tuple(map(str, range(21)))))
    assert result.goal.name == "balanced_accuracy"
    # Gaussian classes with one covariance make the linear model the right one.
    assert {each.learner.name for each in result.models if each.candidate.spec != "mean"} == {
        "linear"
    }
    assert not result.winner.dropped
    assert "A dropped model lost on the first fold" in " ".join(str(result).split())


def test_without_lightgbm_the_linear_models_go_on(skewed, monkeypatch):
    def broken():
        raise RiskzooError("Boosted trees need LightGBM")

    monkeypatch.setattr("riskzoo_models.boosting.model.import_lightgbm", broken)
    result = compare(table(skewed[:500]), risks=[TAIL], l2=1e-3)
    assert result.winner.learner.name == "linear"
    assert "LightGBM" in result.failures["boosted mean"][0]


def test_second_providers_of_the_defaults_change_nothing(skewed, fresh_registry):
    before = str(compare(table(skewed[:300]), l2=1e-3, validation=0.3))
    for kind, name in [("functionals", n) for n in ("mean", "cvar", "trimmed")] + [
        ("models", "linear"), ("models", "boosted"), ("optimizers", "auto"),
    ]:  # fmt: skip
        fresh_registry.register(kind, name, lambda: None)
    assert str(compare(table(skewed[:300]), l2=1e-3, validation=0.3)) == before


def awkward_table(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3000, 5))
    x[:, 3] = x[:, 0] + 1e-7 * x[:, 3]
    x[:, 4] = 0.19 + 1e-17 * x[:, 4]
    signal = x[:, 0] + rng.choice([0, 2]) * np.abs(x[:, 1])
    x[rng.random(3000) < 0.003, 2] = 1e7
    if seed % 3 == 2:
        noisy = signal + rng.normal(size=3000)
        y = (noisy > np.quantile(noisy, rng.choice([0.6, 0.9, 0.97]))).astype(int)
        return halves(x, y, ("no", "yes")), None
    y = signal + rng.standard_gamma(rng.choice([1, 9]), 3000) / 3
    y[rng.random(3000) < rng.choice([0.002, 0.03])] = 10.0 ** rng.integers(2, 7)
    return halves(x, y), [TRIMMED, TAIL][seed % 3]


@pytest.mark.parametrize(
    "seed", [2, *(pytest.param(s, marks=pytest.mark.slow) for s in [0, 1, *range(3, 9)])]
)
def test_no_candidate_clearly_beats_the_saved_model_on_the_goal(seed):
    data, goal = awkward_table(seed)
    result = compare(data, goal, max_mean_increase="none")
    assert not result.failures
    rng, test = np.random.default_rng(seed), result.winner.test_outcomes()
    draws = [rng.integers(0, 1500, 1500) for _ in range(100)]
    for rival in result.models[1:]:
        ours, theirs = (
            np.array(
                [
                    goal_score(result.goal.given, replace(rows, ids=None).take(each))
                    for each in draws
                ]
            )
            for rows in (test, rival.test_outcomes())
        )
        # Clearly: by over a tenth, in nearly every resample of the test rows.
        assert np.mean(theirs < ours - 0.1 * np.abs(ours)) < 0.975, rival.name


def test_evaluate_agrees_with_a_run_about_its_moved_threshold(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=600)})
    frame["y"] = np.where(frame.x + rng.normal(size=600) > 1.7, "yes", "no")
    frame.to_csv("rows.csv", index=False)
    run = compare(table(frame), None, ["mean"], "linear", l2=1e-3, out="best").winner.run
    assert any(run.predictor.offsets)
    cli("predict", "best", "rows.csv", "--out", "found.csv")
    records = json.loads(
        cli(*["evaluate", "found.csv", "--data", "rows.csv", "--target", "y", "--json"]).stdout
    )
    accuracy = next(row["value"] for row in records if row["metric"] == "accuracy")
    assert accuracy == pytest.approx((run.predict(frame).prediction == frame.y).mean())


def test_a_blend_for_the_worst_group_keeps_the_totals_and_is_saved_whole(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": rng.choice(["a", "b"], 6000)})
    frame["y"] = (rng.random(6000) < np.where(frame.site == "a", 0.3, 0.1)).astype(int)
    frame["x"] = rng.normal(size=6000) + 2 * frame.y
    data = table(frame, groups=["site", "y"])
    result = compare(data, None, ["mean"], "linear", l2=1e-4, out=tmp_path / "best")
    assert result.winner.name.endswith(" group_balanced with a threshold")
    # Cutting x at 1 is right on 84% of each class at each site.
    assert -result.winner.score > 0.8
    assert result.winner.totals()[0] == pytest.approx(result.mean.totals()[0], rel=0.03)
    run, rows = load_run(tmp_path / "best"), result.winner.test_outcomes()
    assert run.predict(frame).prediction[rows.ids].tolist() == rows.predictions.tolist()
    assert run.predictor.outcomes(data.load(0).splits["test"]).losses == pytest.approx(rows.losses)


def test_both_models_take_a_category_of_thousands_of_levels(caplog):
    shops = np.arange(10_000) % 2500
    frame = pd.DataFrame({"shop": [f"s{i}" for i in shops], "x": shops % 7, "y": shops % 7 + 0.5})
    result = compare(table(frame, task="regression"), "mean", ["mean"], l2=1e-3)
    assert {each.name for each in result.models} == {"mean", "boosted mean"}
    assert len(caplog.messages) == len(set(caplog.messages))
