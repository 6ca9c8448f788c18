import io
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from riskzoo_core import RiskzooError, load_run, registry, train

AGES = np.arange(20, 60)


def write(name, text):
    Path(name).write_bytes(text.encode())
    return name


def fitted(column, target, separator=","):
    """Train on a file whose target is linear in one column, and save the run."""
    pd.DataFrame({"x": column, "y": target}).to_csv("train.csv", sep=separator, index=False)
    run = train(registry.get("table", path="train.csv", target="y", test_fraction=0), l2=0)
    run.save("run", overwrite=True)
    return load_run("run")


def predicted(run, *cells, separator="\t"):
    text = f"x{separator}other\n" + "".join(f"{cell}{separator}a\n" for cell in cells)
    return run.predict(write("new.csv", text))["prediction"].tolist()


@pytest.fixture
def doubling():
    return fitted(AGES, 2 * AGES)


@pytest.mark.parametrize(
    ("offsets", "said"),
    [
        ((0.0, np.log(3)), "predicts 'b' wherever its probability is above 0.25."),
        ((0.0, 1.0, -1.0), "above all 'b'."),
        ((0.0, 0.0), ""),
    ],
)
def test_predict_names_a_threshold(offsets, said, cli):
    run = fitted(AGES, np.array([*"abc"])[AGES % len(offsets)])
    replace(run, predictor=replace(run.predictor, offsets=offsets)).save("shifted")
    message = cli("predict", "shifted", "train.csv").stderr
    assert said in message
    assert bool(message) == bool(said)


def test_an_ambiguous_number_is_read_as_training_spelt_it():
    run = fitted([f"{age}00,5" for age in AGES], AGES * 100, "\t")
    assert predicted(run, "1.500") == pytest.approx([1499.5], rel=1e-4)
    assert predicted(run, "1.500", "2,5")[0] == pytest.approx(1499.5, rel=1e-4)
    assert predicted(run, "2500.25") == pytest.approx([2499.75], rel=1e-4)
    run = fitted(AGES + 0.5, AGES)
    assert predicted(run, "21.500", separator=";") == pytest.approx([21], rel=1e-4)
    assert predicted(run, "21,500", "0,5")[0] == pytest.approx(21, rel=1e-4)


def test_an_ambiguous_date_is_read_as_training_spelt_it():
    days = np.arange(90)
    run = fitted(pd.to_datetime(days, unit="D").strftime("%d/%m/%Y"), days)
    assert predicted(run, "01/02/1970") == pytest.approx([31], abs=0.01)
    assert predicted(run, "1/2/70", "1/31/70") == pytest.approx([1, 30], abs=0.01)


def test_per_cents_and_bare_numbers_are_not_confused():
    run = fitted([f"{age}%" for age in AGES], AGES)
    assert predicted(run, "0.3") == predicted(run, "30%") == pytest.approx([30], rel=1e-4)
    with pytest.raises(RiskzooError, match="'x' holds '30', but training had this column in %"):
        predicted(run, "30")
    with pytest.raises(RiskzooError, match=r"'x' holds '30%'.*without a % sign"):
        predicted(fitted(AGES, AGES), "30%")
    with pytest.raises(RiskzooError, match=r"'x' holds '€30'.*in \$"):
        predicted(fitted([f"${age}" for age in AGES], AGES), "€30")


def test_blank_and_far_out_cells_are_counted_and_a_lost_column_refused(doubling, caplog):
    predicted(doubling, 30, "", 900, 70)
    assert "'x' is blank, which it never was in training, in 1 of 4 rows" in caplog.text
    assert (
        "far outside the range of the training rows in 1 of 4 rows (new.csv, line 4" in caplog.text
    )
    with pytest.raises(RiskzooError, match="'x' is blank in every row"):
        predicted(doubling, "", "")
    with pytest.raises(RiskzooError, match="line 3: 'x' holds '1e39'"):
        predicted(doubling, 30, "1e39")


