import datetime as dt
from dataclasses import replace

import numpy as np
import pandas as pd

from riskzoo_core import load_run, read_outcomes, registry, train


def test_a_run_keeps_the_features_of_its_test_rows_and_no_others(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=200),
            "code": rng.choice([10, 20, 30], 200),
            "mixed": [1, "a", "b", None] * 50,
            "day": [dt.date(2024, 1, 1 + k % 28) for k in range(200)],
            "band": pd.cut(rng.random(200), 3),
            "sex": rng.choice([*"fm"], 200),
            "leak": np.arange(200.0),
            "y": rng.normal(size=200),
        }
    )
    options = {"groups": "sex", "drop": ["leak", "sex"], "categorical": "code"}
    run = train(registry.get("table", path=frame, target="y", **options), "mean", l2=0.1)
    tested = run.outcomes["test"]
    run.outcomes["test"] = replace(tested, features=tested.features.assign(unused="private"))
    for overwrite in (False, True):
        run.save(tmp_path / "run", overwrite)
    stored = read_outcomes(tmp_path / "run")
    features, rows = stored["test"].features, frame.iloc[stored["test"].ids]
    assert stored["train"].features is None
    assert {*features} == {"x", "code", "mixed", "day", "band", "sex"}
    assert features.code.dtype == "category"
    assert (features.x.tolist(), features.code.tolist()) == (rows.x.tolist(), rows.code.tolist())
    (tmp_path / "run" / "test-features.parquet").unlink()
    assert read_outcomes(tmp_path / "run")["test"].features is None
    (tmp_path / "run" / "losses.parquet").unlink()
    assert not list((tmp_path / "run").glob("*.parquet"))
    load_run(tmp_path / "run").save(tmp_path / "copy")
    pd.testing.assert_frame_equal(load_run(tmp_path / "copy").predict(frame), run.predict(frame))
