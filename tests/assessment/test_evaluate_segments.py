import json

import numpy as np
import pandas as pd
import pytest

from riskzoo_core import registry, train


@pytest.fixture(scope="module")
def claims():
    rng, n = np.random.default_rng(0), 3000
    frame = pd.DataFrame({"claim": [f"c{k}" for k in range(n)], "size": rng.normal(size=n)})
    frame["[b]kind"] = rng.choice(["=boat\x1b", "car", "van", "bus"], n)
    noise = rng.normal(size=n) * np.where(frame["[b]kind"] == "=boat\x1b", 3, 1)
    frame["cost"], frame["after"] = frame["size"] + noise, (abs(noise) > 2) ^ (rng.random(n) < 0.1)
    return frame


def rules(result):
    return [row["rule"] for row in json.loads(result.stdout) if "rule" in row]


BOATS = "`[b]kind` in ['=boat\\x1b']"


def test_a_file_is_searched_in_its_own_columns_and_those_of_data(cli, tmp_path, claims):
    guesses, data = tmp_path / "guesses.csv", tmp_path / "data.csv"
    shuffled = claims.sample(frac=1, random_state=0)
    pd.DataFrame({"claim": shuffled.claim, "prediction": shuffled["size"] / 2}).to_csv(
        guesses, index=False
    )
    claims.to_csv(data, index=False)
    command = "evaluate", guesses, "--data", data, "--target", "cost"
    assert "after" in rules(cli(*command, "--json"))[0]
    assert rules(cli(*command, "--json", "--drop", "after")) == [BOATS]
    assert pd.read_csv(data).eval(BOATS).equals(claims["[b]kind"] == "=boat\x1b")
    shown = cli(*command, "--drop", "after").stdout
    assert "- [b]kind is =boat\\x1b: " in shown
    assert "Did you mean 'after'" in cli(*command, "--drop", "aftr").stderr


def test_a_run_is_searched_in_its_features_and_not_in_what_was_dropped(cli, tmp_path, claims):
    table = registry.get("table", path=claims, target="cost", drop="after", id_column="claim")
    train(table, "mean", l2=0.001).save(tmp_path / "run")
    claims.to_csv(tmp_path / "new.csv", index=False)
    for extra in ((), ("--data", tmp_path / "new.csv")):
        assert rules(cli("evaluate", tmp_path / "run", "--json", *extra)) == [BOATS]


def test_the_exit_status_tells_whether_all_requirements_pass(cli, tmp_path):
    losses = np.random.default_rng(1).exponential(size=1000)
    pd.DataFrame({"loss": losses}).to_csv(file := tmp_path / "l.csv", index=False)
    for limit, status, words in [
        (2, 0, "Passes"),
        (0.5, 1, "Fails"),
        (losses.mean() + 0.01, 1, "too few rows to tell"),
        ("x", 2, "Cannot read"),
    ]:
        result = cli("evaluate", file, "--require", "mean<=9", "--require", f"mean<={limit}")
        assert (result.exit_code, words in " ".join(result.output.split())) == (status, True)
    result = cli("evaluate", file, "--require", "mean<=0.5", "--json")
    assert (result.exit_code, json.loads(result.stdout)[-1]["status"]) == (1, "fails")
    assert "Fails" in result.stderr


def test_training_rows_pass_no_gate_unasked(cli, tmp_path, claims):
    table = registry.get("table", path=claims[["size", "cost"]], target="cost", test_fraction=0)
    train(table, "mean", l2=0).save(tmp_path / "run")
    result = cli("evaluate", tmp_path / "run", "--require", "mean<=99")
    assert (result.exit_code, "did not train on" in result.stderr) == (2, True)
