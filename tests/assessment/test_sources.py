import json

import numpy as np
import pandas as pd
import pytest

TRUTH = pd.DataFrame({"claim": np.arange(30), "site": list("abc") * 10, "y": np.arange(30) + 0.5})
SHUFFLED = TRUTH.assign(lgbm=TRUTH["y"] + 2).drop(columns="y").sample(frac=1, random_state=0)


@pytest.fixture
def evaluate(cli, tmp_path):
    def run(frame, *flags):
        frame.to_csv(tmp_path / "one.csv", index=False)
        TRUTH.to_csv(tmp_path / "truth.csv", index=False)
        return cli("evaluate", tmp_path / "one.csv", "--risk", "mean", "--json", *flags)

    return run


def test_rows_are_matched_by_a_shared_key_or_refused(evaluate, tmp_path):
    flags = ("--data", tmp_path / "truth.csv", "--prediction", "lgbm")
    (record,) = json.loads(evaluate(SHUFFLED, *flags).stdout)
    assert (record["model"], record["value"]) == ("lgbm", 4)
    assert "disagree on 'site'" in evaluate(SHUFFLED.drop(columns="claim"), *flags).stderr
    others = SHUFFLED.sort_index().assign(claim=np.arange(30) + 1)
    assert "disagree on 'claim'" in evaluate(others, *flags).stderr


def test_groups_that_differ_in_case_are_one_and_ids_are_not(evaluate):
    frame = pd.DataFrame({"id": ["aB", "Ab", "c", "d"], "sex": ["Male", "male", "male", "F"]})
    result = evaluate(frame.assign(loss=[1, 2, 6, 9]), "--group", "sex")
    assert {record["value"] for record in json.loads(result.stdout)} == {4.5, 3, 9}


def test_a_parquet_folder_is_a_table_and_not_a_run(cli, tmp_path):
    TRUTH.rename(columns={"y": "loss"}).to_parquet(tmp_path / "rows", partition_cols=["site"])
    result = cli("evaluate", tmp_path / "rows", "--risk", "mean", "--json")
    assert json.loads(result.stdout)[0]["value"] == 15
