import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from riskzoo_assessment.goals import goal_score
from riskzoo_core import Data, Split, load_run, registry
from riskzoo_experiments import compare
from riskzoo_experiments.comparison.wording import change as written_change
from riskzoo_functionals.spectral import Spectral

QUICK = {"model": "linear", "l2": 1e-4, "max_mean_increase": "none"}
FEW_STEPS = QUICK | {"validation": 0.3, "epochs": 150, "batch_size": 2000, "lr": 0.1}
TAIL = "cvar:alpha=0.1"


@pytest.fixture(scope="module")
def minority():
    data = registry.get("minority_group").load(0)
    return with_split(data, "test", data.splits["test"].take(np.arange(3000)))


@pytest.fixture(scope="module")
def comparison(minority):
    return compare(minority, **QUICK)


def with_split(data, name, split):
    return replace(data, splits={**data.splits, name: split})


def with_targets(data, change):
    splits = {name: replace(s, targets=change(s.targets)) for name, s in data.splits.items()}
    return replace(data, splits=splits)


def plain_regression():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(1200, 3, generator=generator)
    y = x.sum(1) + torch.randn(1200, generator=generator)
    return Data({"train": Split(x[:600], y[:600]), "test": Split(x[600:], y[600:])})


def test_the_tail_goal_finds_cvar_and_says_so(comparison):
    assert comparison.winner.name == TAIL
    assert [each.name for each in comparison.baselines] == ["mean", "group_balanced", "constant"]
    assert comparison.verdict.startswith('Use the linear model trained for "worst 10%": it beats')
    assert 'It beats the linear model trained for "equal group weights"' in comparison.verdict
    assert max(map(len, str(comparison).splitlines())) <= 80


def test_records_hold_paired_differences_from_both_baselines(comparison):
    records = comparison.records()
    keys = [(r["model"], r["split"], r["group"], r["metric"], r.get("versus")) for r in records]
    assert len(keys) == len(set(keys))
    values = dict(zip(keys, records, strict=True))
    tails = {s.name: np.sort(s.test_outcomes().losses)[-300:].mean() for s in comparison.models}
    for baseline in ("mean", "group_balanced"):
        difference = values[TAIL, "test", None, TAIL, baseline]
        assert difference["value"] == pytest.approx(tails[TAIL] - tails[baseline])
        assert difference["low"] < difference["value"] < difference["high"] < 0
    for each in comparison.models:
        assert values[each.name, "validation", None, TAIL, None]["value"] == each.score
        assert all((each.name, s, None, each.name, None) in values for s in ("train", "test"))


def test_test_rows_have_no_say(minority, comparison):
    test = minority.splits["test"]
    spoiled = replace(test, inputs=100 * test.inputs, targets=-test.targets)
    other = compare(with_split(minority, "test", spoiled), **QUICK)
    assert [(s.name, s.score) for s in other.models] == [
        (s.name, s.score) for s in comparison.models
    ]


def test_the_targets_units_change_nothing(minority, comparison):
    other = compare(with_targets(minority, lambda y: 1000 * y + 5), **QUICK)
    assert [s.score / 1e6 for s in other.models] == pytest.approx(
        [s.score for s in comparison.models], rel=5e-3
    )


def test_it_says_when_nothing_beats_the_mean():
    risks = [TAIL, "inverted_cvar:alpha=0.3"]
    result = compare(plain_regression(), "mean", risks, **QUICK)
    assert result.verdict.startswith("Use the ordinary linear model.")


def test_a_validation_win_that_fails_on_test_is_not_called_a_win(minority):
    test = minority.splits["test"]
    majority = test.take(np.flatnonzero(test.groups["group"] == "majority"))
    result = compare(with_split(minority, "test", majority), risks=[TAIL], **QUICK)
    assert result.winner.name == TAIL
    assert result.verdict.startswith("The test rows do not confirm")
    assert "clearly worse" in result.verdict


def test_too_few_test_rows_settle_nothing(minority):
    few = with_split(minority, "test", minority.splits["test"].take(np.arange(30)))
    assert "cannot settle it" in compare(few, risks=[TAIL], **QUICK).verdict


