"""Whole jobs give on a GPU what they give on the CPU."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from components import built_in
from torch import nn

from riskzoo_core import Data, Split, load_run, registry, train
from riskzoo_experiments import compare
from riskzoo_training import checkpoints

pytestmark = pytest.mark.gpu

CVAR = "cvar:alpha=0.5"
STEPS = {"epochs": 2, "batch_size": 60, "lr": 0.01}
CLASSES = {"target": "kind"}
# For each optimizer: the risk, what differs in the table, and the options of `train`.
TRAININGS = {
    "auto": (CVAR, {}, {"l2": None}),
    "first_order": (CVAR, CLASSES, STEPS | {"model": "mlp", "validation": 0.2}),
    "rolling": (CVAR, {}, STEPS),
    "trunc_cvar": (CVAR, {}, STEPS | {"micro_batch_size": 25}),
    "soft_cvar": (CVAR, {}, STEPS),
    "ada_cvar": (CVAR, {}, STEPS),
    "cressie_read_dro": ("cressie_read", {}, STEPS),
    "group_dro": ("worst_group", {"groups": "site"}, STEPS),
    "marginal_dro": (CVAR, {}, {"epochs": 5}),
    "tilted": ("entropic:t=0.1", {}, STEPS),
    "lbfgs": ("entropic:t=0.1", {"weight": "visits"}, {}),
    "newton": (CVAR, CLASSES, {}),
    "interior_point": (CVAR, {}, {"loss": "absolute"}),
    "prospect": (CVAR, {}, {"epochs": 2}),
    "boost": (CVAR, {}, {"model": "boosted", "l2": None}),
    "jtt": ("mean", CLASSES, {}),
    "afr": ("mean", CLASSES, {}),
}


@pytest.fixture
def people(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x, site = rng.normal(size=150), rng.integers(2, size=150)
    cost = x + site + rng.normal(size=150)
    columns = {"x": x, "site": np.array(["a", "b"])[site], "visits": rng.integers(1, 4, 150)}
    kind = np.where(x + rng.normal(size=150) > 0, "high", "low")
    frame = pd.DataFrame(columns | {"cost": cost, "kind": kind})
    frame.to_csv("people.csv", index=False)
    return frame


def table(people, **options):
    return registry.get("table", path=people, **{"target": "cost"} | options)


def assert_alike(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("optimizer", built_in("optimizers"))
def test_every_optimizer_trains(optimizer, people, gpu):
    risk, columns, options = TRAININGS[optimizer]
    options = {"optimizer": optimizer, "l2": 0.01, "confidence": None} | options
    on_cpu, on_gpu = (
        train(table(people, **columns), risk, device=device, **options) for device in ("cpu", gpu)
    )
    assert_alike(on_gpu.outcomes["test"].losses, on_cpu.outcomes["test"].losses)


@pytest.mark.parametrize("model", ["linear", "mlp", "boosted"])
def test_a_saved_run_predicts_on_either_device(model, people, gpu):
    options = STEPS if model == "mlp" else {}
    run = train(table(people), CVAR, model=model, device=gpu, out="run", **options)
    expected = run.predict(people)["prediction"]
    for device in ("cpu", gpu):
        assert_alike(load_run("run", device=device).predict(people)["prediction"], expected)


def test_a_network_trains_on_images(gpu):
    torch.manual_seed(0)
    rows = Split(torch.randn(40, 3, 8, 8), torch.randint(2, (40,)))
    data = Data({"train": rows, "test": rows}, classes=("cat", "dog"))
    options = {"model": "convnet", "epochs": 1, "batch_size": 20, "lr": 1e-4, "confidence": None}
    on_cpu, on_gpu = (train(data, CVAR, device=device, **options) for device in ("cpu", gpu))
    # CUDA convolves in TF32, which keeps three digits.
    losses = (run.outcomes["test"].losses for run in (on_gpu, on_cpu))
    np.testing.assert_allclose(*losses, rtol=0.02)


def test_training_leaves_the_random_state_of_the_gpu_alone(people, gpu):
    torch.manual_seed(5)
    expected = torch.rand(3, device=gpu)
    torch.manual_seed(5)
    train(table(people), model="mlp:dropout=0.2", device=gpu, confidence=None, **STEPS)
    assert torch.rand(3, device=gpu).equal(expected)


def test_a_run_with_dropout_resumes_where_it_stopped(people, gpu, monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoints, "TRAINING_PER_WRITING", 0)
    options = STEPS | {"model": "mlp:dropout=0.2", "optimizer": "ada_cvar", "epochs": 3}
    options |= {"risk": CVAR, "device": gpu, "confidence": None}

    def press_ctrl_c(loop):
        if len(loop.history) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(table(people), out="run", callbacks=[press_ctrl_c], **options)
    resumed = train(table(people), out="run", resume=True, **options)
    whole = train(table(people), **options)
    assert_alike(resumed.outcomes["test"].losses, whole.outcomes["test"].losses)


def test_rows_that_do_not_fit_stay_on_the_host(people, gpu, monkeypatch):
    options = STEPS | {"model": "mlp", "device": gpu, "confidence": None}
    expected = train(table(people), CVAR, **options).outcomes["test"].losses
    monkeypatch.setattr(torch.get_device_module(gpu), "mem_get_info", lambda _: (0, 0))
    assert_alike(train(table(people), CVAR, **options).outcomes["test"].losses, expected)


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_compare_reaches_the_same_predictions(model, people, gpu):
    options = STEPS | {"validation": 0.3} if model == "mlp" else {}
    on_cpu, on_gpu = (
        compare(table(people), risks=["mean", CVAR], model=model, device=device, **options)
        for device in ("cpu", gpu)
    )
    assert on_gpu.winner.name == on_cpu.winner.name
    assert_alike(*(found.winner.run.predict(people)["prediction"] for found in (on_gpu, on_cpu)))


def test_the_commands_take_a_device(people, cli, gpu):
    def output(*words):
        result = cli(*words)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    output("train", "people.csv", "--target", "cost", "--device", gpu, "--out", "run")
    assert len(output("predict", "run", "people.csv", "--device", gpu).splitlines()) == 151
    scores = (
        output("evaluate", "run", "--data", "people.csv", "--json", "--device", device)
        for device in ("cpu", gpu)
    )
    assert_alike(*([record["value"] for record in json.loads(text)] for text in scores))


def test_a_metric_follows_the_losses(gpu):
    pytest.importorskip("torchmetrics")
    from riskzoo_integrations.torchmetrics import RiskMetric

    metric = RiskMetric("worst_group").to(gpu)
    for rows in torch.tensor([[0, 1, 2], [2, 3, 3]]):
        metric.update(rows.to(gpu).float(), groups=rows % 2, indices=rows)
    assert metric.compute().item() == 2


def test_a_step_risk_remembers_losses_on_the_device(gpu):
    from riskzoo_integrations.step_risk import StepRisk

    risk = StepRisk(registry.get(CVAR), window=4)
    assert [risk(nn.Parameter(torch.tensor([x], device=gpu))).item() for x in (4.0, 2.0)] == [4, 4]
