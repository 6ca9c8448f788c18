"""Scores, weights, exposure, thresholds and groups on the command line."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from riskzoo_core import registry, train

RNG = np.random.default_rng(0)
N = 400
RATE, YEARS = RNG.lognormal(-0.5, 0.5, N), RNG.uniform(0.1, 1, N)
CLAIMS = pd.DataFrame({"n": RNG.poisson(RATE * YEARS), "rate": RATE, "years": YEARS})
CLAIMS = CLAIMS.assign(total=RATE * YEARS, w=RNG.random(N), age=RNG.integers(18, 80, N))
POISSON = ["claims.csv", "--target", "n", "--loss", "poisson", "--exposure", "years"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CLAIMS.to_csv("claims.csv", index=False)


@pytest.fixture
def values(cli):
    def found(*arguments):
        result = cli("evaluate", *arguments, "--json")
        assert result.exit_code == 0, result.stderr
        return [row["value"] for row in json.loads(result.stdout) if "rule" not in row]

    return found


def write_log(path, share, filters=("none",)):
    with open(path, "w") as file:
        for item in RNG.permutation(100).tolist():
            doc = {"question": f"What is {item}?", "subject": "ab"[item % 2], "choices": ["x", "y"]}
            for name in filters:
                right = float(item < round(100 * share))
                row = {"doc_id": item, "doc": doc, "resps": [[["-1.5", "False"]]], "filter": name}
                print(json.dumps(row | {"acc": right, "all": {"f1": [right / 2]}}), file=file)


def test_two_logs_compare_by_id(cli, values):
    write_log("first.jsonl", 0.77)
    write_log("second.jsonl", 0.56)
    logs = "first.jsonl", "second.jsonl", "--score-column"
    shown = cli("evaluate", *logs, "acc", "--group", "doc.subject").stdout
    assert "second is worse than first on the mean score: 0.560 against 0.770" in shown
    assert "by doc.subject (rows)" in shown
    assert values(*logs, "all.f1.0") == pytest.approx([0.385, 0.28, -0.105])


def test_items_that_are_scored_twice_need_a_cluster(cli, values):
    write_log("first.jsonl", 0.77, ("strict", "loose"))
    write_log("second.jsonl", 0.56, ("loose", "strict"))
    logs = "first.jsonl", "second.jsonl", "--score-column", "acc"
    assert "--cluster doc_id" in cli("evaluate", *logs).stderr
    assert values(*logs, "--cluster", "doc_id", "--group", "filter")[-1] == pytest.approx(-0.21)


def test_poisson_deviance_with_exposure_and_weights(values):
    found = values(
        *POISSON, "--prediction", "rate", "--weight", "w", "--risk", "mean", "--metric", "bias"
    )
    deviance = metrics.mean_poisson_deviance(CLAIMS.n, CLAIMS.total, sample_weight=CLAIMS.w)
    assert found == pytest.approx([deviance, CLAIMS.w @ CLAIMS.total / (CLAIMS.w @ CLAIMS.n)])


def test_exposure_is_not_counted_twice(cli, values):
    assert "leave out --exposure" in cli("evaluate", *POISSON, "--prediction", "total").stderr
    (bias,) = values(*POISSON, "--prediction", "total", "--kind", "rates", "--metric", "bias")
    assert bias == pytest.approx(CLAIMS.total @ YEARS / CLAIMS.n.sum())


@pytest.mark.parametrize(("column", "cell"), [("w", -1), ("years", 0), ("n", -2), ("rate", -0.5)])
def test_a_bad_cell_is_named(cli, column, cell):
    table = CLAIMS.copy()
    table.loc[5, "n"] = 1
    table.loc[5, column] = cell
    table.to_csv("claims.csv", index=False)
    result = cli("evaluate", *POISSON, "--prediction", "rate", "--weight", "w")
    assert result.exit_code == 2
    assert f"line 7: {column!r}" in result.stderr


def test_a_run_brings_its_weights_exposure_and_bands_to_new_rows(cli, values):
    roles = {"target": "n", "weight": "w", "exposure": "years", "groups": ["age:50"]}
    table = registry.get("table", path="claims.csv", task="regression", drop=["total"], **roles)
    totals = train(table, "mean", loss="poisson", out="run").predict(CLAIMS)["prediction"]
    expected = [
        (CLAIMS.w * totals)[rows].sum() / (CLAIMS.w * CLAIMS.n)[rows].sum()
        for rows in (CLAIMS.age > 0, CLAIMS.age >= 50, CLAIMS.age < 50)
    ]
    assert values("run", "--data", "claims.csv", "--metric", "bias") == pytest.approx(
        expected, 1e-5
    )
    assert len(values("run", "--split", "test", "--metric", "bias", "--group", "age")) == 3
    assert "needs --data" in cli("evaluate", "run", "--group", "age:30").stderr


def test_threshold_and_positive_class(cli, values):
    truth, shares = np.where(CLAIMS.n > 0, "claim", "none"), 1 - np.exp(-CLAIMS.total)
    frame = pd.DataFrame({"y": truth, "prob_none": 1 - shares, "prob_claim": shares})
    frame.to_csv("scores.csv", index=False)
    options = "scores.csv", "--positive", "claim", "--threshold", "0.3"
    expected = (
        metrics.recall_score(CLAIMS.n > 0, shares >= 0.3),
        metrics.roc_auc_score(CLAIMS.n > 0, shares),
    )
    assert values(*options, "--metric", "recall", "--metric", "auc") == pytest.approx(expected)
    assert "The positive class is claim, predicted from" in cli("evaluate", *options).stdout


def test_scores_of_any_size_have_their_auc(values):
    frame = pd.DataFrame({"y": CLAIMS.n > 0, "logit": 3000 * (CLAIMS.total - 0.3)})
    frame.to_csv("scores.csv", index=False)
    expected = metrics.roc_auc_score(frame.y, frame.logit)
    assert values("scores.csv", "--metric", "auc") == pytest.approx([expected])


def test_separate_groups_with_a_minimum_size(values):
    groups = "--group", "age:19,50", "--group", "years:0.5", "--separate-groups"
    options = "--loss-column", "rate", "--risk", "mean", "--min-group-size", "30"
    ages = [CLAIMS.age.between(19, 49), CLAIMS.age >= 50]
    expected = [RATE[rows].mean() for rows in (YEARS > 0, *ages, YEARS >= 0.5, YEARS < 0.5)]
    assert values("claims.csv", *groups, *options) == pytest.approx(expected)
