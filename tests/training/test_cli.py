import json
import sys
from pathlib import Path

import pandas as pd
import pytest

TABLE = ["people.csv", "--target", "cost"]
LEAKS = (
    "outpdol drugdol suppdol mentdol inpdol totadm inpmis mentvis mdvis notmdvis lnmeddol binexp"
)


def records(result):
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def value(rows, split, metric):
    wanted = {"split": split, "metric": metric, "group": None}
    (row,) = (row for row in rows if row.items() >= wanted.items() and "versus" not in row)
    return row["value"]


def test_train_reports_each_split_and_group_in_the_one_format(cli, people):
    rows = records(cli("train", *TABLE, "--risk", "cvar:alpha=0.5", "--group", "smoker", "--json"))
    keys = ["model", "split", "group", "metric", "value", "low", "high", "n"]
    assert all(list(row) == keys for row in rows)
    assert {(row["split"], row["group"], row["metric"]) for row in rows} == {
        (split, group, metric)
        for split in ("train", "test")
        for group in (None, "no", "yes")
        for metric in ("cvar:alpha=0.5", "mean")
    }
    assert value(rows, "train", "mean") == pytest.approx(5**2, rel=0.2)
    again = records(cli("evaluate", "runs/train-1", "--risk", "mean", "--json"))
    assert value(again, "test", "mean") == pytest.approx(value(rows, "test", "mean"))


def test_the_table_says_which_tail_is_meant(cli):
    assert "worst 10%" in cli("train", "minority_group", "--risk", "cvar:alpha=0.1").stdout


def test_flags_win_over_the_config(cli, people):
    Path("train.yaml").write_text(
        "data: people.csv\ntarget: cost\ngroup: smoker\ndrop: [person]\nlr: 1e-3\nepochs: 9\n"
        "batch_size: 64\nrisk: {name: cvar, alpha: 5e-1}\nmodel: mlp\nout: run\njson: true\n"
    )
    records(cli("train", "--config", "train.yaml", "--epochs", 2))
    config = json.loads(Path("run/config.json").read_text())["config"]
    expected = {"lr": 0.001, "epochs": 2, "batch_size": 64, "risk": "cvar:alpha=5e-1"}
    assert config.items() >= expected.items()


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("epoch: 3", "Did you mean 'epochs'"),
        ("epochs: many", "--epochs"),
        ("epochs: [1, 2]", "one value"),
        ("- a list", "must hold options"),
        ("risk: [", "not valid YAML"),
        (BOMB, "expands to more than"),
        ("risk: &loop [*loop]", "train.yaml"),
        ("#" * 200_000, "larger than"),
    ],
    ids=range(8),
)
def test_a_bad_config_is_refused(cli, text, cause):
    Path("train.yaml").write_text(text)
    result = cli("train", "minority_group", "--config", "train.yaml")
    assert result.exit_code == 2
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["minority"], "Did you mean 'minority_group'"),
        (["missing.csv", "--target", "cost"], "missing.csv does not exist"),
        (["people.csv"], "--target"),
        (["people.csv", "--target", "cots"], "'cost'"),
        (["minority_group", "--target", "y"], "does not apply"),
        ([*TABLE, "--group", "smokes"], "'smoker'"),
        ([*TABLE, "--test", "missing.csv"], "missing.csv"),
        ([*TABLE, "--risk", "cvr"], "Did you mean 'cvar'"),
        ([*TABLE, "--risk", "cvar:alpha=2"], "alpha"),
        ([*TABLE, "--risk", "cvar:alpah=0.1"], "Did you mean 'alpha'"),
        ([*TABLE, "--risk", "cvar", "--risk", "mean"], "one --risk"),
        ([*TABLE, "--risk", "linear"], "Unknown risk"),
        ([*TABLE, "--model", "mlp:hidden=0"], "hidden"),
        ([*TABLE, "--model", "nowhere:Net"], "No module named 'nowhere'"),
        ([*TABLE, "--optimizer", "adam"], "Unknown optimizer"),
        ([*TABLE, "--device", "gpu"], "Unknown device"),
        ([*TABLE, "--device", "cuda:99"], "not available"),
        ([*TABLE, "--batch-size", "0"], "above 0"),
        ([*TABLE, "--out", "people.csv/run"], "is a file"),
        ([*TABLE, "--resume"], "--out"),
        ([*TABLE, "--risk", "\x1b[31m"], r"\x1b"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(cli, people, tmp_path, arguments, cause):
    result = cli("train", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["people.csv"]


def test_a_users_model_comes_from_the_working_folder(cli, people, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_nets.py").write_text(
        "from torch import nn\n"
        "def wide(in_features, out_features, width: int = 2) -> nn.Module:\n"
        "    return nn.Sequential(nn.Linear(in_features, width), nn.Linear(width, out_features))\n"
    )
    options = ["--model", "my_nets:wide:width=5", "--epochs", 2, "--out", "run", "--json"]
    records(cli("train", *TABLE, *options))
    assert len(records(cli("predict", "run", "people.csv", "--json"))) == len(people)


def test_predicted_labels_stay_text_in_a_spreadsheet(cli, people):
    people["kind"] = people.smoker.map({"no": "=1+1", "yes": "plain"})
    people.to_csv("people.csv", index=False)
    records(cli("train", "people.csv", "--target", "kind", "--out", "run", "--json"))
    assert cli("predict", "run", "people.csv", "--keep", "person", "--out", "p.csv").exit_code == 0
    written = pd.read_csv("p.csv")
    assert list(written.prediction) == list(people.kind.replace("=1+1", "'=1+1"))
    assert list(written.person) == list(people.person)
    assert cli("predict", "run", "people.csv", "--out", "p.csv").exit_code == 2


def test_cvar_lowers_the_tail_of_health_spending(cli, data_dir):
    table = [data_dir / "rand-health.csv.gz", "--target", "meddol", "--cluster", "zper"]
    table += [word for column in LEAKS.split() for word in ("--drop", column)]
    tails = {}
    for risk in ("mean", "cvar:alpha=0.1"):
        records(cli("train", *table, "--risk", risk, "--out", risk[:4], "--json"))
        rows = records(
            cli("evaluate", risk[:4], "--risk", "cvar:alpha=0.1", "--split", "train", "--json")
        )
        tails[risk] = value(rows, "train", "cvar:alpha=0.1")
    assert tails["cvar:alpha=0.1"] < tails["mean"]


def test_adult_trains_and_predicts_its_own_labels(cli, data_dir):
    test = data_dir / "adult-test.csv.gz"
    table = [data_dir / "adult-train.csv.gz", "--target", "income", "--test", test]
    rows = records(cli("train", *table, "--out", "run", "--json"))
    assert {row["n"] for row in rows} == {32_561, 16_281}
    predicted = pd.DataFrame(records(cli("predict", "run", test, "--json"))).prediction
    accuracy = (predicted == pd.read_csv(test, skipinitialspace=True).income).mean()
    assert accuracy == pytest.approx(value(rows, "test", "accuracy"))
    assert accuracy > 0.84
