import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from riskzoo_core import RiskzooError, load_run, registry, train
from riskzoo_core.files import atomic
from riskzoo_training.options import output_folder


def fit(target="cost", **options):
    table = registry.get("table", path="people.csv", target=target, cluster="person")
    return train(table, out="run", **{"epochs": 3} | options)


@pytest.mark.parametrize("model", ["linear", "mlp:dropout=0.2", "torch.nn:Linear"])
@pytest.mark.parametrize("target", ["cost", "smoker"])
def test_a_run_reloads_whole(people, model, target):
    run = fit(target, model=model)
    loaded = load_run("run")
    assert loaded.records == run.records
    for split, rows in run.outcomes.items():
        for column in ("losses", "targets", "predictions", "ids", "clusters", "correct"):
            assert np.array_equal(getattr(loaded.outcomes[split], column), getattr(rows, column))
    pd.testing.assert_frame_equal(loaded.predict("people.csv"), run.predict(people))


def test_a_model_object_is_reloaded_into_the_callers_module(people):
    width = len(fit().encoder.feature_names)
    run = fit(model=nn.Linear(width, 1), overwrite=True)
    with pytest.raises(RiskzooError, match="model object"):
        load_run("run")
    assert load_run("run", nn.Linear(width, 1)).predict(people).equals(run.predict(people))


def test_predictions_in_a_new_process_match_the_generating_rule(people):
    fit(epochs=None)
    pd.DataFrame({"smoker": ["yes", "no"], "age": [40, 60]}).to_csv("new.csv", index=False)
    command = [sys.executable, "-m", "riskzoo_core", "predict", "run", "new.csv"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert list(pd.read_csv(io.StringIO(printed)).prediction) == pytest.approx([170, 180], abs=2)


def test_nothing_is_overwritten_unasked(people):
    fit()
    with pytest.raises(RiskzooError, match="--overwrite"):
        fit()
    assert fit(overwrite=True, seed=1).records == load_run("run").records
    Path("run/notes.txt").write_text("mine")
    with pytest.raises(RiskzooError, match=r"would delete notes\.txt"):
        fit(overwrite=True)
    with pytest.raises(RiskzooError, match="not a run folder"):
        train("minority_group", out=".", overwrite=True)


def test_a_failed_write_keeps_what_was_there(tmp_path):
    def write_half():
        with atomic(Path("kept.txt")) as draft:
            draft.write_text("ne")
            raise OSError(28, "No space left on device")

    Path("kept.txt").write_text("old")
    with pytest.raises(RiskzooError, match="No space left"):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "file", ["config.json", "preprocessing.json", "weights.safetensors", "losses.parquet"]
)
def test_a_damaged_file_is_a_clear_error(people, file):
    fit()
    path = Path("run", file)
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(RiskzooError, match="Cannot open the run"):
        load_run("run")


def test_a_run_folder_cannot_call_a_function_of_its_choice(people):
    fit()
    manifest = json.loads(Path("run/config.json").read_text())
    manifest["config"]["model"] = "os:makedirs:name=planted"
    Path("run/config.json").write_text(json.dumps(manifest))
    with pytest.raises(RiskzooError, match=r"nn\.Module"):
        load_run("run")
    assert not Path("planted").exists()


def test_a_newer_format_asks_for_an_upgrade(people):
    fit()
    Path("run/config.json").write_text('{"format": 99}')
    with pytest.raises(RiskzooError, match="Upgrade"):
        load_run("run")


class SharedMemory(nn.Module):
    """Its first layer's parameters are views of one buffer, and its last two layers are tied."""

    def __init__(self, in_features):
        super().__init__()
        self.first, flat = nn.Linear(in_features, 3), torch.randn(3 * in_features + 5)
        self.first.weight.data, self.first.bias.data = flat[2:-3].view(3, -1), flat[-3:]
        self.second, self.third = nn.Linear(3, 1), nn.Linear(3, 1)
        self.third.weight = self.second.weight

    def forward(self, inputs):
        return self.second(self.first(inputs)) + self.third(self.first(inputs).tanh())


def test_parameters_that_share_memory_are_saved(people):
    width = len(fit().encoder.feature_names)
    run = fit(model=SharedMemory(width), overwrite=True, device="cpu")
    assert load_run("run", SharedMemory(width)).predict(people).equals(run.predict(people))
    with pytest.raises(RiskzooError, match="Missing key"):
        load_run("run", nn.Linear(width, 1))


def test_commands_that_overlap_get_a_folder_each():
    with output_folder(None, "train", True) as slow:
        with output_folder(None, "train", True) as fast:
            train("minority_group", out=fast)
        train("minority_group", "cvar", out=slow)
    assert [load_run(f"runs/train-{n}").config["risk"] for n in (1, 2)] == ["cvar", "mean"]


def test_a_run_whose_folder_is_taken_meanwhile_is_saved_beside_it(people):
    slow = fit(epochs=1, callbacks=[lambda loop: fit(seed=1)])
    assert slow.folder == Path("run-1").resolve()
    assert "run-1" in slow.notes[-1]
    assert [load_run(folder).config["seed"] for folder in ("run", "run-1")] == [1, 0]