def test_the_baseline_is_tuned_like_the_candidates():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(200, 60, generator=generator)
    y = x[:, 0] + 2 * torch.randn(200, generator=generator)
    data = Data({"train": Split(x[:100], y[:100]), "test": Split(x[100:], y[100:])})
    result = compare(data, "mean", [TAIL], "linear", l2=[0, 3])
    assert result.baselines[0].run.config["l2"] == 3


def test_a_collapsed_model_that_the_goal_rewards_is_not_endorsed():
    result = compare("noisy_labels_no_shift:noise=0.4", TAIL, [TAIL], "linear", l2=1e-3)
    assert result.winner.collapsed
    assert result.winner.score == pytest.approx(np.log(2), abs=0.01)
    assert result.verdict.startswith("The winner is not clearly better than giving every row")
    assert "rewards giving up" in result.verdict


def test_own_risks_and_models(minority):
    def root_mean_square(losses):
        return losses.square().mean().sqrt()

    def broken(losses):
        raise KeyError("oops")

    network = nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 1))
    before = network[0].weight.clone()
    risks = [root_mean_square, broken]
    result = compare(minority, root_mean_square, risks, network, epochs=2, validation=0.2)
    assert torch.equal(before, network[0].weight)
    assert {s.name for s in result.models} == {"mean", "group_balanced", "root_mean_square"}
    assert all("best_epoch" in s.run.training for s in result.models)
    assert "oops" in result.failures["broken"][0]


def test_risks_that_print_alike_are_both_trained(minority):
    spectra = [lambda u: torch.ones_like(u), lambda u: 3 * u**2]
    for risks in [lambda x: x.mean(), lambda x: x.pow(2).mean()], [Spectral(s) for s in spectra]:
        scores = [each.score for each in compare(minority, risks=risks, **FEW_STEPS).models]
        assert len(scores) == 4
        assert scores[0] < 0.95 * scores[1]


def test_a_plugins_risk_keeps_the_spec_it_was_named_by(minority, fresh_registry, tmp_path):
    def power_mean(p: float = 1.0):
        return lambda losses: losses.pow(p).mean().pow(1 / p)

    fresh_registry.register("functionals", "power_mean", power_mean)
    result = compare(minority, risks=["power_mean:p=[1,3]"], out=tmp_path / "best", **FEW_STEPS)
    scores = {each.name: each.score for each in result.models}
    assert scores["power_mean:p=1"] == pytest.approx(scores["mean"], rel=1e-3)
    assert load_run(tmp_path / "best").config["risk"] == "power_mean:p=3"


def test_the_report_has_the_comparisons_sections(tmp_path):
    risks = ["entropic:t=-1", "cvar:alpha=0.5"]
    result = compare("noisy_labels_shift", risks=risks, **QUICK)
    result.write_report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    for part in (
        "the ordinary linear model",
        "against evaluation risk",
        "mean and tail",
        "boundaries",
    ):
        assert part in page
    assert result.matrix["entropic:t=-1"]["mean"] == pytest.approx(
        result.on_test("entropic:t=-1", "mean")["value"]
    )


def test_steps_to_converge_counts_until_the_objective_stays_put():
    from types import SimpleNamespace

    from riskzoo_experiments.comparison.page import steps_to_converge

    history = [101, 1, 50, 1.5, 1.2, 1]
    assert steps_to_converge(SimpleNamespace(training={"history": history, "steps": 60})) == 30


def test_the_datas_own_validation_rows_are_used():
    data = registry.get("covariate_shift").load(0)
    test = data.splits["test"]
    data = with_split(data, "validation", test.take(np.arange(300)))
    data = with_split(data, "test", test.take(np.arange(300, len(test))))
    winner = compare(data, risks=[TAIL], **QUICK).winner
    assert len(winner.run.outcomes["validation"].losses) == 300
    assert len(winner.run.outcomes["train"].losses) == len(data.splits["train"])


