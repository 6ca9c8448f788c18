import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, softmax

from riskzoo_core import assess, registry, train

RNG = np.random.default_rng(0)
N = 200
Y, NOISE = RNG.normal(size=(2, N))
CLASS, LOGITS = RNG.integers(3, size=N), RNG.normal(size=(N, 3))
ENTROPY = -log_softmax(LOGITS, 1)[np.arange(N), CLASS]
BINARY, SCORE = (CLASS > 0).astype(int), LOGITS[:, 0]
SHARE = 1 / (1 + np.exp(-SCORE))
BINARY_ENTROPY = -np.log(np.where(BINARY, SHARE, 1 - SHARE))
NAMES = np.array(["cat", "dog", "eel"])
TABLE = {"x": NOISE, "y": Y + NOISE, "site": CLASS, "person": np.arange(N) // 2}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def evaluate(cli):
    def records(*arguments):
        result = cli("evaluate", *arguments, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return records


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    table = registry.get(
        "table", path=save(TABLE, folder / "t.csv"), target="y", groups=["site"], cluster="person"
    )
    for name, risk, seed in [("a", "mean", 0), ("b", "cvar:alpha=0.5", 0), ("other", "mean", 1)]:
        train(table, risk, "first_order", out=folder / name, seed=seed, epochs=2)
    return folder


def save(columns, path="file.csv"):
    pd.DataFrame(columns).to_csv(path, index=False)
    return str(path)


def by_class(stem, names, values):
    return {f"{stem}_{name}": column for name, column in zip(names, values.T, strict=True)}


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet", "jsonl", "npy"])
def test_every_format_gives_the_same_result(evaluate, suffix):
    frame, path = pd.DataFrame({"Loss": np.arange(1, 101) / 2}), f"losses.{suffix}"
    {
        "csv": lambda: frame.assign(n="x").to_csv(path, sep=";", decimal=",", index=False),
        "tsv": lambda: frame.to_csv(path, sep="\t"),
        "xlsx": lambda: frame.to_excel(path, index=False),
        "parquet": lambda: frame.to_parquet(path),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        "npy": lambda: np.save(path, frame["Loss"]),
    }[suffix]()
    assert evaluate(path) == assess(frame["Loss"], model="losses").records()


@pytest.mark.parametrize(
    ("columns", "options", "losses"),
    [
        ({"y": Y, "prediction": Y + NOISE}, [], NOISE**2),
        ({"cost": Y, "fit": Y + NOISE}, ["--target", "cost", "--loss", "absolute"], abs(NOISE)),
        ({"label": NAMES[CLASS], "pred": NAMES[BINARY]}, [], CLASS == 2),
        ({"label": CLASS, "pred": BINARY}, ["--kind", "labels"], CLASS == 2),
        ({"label": BINARY > 0, "pred": (SCORE > 0) * 1}, [], (SCORE > 0) != BINARY),
        ({"y": NAMES[CLASS], **by_class("prob", NAMES, softmax(LOGITS, 1))}, [], ENTROPY),
        ({"y": CLASS, **by_class("out", range(3), LOGITS)}, ["--prediction", "out"], ENTROPY),
        ({"y": BINARY, "prediction": SHARE}, [], BINARY_ENTROPY),
        ({"y": np.array(["No", "Yes"])[BINARY], "logit": SCORE}, [], BINARY_ENTROPY),
        ({"y": NAMES[1 - BINARY], "prob": SHARE}, ["--positive", "cat"], BINARY_ENTROPY),
        ({"y": NAMES[1 - BINARY], "prob_cat": SHARE}, [], BINARY_ENTROPY),
        ({"y": BINARY, "prob": SHARE}, ["--loss", "squared"], (BINARY - SHARE) ** 2),
    ],
)
def test_predictions_are_scored(evaluate, columns, options, losses):
    assert evaluate(save(columns), *options)[0]["value"] == pytest.approx(losses.mean())


def test_a_matrix_of_logits_joins_a_table_of_labels(evaluate):
    np.save("net.npy", LOGITS)
    mean, _, accuracy = evaluate("net.npy", "--data", save({"label": CLASS}))
    assert mean["value"] == pytest.approx(ENTROPY.mean())
    assert accuracy["value"] == pytest.approx((LOGITS.argmax(1) == CLASS).mean())


def test_a_probability_of_zero_is_counted_and_announced(cli):
    result = cli("evaluate", save({"y": [1, 0], "prob": [0.0, 0.5]}), "--json")
    assert json.loads(result.stdout)[0]["value"] == pytest.approx(-math.log(0.5e-15) / 2)
    assert "1 rows give the true class a probability of 0" in result.stderr


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"loss": [1, None, 2], "x": [1, 2, 3]}, [], "line 3: 'loss' is empty"),
        ({"y": [*Y[1:], "1.5kg"], "pred": Y}, [], "'y' holds '1.5kg'"),
        ({"y": Y, "pred": [*Y[1:], "oops"]}, [], "'pred' holds 'oops'"),
        ({"a": Y, "b": Y}, [], "--loss-column"),
        ({"prediction": Y}, [], "--target"),
        ({"loss": Y}, ["--group", "sex"], "Unknown column"),
        ({"y": CLASS, "pred": BINARY}, [], "Add --kind"),
        ({"y": BINARY, "pred": SCORE}, [], "Add --kind"),
        ({"y": NAMES[BINARY], "prob": SHARE}, [], "Add --positive cat or --positive dog"),
        ({"y": NAMES[BINARY], "pred": BINARY}, ["--kind", "labels"], "the same way"),
        ({"y": BINARY, "prob": 100 * SHARE}, [], "between 0 and 1"),
        ({"y": BINARY, "prob_0": SHARE, "prob_1": SHARE}, [], "add up to 1"),
        ({"y": CLASS, "prob_0": SHARE, "prob_1": 1 - SHARE}, [], "the class '2'"),
        ({"loss": Y}, ["--risk", "cvarr"], "Did you mean 'cvar'"),
        ({"loss": Y, "split": CLASS}, ["--split", "test"], "every row of a file counts"),
        ({"loss": Y}, ["--device", "tpu"], "Unknown device"),
        ({"loss": Y}, ["--report", "file.csv"], ".html"),
    ],
)
def test_a_mistake_gets_one_message(cli, columns, options, message):
    result = cli("evaluate", save(columns), *options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_several_files_match_by_id_as_several_columns_do(evaluate, cli):
    ids, order = np.arange(N), RNG.permutation(N)
    save({"ID": ids, "loss": Y, "site": CLASS}, "old.csv")
    save({"id": ids[order], "loss": NOISE[order], "site": CLASS[order]}, "new.csv")
    wide = save({"new": NOISE, "old": Y, "site": CLASS})
    together = evaluate(wide, "--loss-column", "old", "--loss-column", "new", "--group", "site")
    assert evaluate("old.csv", "new.csv", "--group", "site") == together
    assert evaluate("old.csv", "new.csv", "--baseline", "new.csv")[-1]["versus"] == "new"
    save({"id": ids + 1, "loss": NOISE}, "new.csv")
    assert "is in only one" in cli("evaluate", "old.csv", "new.csv").stderr


def test_csv_and_config_hold_the_same_records(cli, tmp_path):
    save({"loss": range(1, 101), "team": ["=cmd()", "b"] * 50})
    (tmp_path / "c.yaml").write_text("risk: [cvar:alpha=0.05]\ngroup: team\ncsv: true")
    lines = cli("evaluate", "file.csv", "--config", "c.yaml").stdout.splitlines()
    assert lines[0] == "model,split,group,metric,value,low,high,n"
    assert lines[1] == "file,,,cvar:alpha=0.05,98.0,,,100"
    assert lines[2].startswith("file,,'=cmd(),")


def test_runs_reproduce_their_records_and_pair_up(evaluate, runs):
    stored = json.loads((runs / "a" / "records.json").read_text())
    assert evaluate(runs / "a", "--risk", "mean") == [row | {"model": "a"} for row in stored]
    rows = evaluate(runs / "a", runs / "b", "--risk", "mean", "--split", "test")
    a, b, change = (row["value"] for row in rows if row["group"] is None)
    assert change == pytest.approx(b - a)


def test_runs_with_other_test_rows_are_not_paired(cli, runs):
    result = cli("evaluate", runs / "a", runs / "other", "--json")
    assert "no differences are given for the test split" in result.stderr
    assert {row["model"] for row in json.loads(result.stdout)} == {"a", "other"}
    assert "versus" not in result.stdout
    assert "other" in cli("evaluate", runs / "a", runs / "other").stdout


def test_unpaired_runs_get_no_finding_that_names_neither(cli):
    for name, rows in (("all", N), ("some", N - 20)):
        table = save({"x": NOISE[:rows], "y": np.exp(2 * Y[:rows])}, f"{name}.csv")
        train(registry.get("table", path=table, target="y"), out=name, epochs=0)
    assert "In the worst" in cli("evaluate", "all", "--split", "train").stdout
    assert "In the worst" not in cli("evaluate", "all", "some", "--split", "train").stdout


def test_the_winner_of_a_comparison_pairs_with_a_trained_run(cli, evaluate):
    cli("compare", "noisy_labels_shift", "--risk", "mean", "--seeds", "1", "--out", "best")
    train("noisy_labels_shift", out="run", epochs=0)
    assert evaluate("best", "run", "--split", "test")[-1]["versus"] == "best"


def test_labels_and_probabilities_are_compared_by_their_errors(cli, evaluate):
    file = save({"y": BINARY, "hard": (SHARE > 0.5).astype(int), "soft": SHARE})
    both = ["--prediction", "hard", "--prediction", "soft"]
    assert {row["value"] for row in evaluate(file, *both) if "versus" in row} == {0}
    assert "hard gives only labels" in cli("evaluate", file, *both).stderr


def test_among_labels_accuracy_leads_the_verdict(cli):
    old, new = (np.where(np.arange(N) < wrong, 1 - BINARY, BINARY) for wrong in (80, 40))
    result = cli("evaluate", save({"y": BINARY, "pred_old": old, "pred_new": new}))
    assert "pred_new is better than pred_old on the accuracy" in result.stdout


def test_runs_under_different_losses_need_one_loss(cli, evaluate):
    table = registry.get("table", path=save(TABLE), target="y")
    for loss in ("squared", "absolute"):
        train(table, loss=loss, out=loss, epochs=0)
    assert "Choose one for all of them with --loss" in cli("evaluate", "squared", "absolute").stderr
    assert evaluate("squared", "absolute", "--loss", "absolute")[-1]["versus"] == "squared"


def test_scores_of_the_other_class_get_a_warning(cli):
    file = save({"y": NAMES[BINARY], "prob": 0.5 * BINARY + 0.5 * SHARE})
    assert "pass --positive 'dog'" in cli("evaluate", file, "--positive", "cat").stderr
    assert "Warning" not in cli("evaluate", file, "--positive", "dog").stderr


def test_generated_rows_of_another_seed_are_not_paired(cli):
    for seed in (0, 1):
        train("noisy_labels_no_shift", out=f"run{seed}", seed=seed, epochs=0)
    assert "different data or seeds" in cli("evaluate", "run0", "run1", "--json").stderr


def test_a_run_is_scored_on_a_new_table_with_its_groups_and_clusters(cli, evaluate, runs):
    new = save(TABLE | {"y": Y})
    cli("predict", runs / "a", new, "--out", "predicted.csv")
    by_hand = evaluate("predicted.csv", "--data", new, "--group", "site", "--cluster", "person")
    for row, expected in zip(evaluate(runs / "a", "--data", new), by_hand, strict=True):
        assert row == pytest.approx(expected | {"model": "a", "split": "data"})


def test_new_rows_given_as_a_source_point_to_the_data_option(cli, runs):
    assert "pass it as --data file.csv" in cli("evaluate", runs / "a", save(TABLE)).stderr


def test_a_column_that_a_run_did_not_keep_is_named(cli, runs):
    assert "did not keep the column 'x'" in cli("evaluate", runs / "a", "--group", "x").stderr


def test_too_many_groups_are_refused_before_training(cli, monkeypatch):
    monkeypatch.setattr("riskzoo_training.trainer.fit", None)
    table = save({"x": np.arange(20_000), "y": np.arange(20_000) / 3})
    assert "limit is 10,000" in cli("train", table, "--target", "y", "--group", "x").stderr


@pytest.mark.slow
def test_evaluate_starts_without_the_slow_libraries():
    code = (
        "import sys; from riskzoo_core.cli.app import build_app;"
        "build_app()(['evaluate', 'file.csv'], standalone_mode=False);"
        "print({'scipy.stats', 'sympy', 'matplotlib', 'sklearn'} & set(sys.modules))"
    )
    save({"loss": Y})
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")


@pytest.mark.slow
def test_torchrun_prints_the_single_process_result_once(evaluate, runs, tmp_path):
    words = [
        str(runs / "a"),
        "--data",
        save({k: v[:199] for k, v in TABLE.items()}),
        "--device",
        "cpu",
    ]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    launcher += ["--local-addr=127.0.0.1", "-m", "riskzoo_core", "evaluate"]
    output = subprocess.check_output([*launcher, *words, "--json", "--report", "r.html"])
    for row, expected in zip(json.loads(output), evaluate(*words), strict=True):
        assert (row["group"], row["n"]) == (expected["group"], expected["n"])
        assert row["value"] == pytest.approx(expected["value"], rel=1e-5)
    assert (tmp_path / "r.html").exists()
