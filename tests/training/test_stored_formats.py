"""A run folder written in format 1 must open in every later release. Never regenerate it."""

from pathlib import Path

import numpy as np
import pytest

from riskzoo_core import load_run

STORED = Path(__file__).parent / "stored"


def test_a_run_of_format_1_gives_the_losses_that_it_stored():
    run = load_run(STORED / "run-format-1")
    predicted = run.predict(STORED / "people.csv")
    assert list(run.outcomes) == ["train", "test"]
    for rows in run.outcomes.values():
        again = predicted.iloc[rows.ids]
        assert list(again.prediction) == list(rows.predictions)
        truth = again.probability_ill.where(rows.targets == "ill", again.probability_well)
        assert list(truth) == pytest.approx(np.exp(-rows.losses), rel=1e-5)
        assert set(rows.groups["site"]) == {"north", "south"}
    assert {record["metric"] for record in run.records} == {"cvar:alpha=0.5", "mean", "accuracy"}
