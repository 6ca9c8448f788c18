"""What release 0.1.0 wrote must open in every later release. Never regenerate these files."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from riskzoo_core import Data, RiskzooError, Split, load_run, train
from riskzoo_training import checkpoints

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


SHORT = {"epochs": 8, "batch_size": 16, "device": "cpu"}
# The options of each checkpoint, and the first test predictions when release 0.1.0 ran to the end.
STOPPED = {
    "network": (
        {"risk": "cvar:alpha=0.5", "model": "mlp:hidden=4,dropout=0.1", "lr": 0.05},
        [28.06545515, 28.06545515, 23.36411912],
    ),
    "linear": ({"risk": "entropic:t=-0.01"}, [0.63976809, 5.76680155, 11.48186940]),
    "validated": (
        {"risk": "trimmed", "validation": 0.25, "l2": 0.01, "anneal": 0.9},
        [13.49519149, 10.48640431, 6.98772011],
    ),
}


def stored_rows(shift=0):
    """Rows with a wild feature, a wild target and a constant column, which format 2 scales anew."""
    steps = torch.arange(80.0, dtype=torch.float64)
    inputs = torch.stack([steps % 7, steps % 11, steps * 0 + 3], 1)
    targets = 2 * inputs[:, 0] - inputs[:, 1] + steps % 3 + shift * (steps >= 64)
    inputs[5, 1], targets[9] = 900, 700
    whole = Split(inputs, targets)
    return Data({"train": whole.take(np.arange(64)), "test": whole.take(np.arange(64, 80))})


@pytest.mark.parametrize("name", STOPPED)
def test_a_checkpoint_of_format_1_ends_where_the_release_does(name, monkeypatch):
    def stop_again(loop):
        if len(loop.history) == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoints, "TRAINING_PER_WRITING", 0)
    shutil.copy(STORED / "checkpoints-format-1" / f"{name}.checkpoint", "run.checkpoint")
    options, expected = STOPPED[name]
    options = options | SHORT | {"out": "run", "resume": True}
    with pytest.raises(RiskzooError, match="epochs was 8"):
        train(stored_rows(), **options | {"epochs": 9})
    with pytest.raises(KeyboardInterrupt):
        train(stored_rows(), callbacks=[stop_again], **options)
    run = train(stored_rows(), **options)
    assert run.outcomes["test"].predictions[:3] == pytest.approx(expected, abs=1e-3)
    assert train(stored_rows(), **options).records == run.records


def test_a_finished_run_of_format_1_resumes_only_on_its_own_test_rows():
    shutil.copytree(STORED / "checkpoints-format-1" / "finished", "run")
    options, expected = STOPPED["linear"]
    options = options | SHORT | {"out": "run", "resume": True}
    assert train(stored_rows(), **options).outcomes["test"].predictions[:3] == pytest.approx(
        expected
    )
    with pytest.raises(RiskzooError, match="test rows were not these"):
        train(stored_rows(shift=1), **options)


# The table has a running id, Male and male, versions 3.1 and 3.10, years, and digits as its target.
TABLE_COMMAND = shlex.split(
    "train digits.csv --target digit --group version --group sex --split-by year --test-value 2023 "
    "--risk cvar:alpha=0.5 --model mlp:hidden=4 --epochs 8 --batch-size 16 --lr 0.05 "
    "--validation 0.25 --device cpu --out run --resume"
)
TABLE_PREDICTIONS = [2.4086231, 1.93318604, 1.84954821]


def test_a_checkpoint_of_format_1_reads_its_table_as_the_release_did(cli):
    shutil.copy(STORED / "checkpoints-format-1" / "table.checkpoint", "run.checkpoint")
    text, before = (STORED / "digits.csv").read_text(), Path("run.checkpoint").read_bytes()
    Path("digits.csv").write_text(text.replace("Female", "male"))
    assert "began this run on other rows" in cli(*TABLE_COMMAND).stderr
    assert Path("run.checkpoint").read_bytes() == before
    Path("digits.csv").write_text(text)
    assert [cli(*TABLE_COMMAND).exit_code for _ in range(2)] == [0, 0]
    run = load_run("run")
    assert run.outcomes["test"].predictions[:3] == pytest.approx(TABLE_PREDICTIONS, abs=1e-4)
    assert set(run.outcomes["test"].groups["version"]) == {"3.1", "4.2"}
    predicted = run.predict("digits.csv").prediction[run.outcomes["test"].ids]
    assert list(predicted) == pytest.approx(run.outcomes["test"].predictions)


def test_a_finished_run_of_format_1_on_such_a_table_takes_every_command(cli):
    shutil.copytree(STORED / "checkpoints-format-1" / "finished-table", "run")
    shutil.copy(STORED / "digits.csv", ".")
    for command in (
        TABLE_COMMAND,
        ["evaluate", "run"],
        ["evaluate", "run", "--data", "digits.csv"],
    ):
        assert cli(*command).exit_code == 0
    run = load_run("run")
    predicted = run.predict("digits.csv").prediction
    for rows in run.outcomes.values():
        assert list(predicted[rows.ids]) == pytest.approx(rows.predictions, abs=1e-6)