def test_an_empty_row_keeps_its_place_and_evaluate_reads_it_back(doubling, cli):
    write("new.csv", "x,y\n20,40\n,\n\n30,61\n,\n")
    cli("predict", "run", "new.csv", "--out", "out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], [40, np.nan, 60], rtol=1e-4)
    result = cli("evaluate", "out.csv", "--data", "new.csv", "--risk", "mean", "--json")
    assert json.loads(result.stdout)[0]["value"] == pytest.approx(0.5, abs=0.01)


def test_the_id_and_kept_columns_are_copied_as_they_are(doubling, cli):
    text = "ID,code,phone,note,prediction,x\n007,250.10,+4179111,,1E5,20\n8,E1,-1e-05,N/A,2,30\n"
    keep = [f"--keep={name}" for name in ("code", "phone", "note", "prediction")]
    lines = cli("predict", "run", write("new.csv", text), *keep).stdout.splitlines()
    assert lines[0] == "ID,code,phone,note,input_prediction,prediction"
    assert [line.rpartition(",")[0] for line in lines[1:]] == [
        line.rpartition(",")[0] for line in text.splitlines()[1:]
    ]
    typed = pd.DataFrame({"n": [2**60, 1], "day": pd.to_datetime(["2024-01-31"] * 2), "x": 20})
    typed.to_parquet("new.parquet")
    keep = ("predict", "run", "new.parquet", "--keep=n", "--keep=day")
    cli(*keep, "--out", "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet")[["n", "day"]], typed[["n", "day"]])
    assert json.loads(cli(*keep, "--json").stdout)[0]["n"] == 2**60


def test_the_input_is_never_overwritten(doubling, cli):
    write("new.csv", "x\n20\n")
    for flags in ([], ["--overwrite"]):
        result = cli("predict", "run", "new.csv", "--out", "run/../new.csv", *flags)
        assert result.exit_code == 2
        assert "--overwrite" not in result.stderr
    assert Path("new.csv").read_text() == "x\n20\n"


@pytest.mark.parametrize("table", [pl.DataFrame({"x": [20]}), {"x": [20]}, [{"x": 20}]])
def test_any_table_in_memory_is_predicted(doubling, table):
    assert doubling.predict(table)["prediction"].tolist() == pytest.approx([40], rel=1e-4)


@pytest.mark.parametrize("classes", [("+", "-"), ("=high", "-ve")])
def test_evaluate_reads_classes_that_predict_wrote(cli, classes):
    fitted(AGES, np.where(AGES < 35, *classes))
    cli("predict", "run", "train.csv", "--keep", "y", "--out", "out.csv")
    for flags in ([], ["--prediction", "prediction"]):
        result = cli("evaluate", "out.csv", *flags, "--risk", "accuracy", "--json")
        assert json.loads(result.stdout)[0]["value"] == 1


@pytest.mark.slow
def test_standard_output_is_utf8_in_any_locale(doubling):
    result = subprocess.run(
        [sys.executable, "-m", "riskzoo_core", "predict", "run", "-"],
        input="id,x\nŁódź,20\n".encode(),
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert pd.read_csv(io.BytesIO(result.stdout))["id"].tolist() == ["Łódź"]


def test_a_point_between_commas_is_a_decimal_one_whatever_training_had():
    run = fitted([f"{age},5" for age in AGES], AGES + 0.5, separator="\t")
    found = run.predict(write("new.csv", "x,note\n22.125,a\n37.375,b\n")).prediction
    assert list(found) == pytest.approx([22.125, 37.375], abs=0.05)


def test_a_single_row_may_have_a_blank(doubling):
    assert predicted(doubling, "") == predicted(doubling, "", 30)[:1]


def test_a_prediction_is_the_same_to_the_last_bit_wherever_its_row_stands():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(203, 54))).add_prefix("x")
    run = train(registry.get("table", path=rows, target="x0"), model="mlp", epochs=1, device="cpu")
    whole = run.predict(rows).prediction
    for part in (rows[::-1], rows[5:6], rows[100:107]):
        assert run.predict(part).prediction.equals(whole[part.index])


@pytest.mark.parametrize(("trained", "given"), [(1, 365), (365, 1), (12, 1), (1, 1), (365, 365)])
def test_an_exposure_in_another_unit_is_named(caplog, trained, given):
    random = np.random.default_rng(0)
    years = random.uniform(0.01, 1, 200)
    frame = pd.DataFrame({"x": random.normal(size=200), "claims": random.poisson(2 * years)})
    table = {"path": frame.assign(time=trained * years), "target": "claims", "exposure": "time"}
    run = train(registry.get("table", **table), loss="poisson", l2=0, confidence=None)
    run.predict(frame.assign(time=given * years).head(20))
    assert ("'time' is far from" in caplog.text) == (trained != given)