def test_the_command_saves_a_run_that_evaluate_and_predict_open(cli, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=400), "site": rng.choice(["a", "\x1b[31mb"], 400)})
    frame["y"] = np.where(frame.x + rng.normal(size=400) > 1, "yes", "no")
    table, grid, out = tmp_path / "rows.csv", tmp_path / "grid.yaml", tmp_path / "best"
    frame.to_csv(table, index=False)
    grid.write_text(
        "target: y\ngroup: [site, y]\nmodel: linear\nl2: [1e-4, 1e-2]\ngoal: worst_group\n"
        "risk: [worst_group, {name: cvar, alpha: [0.7, 0.9]}]\n"
    )
    command = ["compare", table, "--config", grid, "--out", out]
    first = cli(*command, "--json")
    records = json.loads(first.stdout)
    names = {"mean", "group_balanced", "worst_group", "cvar:alpha=0.7", "cvar:alpha=0.9"}
    assert {record["model"] for record in records} == {*names, "constant"}
    assert len(list(tmp_path.glob("best.cells/*"))) == 5 * (2 * 5 + 1)

    run = load_run(out)
    assert run.config["risk"] == records[0]["model"]
    assert goal_score("worst_group", run.outcomes["test"]) == pytest.approx(records[0]["value"])
    assert cli("evaluate", out).exit_code == 0
    predicted = run.predict(frame).prediction.to_numpy()[run.outcomes["test"].ids]
    assert list(predicted) == list(run.outcomes["test"].predictions)

    assert "already exists" in cli(*command).stderr
    assert json.loads(cli(*command, "--json", "--resume").stdout) == records
    assert "\x1b" not in cli(*command, "--resume").output


def test_resuming_never_replaces_another_run(cli, tmp_path):
    cli("train", "minority_group", "--out", tmp_path / "run")
    assert "already exists" in cli("compare", "--out", tmp_path / "run", "--resume").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--goal", "acuracy"], "Did you mean 'accuracy'"),
        (["--goal", "accuracy"], "needs a target that holds classes"),
        (["--threshold", "0.3"], "two classes"),
        (["covariate_shift", "--goal", "mean", "--risk", "worst_group"], "needs groups"),
        (["--risk", "cvar:alpha=[0.1,2]"], "alpha must be"),
        (["--risk", "human_aligned:a=[{0}],b=[{0}]".format("0," * 200 + "1")], "10,000"),
        (["--optimizer", "newtn"], "Did you mean 'newton'"),
        (["--model", "convnet"], "convnet needs images"),
        (["--seeds", "0"], "seeds must be"),
        (["--l2", "-1"], "l2 must be"),
        (["--validation", "1"], "must be in (0, 1)"),
        (["--epochs", "0"], "at least 1 epoch"),
        (["--max-mean-increase", "5"], "such as 5%"),
        (["--model", "linear", "--model", "linear"], "Two models"),
        (["--resume"], "needs the --out"),
        (["--report", "page.pdf"], ".html file"),
    ],
)
def test_mistakes_get_one_message_and_leave_nothing(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = cli("compare", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_adult_worst_group_accuracy(data_dir):
    files = {"path": data_dir / "adult-train.csv.gz", "test": data_dir / "adult-test.csv.gz"}
    table = registry.get("table", target="income", groups=["sex", "income"], **files)
    result = compare(table, "worst_group_accuracy")
    assert result.on_test(result.winner.name, "worst_group_accuracy")["value"] > 0.81


def test_a_bound_that_just_excludes_zero_is_not_written_as_zero():
    row = {"metric": TAIL, "versus": "mean", "value": -60.0, "low": -130.0, "high": -0.4}
    found = SimpleNamespace(
        goal=SimpleNamespace(name="mean"),
        on_test=lambda model, *_: {"value": 1e3} if model == "mean" else row,
    )
    assert written_change(found, TAIL, TAIL, "mean") == ("-6.0%", "-13%", "-0.04%")


def test_held_out_rows_judge_the_constant_where_test_rows_are_too_few():
    data = plain_regression()
    few = with_split(data, "test", data.splits["test"].take(np.arange(8)))
    found = compare(few, goal="mean", risks=["mean"], **QUICK)
    assert found.verdict.startswith("Use the ordinary linear model.")
    assert "too few to confirm that, but the validation rows do" in found.verdict
