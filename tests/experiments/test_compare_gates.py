import json

import numpy as np
import pandas as pd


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
