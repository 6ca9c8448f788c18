"""``compare`` with weights, exposure, metrics as goals, overlapping groups and copied rows."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, mean_poisson_deviance, roc_auc_score

from riskzoo_core import RiskzooError, load_run, registry
from riskzoo_experiments import compare
from riskzoo_training import find_copies

TREES = "boosted:rate=0.3,leaves=6"
LINEAR = {"model": "linear", "l2": 1e-4}


def table(frame, **options):
    return registry.get("table", path=frame, target="y", **options)


def on_test(result):
    return result.on_test(result.winner.name, result.goal.name)["value"]


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=2000), "sex": rng.choice(["f", "m"], 2000)})
    frame["site"] = ["tiny"] * 12 + list(rng.choice(["a", "b"], 1988))
    return frame.assign(y=np.where(frame.x + rng.normal(size=2000) > 1.2, "yes", "no"))


def test_copies_of_rows_do_not_reward_memorising():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(400, 4)), columns=list("abcy"))
    data = table(pd.concat([noise[:200]] * 5), test=noise[200:])
    result = compare(data, "mean", ["mean"], ["linear", TREES], l2=1e-3)
    assert min(each.mean_loss for each in result.models) > 0.9 * noise.y[:200].var()
    assert on_test(result) < 1.1 * noise.y[200:].var()


@pytest.mark.parametrize("columns", [2, 8])
def test_rows_that_recur_by_chance_are_not_copies(columns):
    rng = np.random.default_rng(1)
    shops = torch.tensor(rng.integers(0, 4, (300, columns)).astype(float))[
        rng.integers(0, 300, 3000)
    ]
    assert (
        find_copies(shops, (shops[:, 0] + torch.tensor(rng.normal(0, 2, 3000)) > 1).long()) is None
    )
    assert find_copies(shops[:, :2], shops[:, 0]) is None


@pytest.mark.parametrize("model", ["linear", TREES])
def test_weights_decide_the_fit_the_choice_and_the_totals(model):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"x": rng.normal(size=600), "w": rng.choice([0, 0.3, 2.7], 600)})
    frame["y"] = frame.x * np.where(frame.w > 1, 1, -1) + 5 + 1000 * (frame.w == 0)
    result = compare(table(frame, weight="w"), "mean", ["cvar:alpha=0.5"], model)
    run, rows = result.winner.run, frame.iloc[result.winner.test_outcomes().ids]
    # The weighted slope is (2.7 - 0.3) / 3, which leaves 1 - 0.8^2 of the variance.
    assert result.winner.mean_loss == pytest.approx(0.36, abs=0.12)
    predicted = run.predict(rows).prediction.to_numpy()
    assert on_test(result) == pytest.approx(np.average((predicted - rows.y) ** 2, weights=rows.w))
    assert result.winner.totals() == pytest.approx((rows.w @ predicted, rows.w @ rows.y))


def test_counts_are_compared_and_totalled_with_their_exposure():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"x": rng.uniform(-1, 1, 2500), "years": rng.uniform(0, 2, 2500)})
    frame.loc[:9, "years"] = 0
    frame["y"] = rng.poisson(frame.years * np.where(abs(frame.x) > 0.5, 4, 1))
    frame["old"] = 2.5 * frame.years
    data = table(frame, exposure="years", base="old", task="regression")
    result = compare(data, None, ["mean"], TREES, loss="poisson")
    assert (result.goal.name, result.goal.limit) == ("mean", None)
    new = pd.DataFrame({"x": [0, 0.8, 0.8], "years": [1, 1, 0.5], "old": [2.5, 2.5, 1.25]})
    assert result.winner.run.predict(new).prediction.tolist() == pytest.approx([1, 4, 2], rel=0.2)
    rows = frame.iloc[result.winner.test_outcomes().ids]
    deviance = mean_poisson_deviance(rows.y, rows.old + 1e-12)
    assert result.on_test("base", "mean")["value"] == pytest.approx(deviance)
    assert result.winner.totals()[0] == pytest.approx(rows.y.sum(), rel=0.08)
    assert result.verdict.startswith("Your existing model can be improved")
    assert "for your existing model. That is" in result.verdict


def test_a_metric_is_a_goal_the_right_way_round(people):
    result = compare(table(people), "auc", ["mean"], **LINEAR)
    rows = people.iloc[result.winner.test_outcomes().ids]
    chances = result.winner.run.predict(rows).probability_yes
    assert on_test(result) == pytest.approx(roc_auc_score(rows.y, chances))
    assert "Goal: raise the AUC" in str(result)
    assert result.verdict.startswith("Use the ordinary linear model.")


def test_a_threshold_is_tuned_only_for_a_goal_that_counts_both_mistakes(people):
    both = compare(table(people), "balanced_accuracy", ["mean"], **LINEAR)
    rows = both.winner.test_outcomes()
    assert both.winner.has_tuned_threshold
    assert on_test(both) == pytest.approx(balanced_accuracy_score(rows.targets, rows.predictions))
    one = compare(table(people), "recall", ["mean"], **LINEAR)
    assert not one.winner.has_tuned_threshold
    assert "only one kind of mistake" in one.verdict


def test_the_users_threshold_is_used_and_saved(people, tmp_path):
    out = tmp_path / "best"
    result = compare(table(people), "precision", ["mean"], threshold=0.2, out=out, **LINEAR)
    found = load_run(out).predict(people)
    assert (found.prediction == "yes").tolist() == (found.probability_yes > 0.2).tolist()
    rows = people[found.prediction == "yes"].filter(result.winner.test_outcomes().ids, axis=0)
    assert on_test(result) == pytest.approx((rows.y == "yes").mean())


@pytest.mark.parametrize(("size", "sites"), [(30, ["a", "b"]), (5, ["a", "b", "tiny"])])
def test_overlapping_groups_count_if_they_are_large_enough(people, size, sites):
    frame = people.assign(y=people.x + np.sin(people.index) * np.where(people.site == "tiny", 9, 1))
    data, goal = table(frame, groups=["sex", "site"]), "worst_group:separate=true"
    result = compare(data, goal, [goal], min_group_size=size, **LINEAR)
    rows = result.winner.test_outcomes()
    losses = frame.iloc[rows.ids].assign(loss=rows.losses)
    means = [*losses.groupby("sex").loss.mean(), *losses.groupby("site").loss.mean().reindex(sites)]
    assert on_test(result) == pytest.approx(np.nanmax(means))
    assert ("do not count in the goal: site=tiny (" in result.verdict) == (size == 30)


def test_without_groups_the_worst_group_is_the_worst_class(people):
    result = compare(table(people), "worst_group_accuracy", ["mean"], **LINEAR)
    rows = result.winner.test_outcomes()
    assert on_test(result) == pytest.approx(
        pd.Series(rows.correct).groupby(rows.targets).mean().min()
    )


def test_a_winner_that_did_not_use_the_named_optimizer_says_so(people):
    frame = people.assign(y=people.x)
    result = compare(table(frame), "mean", ["mean"], optimizers=["lbfgs"], validation=0.3, **LINEAR)
    assert {each.name for each in result.models} == {"mean", "mean by lbfgs"}
    assert "was not trained by lbfgs: it is a baseline, trained by newton." in result.verdict


def test_a_collapsed_model_is_not_offered_as_the_best_without_the_limit():
    tail = "cvar:alpha=0.1"
    result = compare("noisy_labels_no_shift:noise=0.4", tail, [tail], max_mean_increase=0, **LINEAR)
    assert min(result.models, key=lambda each: each.score).collapsed
    assert not result.unlimited.collapsed


def test_given_validation_rows_judge_both_models(people):
    frame = people.assign(y=people.x.abs(), part=["fit", "fit", "check", "test"] * 500)
    data = table(frame, split_by="part", validation_values=["check"], test_values=["test"])
    result = compare(data, "mean", ["mean"], ["linear", TREES], l2=1e-3)
    assert result.winner.learner.name == TREES
    assert all(each.held_out.ids.tolist() == list(range(2, 2000, 4)) for each in result.all_models)
    with pytest.raises(RiskzooError, match="its own validation rows"):
        compare(data, validation=0.2)
