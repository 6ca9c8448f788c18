import random
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from riskzoo_core import Data, RiskzooError, Split, train
from riskzoo_training import checkpoints

NETWORK = {"model": "mlp:dropout=0.2", "epochs": 6, "batch_size": 500}


@pytest.fixture(autouse=True)
def checkpoint_every_epoch(monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoints, "TRAINING_PER_WRITING", 0)


def interrupted(epoch, **options):
    def press_ctrl_c(loop):
        if len(loop.history) == epoch:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train("minority_group", out="run", callbacks=[press_ctrl_c], **options)


def assert_same_weights(one, other):
    first, second = (load_file(f"{folder}/weights.safetensors") for folder in (one, other))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"risk": "cvar:alpha=0.1", "optimizer": "first_order", "validation": 0.2},
        {"risk": "cvar:alpha=0.1", "optimizer": "first_order", "model": "mlp:hidden=[512,512]"},
        {"risk": "cvar:alpha=0.1", "optimizer": "ada_cvar"},
        {"risk": "cvar:alpha=0.1", "optimizer": "trunc_cvar", "micro_batch_size": 100},
        {"risk": "worst_group", "optimizer": "group_dro"},
        {"risk": "entropic:t=-1", "optimizer": "tilted"},
    ],
)
def test_a_resumed_run_ends_with_the_same_weights(options, tmp_path):
    options = NETWORK | options
    train("minority_group", out="whole", **options)
    interrupted(2, **options)
    epochs = []
    record = [lambda loop: epochs.append(len(loop.history))]
    train("minority_group", out="run", resume=True, callbacks=record, **options)
    assert epochs == [3, 4, 5, 6]
    assert_same_weights("run", "whole")
    assert {path.name for path in tmp_path.iterdir()} == {"run", "whole"}


def test_a_stopped_run_is_neither_lost_nor_mixed_with_another():
    interrupted(2, **NETWORK)
    with pytest.raises(RiskzooError, match="--resume"):
        train("minority_group", out="run", **NETWORK)
    with pytest.raises(RiskzooError, match=r"lr was None and is now 0\.1"):
        train("minority_group", out="run", resume=True, lr=0.1, **NETWORK)
    with pytest.raises(RiskzooError, match="data_digest"):
        train("label_shift_regression", out="run", resume=True, **NETWORK)
    finished = train("minority_group", out="run", resume=True, **NETWORK)
    assert train("minority_group", out="run", resume=True, **NETWORK).records == finished.records


def test_a_run_is_not_resumed_with_other_groups():
    def fit(labels):
        rows = Split(torch.eye(4), torch.arange(4.0), {"site": np.array(list(labels))})
        train(Data({"train": rows}), "worst_group", out="run", resume=True)

    fit("aabb")
    with pytest.raises(RiskzooError, match="data_digest"):
        fit("abab")


class OnDisk:
    """Rows that are read on demand, as large images are."""

    def __init__(self, values):
        self.values = values

    def __len__(self):
        return len(self.values)

    def __getitem__(self, rows):
        return self.values[rows]


@pytest.mark.parametrize(
    "change",
    [
        {"inputs": OnDisk(torch.eye(4).flip(0))},
        {"targets": torch.ones(4)},
        {"groups": {"site": np.array(list("abab"))}},
        {"clusters": np.array([0, 0, 1, 2])},
    ],
)
def test_a_run_is_not_resumed_with_other_test_rows(change):
    rows = Split(OnDisk(torch.eye(4)), torch.arange(4.0), {"site": np.array(list("aabb"))})
    options = {"model": "linear", "epochs": 1, "out": "run", "resume": True}
    first = train(Data({"train": rows, "test": rows}), **options)
    assert train(Data({"train": rows, "test": replace(rows)}), **options).records == first.records
    with pytest.raises(RiskzooError, match="test rows were not these"):
        train(Data({"train": rows, "test": replace(rows, **change)}), **options)


def test_a_full_disk_leaves_the_last_checkpoint(monkeypatch):
    def fill_the_disk(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(28, "No space left on device")

    interrupted(2, **NETWORK)
    good = Path("run.checkpoint").read_bytes()
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(RiskzooError, match="No space left"):
        train("minority_group", out="run", resume=True, **NETWORK)
    assert Path("run.checkpoint").read_bytes() == good


def heed_ctrl_c():
    """A job in the background would inherit an order to ignore it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_with_the_same_weights():
    command = [sys.executable, "-m", "riskzoo_core", "train", "minority_group", "--device", "cpu"]
    command += ["--risk", "cvar:alpha=0.1", "--model", "mlp:dropout=0.1", "--epochs", "2000"]
    subprocess.run([*command, "--out", "whole"], check=True)
    moments, checkpoint = random.Random(0), Path("run.checkpoint")
    for stop in (signal.SIGKILL, signal.SIGINT):
        before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
        resume = [*command, "--out", "run", "--resume"]
        with subprocess.Popen(resume, preexec_fn=heed_ctrl_c) as process:
            while process.poll() is None and before == (
                checkpoint.exists() and checkpoint.stat().st_mtime_ns
            ):
                time.sleep(0.02)
            time.sleep(moments.uniform(0, 1))
            process.send_signal(stop)
        assert process.returncode != 0
    subprocess.run([*command, "--out", "run", "--resume"], check=True)
    assert_same_weights("run", "whole")


def test_a_run_that_had_settled_takes_no_further_epoch():
    options = NETWORK | {"epochs": 20, "tolerance": 1e6}
    assert train("minority_group", out="whole", **options).training["epochs"] == 5
    interrupted(5, **options)
    assert train("minority_group", out="run", resume=True, **options).training["epochs"] == 5
