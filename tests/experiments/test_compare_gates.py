import json

import numpy as np
import pandas as pd
import pytest


def test_compare_gives_the_winners_segments_and_gates(cli, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=3000), "site": rng.choice([*"abcd"], 3000)})
    frame["y"] = frame.x + rng.normal(size=3000) * np.where(frame.site == "c", 3, 1)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    command = ["compare", tmp_path / "rows.csv", "--target", "y", "--out", tmp_path / "run"]
    command += ["--model", "linear", "--risk", "mean", "--l2", 0, "--validation", 0.2]
    result = cli(*command, "--require", "mean<=baseline+2%", "--require", "mean<=1", "--json")
    records = json.loads(result.stdout)
    assert [row["rule"] for row in records if "rule" in row] == ["site in ['c']"]
    assert [row["status"] for row in records if "status" in row] == ["passes", "fails"]
    assert (result.exit_code, records[-1]["model"]) == (1, records[0]["model"])
    result = cli(*command, "--overwrite", "--require", "mean<=9")
    assert (result.exit_code, "- site is c: " in result.stdout) == (0, True)
    assert "- site is c: " in cli("evaluate", tmp_path / "run").stdout


@pytest.mark.parametrize(
    ("requirement", "cause"),
    [
        ("auc>=0.8", "auc"),
        ("mean>=1", "Lower is better"),
        ("mean<=1 for every group", "needs groups"),
        ("worst_group<=1", "group"),
    ],
)
def test_an_unsuitable_requirement_is_refused_before_training(cli, tmp_path, requirement, cause):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["x", "y"])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    command = ["compare", tmp_path / "rows.csv", "--target", "y", "--out", tmp_path / "run"]
    result = cli(*command, "--require", requirement)
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert [each.name for each in tmp_path.iterdir()] == ["rows.csv"]
