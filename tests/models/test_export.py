"""The exported files must give the run's predictions through LightGBM and pandas alone."""

import runpy
import subprocess
import sys
from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest

from riskzoo_core import RiskzooError, registry, train
from riskzoo_models import export_lightgbm

QUICK = "boosted:rate=0.3,leaves=6,rounds=10"


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.lognormal(size=(1000, 3)), columns=["a", "b", "unit price"])
    frame["site"] = rng.choice(["North", "south", "7", None], 1000)
    frame["day"] = (pd.Timestamp("2020") + pd.to_timedelta(frame.index % 300, "D")).astype(str)
    signal = 2 * np.sin(2 * np.log(frame.a / frame.b)) + (frame.site == "North")
    frame["shop"] = [f"s{k}" for k in rng.integers(0, 50, 1000)]
    signal += frame.shop.str.endswith(("1", "2", "3"))
    signal += frame.index % 300 / 200 + frame["unit price"].clip(upper=3)
    frame["unit price"] = frame["unit price"].mask(rng.random(1000) < 0.1)
    frame["years"] = rng.uniform(0.5, 1, 1000)
    frame["old"] = rng.uniform(0.2, 0.8, 1000)
    return frame, rng.poisson(np.exp(signal / 2) * rng.exponential(size=1000))


@pytest.mark.parametrize(
    ("classes", "risk", "loss", "roles"),
    [
        (0, "cvar:alpha=0.1", None, {}),
        (0, "mean", "squared_log", {"base": "old"}),
        (0, "cvar:alpha=0.2", "poisson", {"exposure": "years", "base": "old"}),
        (2, "cvar:alpha=0.7", None, {"base": "old"}),
        (3, "entropic:t=1", None, {}),
    ],
)
def test_the_files_predict_as_the_run_does(rows, tmp_path, classes, risk, loss, roles):
    frame, counts = rows
    targets = np.array(["p", "q", "r"])[counts.clip(max=classes - 1)] if classes else counts
    task = "classification" if classes else "regression"
    table = registry.get("table", path=frame.assign(y=targets), target="y", task=task, **roles)
    run = train(table, risk, model=QUICK, loss=loss)
    run.predictor.model.strength.data *= 0.7
    shifts = (0.0, 0.4, -0.3)[:classes]
    run.predictor = replace(run.predictor, offsets=shifts[::-1], intercepts=shifts)
    export_lightgbm(run, tmp_path / "trees")
    assert (tmp_path / "trees/first.txt").exists() == (risk != "mean")
    assert run.predictor.model.first.effects

    new = frame[:300].assign(site=["north ", "new", 7.0, *frame.site[3:300]])
    new.loc[:20, "a"] *= np.linspace(-50, 50, 21)
    new.loc[21:25, "b"], new.loc[24:28, "shop"] = np.nan, "new"
    found = runpy.run_path(tmp_path / "trees/predict.py")["predict"](new)
    pd.testing.assert_frame_equal(found, run.predict(new), rtol=1e-9, check_dtype=False)


def test_a_plain_run_is_one_file_that_lightgbm_reads(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(1).normal(size=(300, 2))
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": 100 + 5 * x[:, 0] + (x[:, 1] > 0)})
    frame.to_csv("rows.csv", index=False)
    run = train(registry.get("table", path=frame, target="y"), "mean", model=QUICK, out="run")
    cli("export", "run", "--out", "trees")
    found = lightgbm.Booster(model_file="trees/model.txt").predict(x)
    assert found == pytest.approx(run.predict(frame).prediction.to_numpy(), rel=1e-9)

    assert "--overwrite" in cli("export", "run", "--out", "trees").stderr
    assert "not an earlier export" in cli("export", "run", "--out", "run", "--overwrite").stderr
    with pytest.raises(RiskzooError, match="Only a boosted run"):
        export_lightgbm(train("minority_group", "mean"), "other")


def test_a_run_on_a_built_in_dataset_fills_blanks_alike(tmp_path):
    run = train("minority_group", "mean", model=QUICK)
    export_lightgbm(run, tmp_path / "trees")
    names = list(run.encoder.columns)
    new = pd.DataFrame(np.random.default_rng(0).normal(size=(20, len(names))), columns=names)
    new.iloc[:3, 0] = np.nan
    found = runpy.run_path(tmp_path / "trees/predict.py")["predict"](new)
    pd.testing.assert_frame_equal(found, run.predict(new), rtol=1e-6, check_dtype=False)


def test_numbers_that_training_spelt_otherwise_are_never_misread(tmp_path):
    lines = [f"1.{k:03},5;{k % 50}%;{k},25" for k in range(200)]
    (tmp_path / "rows.csv").write_text("\n".join(["cost;share;y", *lines]))
    run = train(registry.get("table", path=tmp_path / "rows.csv", target="y"), "mean", model=QUICK)
    export_lightgbm(run, tmp_path / "trees")
    predict = runpy.run_path(tmp_path / "trees/predict.py")["predict"]
    new = pd.DataFrame({"cost": [1100.0], "share": [0.16]})
    assert predict(new).prediction[0] == pytest.approx(run.predict(new).prediction[0])
    with pytest.raises(ValueError, match="decimal commas"):
        predict(new.assign(cost="1.100"))
    with pytest.raises(ValueError, match="in percent"):
        predict(new.assign(share=16))


@pytest.mark.slow
def test_the_script_runs_without_riskzoo(rows, tmp_path):
    frame, counts = rows
    table = registry.get("table", path=frame.assign(y=counts), target="y", task="regression")
    export_lightgbm(run := train(table, "cvar:alpha=0.1", model=QUICK), tmp_path / "trees")
    frame.to_csv(tmp_path / "new.csv", index=False)
    command = [sys.executable, "-X", "importtime", "trees/predict.py", "new.csv"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "riskzoo" not in done.stderr
    found = np.array(done.stdout.split()[1:], float)
    assert found == pytest.approx(run.predict(tmp_path / "new.csv").prediction.to_numpy())
