"""What the protocols promise to third parties holds in ``train``."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from riskzoo_core import Data, RiskzooError, Split, hookimpl, load_run, registry, train
from riskzoo_experiments.engine.grid import run_grid
from riskzoo_experiments.engine.trial import Trial
from riskzoo_training import Settings, checkpoints

pytestmark = pytest.mark.usefixtures("own_registry")


@pytest.fixture
def own_registry():
    yield
    registry.catalog.cache_clear()


def rows(count=60, unit=30.0):
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(count, 3, generator=generator)
    targets = inputs @ torch.tensor([1.0, -2.0, 0.5]) + torch.randn(count, generator=generator)
    return Data({"train": Split(inputs, unit * (targets + 10))})


class Stepping:
    """An optimizer as a third party writes it, with a step of its own."""

    def __init__(self, optimizer, risk, model):
        self.optimizer, self.risk, self.model = optimizer, risk, model

    def zero_grad(self):
        self.optimizer.zero_grad()

    def objective(self, losses, indices=None):
        return self.risk(losses)

    def step(self, losses, indices=None):
        value = self.objective(losses, indices)
        value.backward()
        self.optimizer.step()
        return value.detach()

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


class Projecting(Stepping):
    def step(self, losses, indices=None):
        value = super().step(losses, indices)
        self.model.weight.data.clamp_(min=0)
        return value


class Sam(Stepping):
    """Sharpness-aware minimisation (Foret et al., 2021)."""

    def step(self, losses, indices=None, closure=None):
        value, weights = self.objective(losses), list(self.model.parameters())
        gradients = torch.autograd.grad(value, weights)
        scale = 0.5 / nn.utils.get_total_norm(gradients)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.data += scale * gradient
        self.objective(closure()).backward()
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.data -= scale * gradient
        self.optimizer.step()
        return value.detach()


class Repeating(Stepping):
    def step(self, losses, indices=None, closure=None):
        torch.testing.assert_close(again := closure(), losses)
        return super().step(again)


class Dual(nn.Module):
    """CVaR as Rockafellar and Uryasev write it. The best threshold is the upper quartile."""

    def __init__(self):
        super().__init__()
        self.threshold = nn.Parameter(torch.zeros(()))

    def forward(self, losses):
        return self.threshold + (losses - self.threshold).relu().mean() / 0.25


class WarmingUp:
    """Moves from the mean to the maximum as it is called."""

    calls = 0

    def __call__(self, losses):
        self.calls += 1
        return losses.mean().lerp(losses.max(), min(self.calls / 20, 1))


class Centre(Dual):
    """The mean plus a smooth spread, whose best parameter is unique, unlike a threshold."""

    def forward(self, losses):
        return (losses + 0.1 * ((losses - self.threshold).square() + 1e4).sqrt()).mean()


def test_a_projection_in_step_happens():
    registry.register("optimizers", "projecting", Projecting)
    weights = train(rows(), optimizer="projecting", epochs=50, l2=0).predictor.model.weight[0]
    assert weights[0] > 0.1
    assert weights[1] == 0


@pytest.mark.filterwarnings("ignore:Batch norm takes its statistics")
@pytest.mark.parametrize("method", [Stepping, Repeating])
@pytest.mark.parametrize(
    "options",
    [
        {"l2": 0.5, "anneal": 0.8},
        {"clip": 0.3, "l2": 0.5, "micro_batch_size": 7},
        {"risk": Centre(), "anneal": 0.5},
    ],
)
def test_an_own_step_gives_the_model_of_the_plain_step(method, options):
    registry.register("optimizers", "own", method)
    options = {
        "risk": "cvar:alpha=0.5",
        "torch_optimizer": "sgd",
        "lr": 0.05,
        "epochs": 4,
    } | options
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Linear(4, 1))
    own, plain = (
        train(rows(), optimizer=name, model=deepcopy(network), batch_size=20, **options)
        for name in ("own", "first_order")
    )
    torch.testing.assert_close(own.predictor.model.state_dict(), plain.predictor.model.state_dict())
    assert own.training["history"] == pytest.approx(plain.training["history"], rel=1e-4)


def test_sam_is_a_plugin():
    registry.register("optimizers", "sam", Sam)
    model, data = nn.Linear(3, 1, bias=False), rows(unit=1)
    x, y = (part.double() for part in (data.splits["train"].inputs, data.splits["train"].targets))
    start = model.weight[0].detach().double()
    options = {"torch_optimizer": "sgd", "lr": 0.1, "epochs": 1, "l2": 0, "standardize": False}
    train(data, "mean", "sam", model, device="cpu", **options)

    def gradient(weights):
        return 2 * x.T @ (x @ weights - y) / len(x)

    uphill = start + 0.5 * gradient(start) / gradient(start).norm()
    torch.testing.assert_close(model.weight[0], (start - 0.1 * gradient(uphill)).float())


def test_a_risks_parameters_are_trained_saved_and_used_for_its_records():
    registry.register("functionals", "dual", Dual)
    run = train(rows(unit=1), "dual", out="run", epochs=300, l2=0)
    losses = np.sort(run.outcomes["train"].losses)
    assert losses[42] < run.risk.threshold < losses[47]
    assert run.records[0]["value"] == pytest.approx(losses[45:].mean(), rel=0.01)
    assert load_run("run").risk.threshold == run.risk.threshold
    assert registry.as_risk("dual").threshold == 0


@pytest.mark.parametrize(("unit", "batch_size"), [(1e-3, 60), (1e3, 20)])
def test_a_learned_threshold_reaches_the_exact_cvar_in_any_units(unit, batch_size):
    exact = train(rows(unit=unit), "cvar:alpha=0.25", l2=0).records[0]["value"]
    run = train(rows(unit=unit), Dual(), epochs=100, batch_size=batch_size, l2=0)
    assert run.records[0]["value"] == pytest.approx(exact, rel=0.03)


def test_a_risks_parameters_resume(monkeypatch):
    def stop(loop):
        if len(loop.history) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoints, "TRAINING_PER_WRITING", 0)
    risk, options = Dual(), {"epochs": 6, "l2": 0}
    with pytest.raises(KeyboardInterrupt):
        train(rows(), risk, out="run", callbacks=[stop], **options)
    train(rows(), risk, out="run", resume=True, **options)
    expected = train(rows(), risk, **options).risk.threshold
    assert load_run("run", risk=Dual()).risk.threshold == expected != risk.threshold == 0


def test_no_state_of_a_risk_passes_between_runs_or_the_models_of_a_grid():
    registry.register("functionals", "warming_up", WarmingUp)
    options = {"torch_optimizer": "sgd", "schedule": "constant", "anneal": 0, "standardize": False}
    options |= {"batch_size": 60, "epochs": 10, "lr": 0.01, "l2": 0}
    data, risk = rows(), registry.get("warming_up")
    runs = [train(data, "warming_up", **options) for _ in range(2)]
    trials = [Trial(data, risk, "first_order", "linear", Settings(**options), ()) for _ in range(2)]
    runs += run_grid(trials).values()
    assert all(run.training["history"] == runs[0].training["history"] for run in runs)


def absolute(outputs, targets):
    """The squared error, under the name of another loss and with no declared degree."""
    return (outputs.flatten() - targets) ** 2


def test_a_function_as_loss_trains_in_any_units_and_its_run_opens():
    data = rows(unit=1e4)
    run, exact = train(data, loss=absolute, out="run", l2=0, epochs=300), train(data, l2=0)
    expected = exact.outcomes["train"].predictions
    assert run.outcomes["train"].predictions == pytest.approx(expected, rel=1e-3)
    opened, split = load_run("run"), data.splits["train"]
    assert opened.predictor.outputs(split.inputs)[:, 0] == pytest.approx(expected, rel=1e-3)
    with pytest.raises(RiskzooError, match="pass it to load_run"):
        opened.predictor.outcomes(split)
    losses = load_run("run", loss=absolute).predictor.outcomes(split).losses
    assert np.array_equal(losses, run.outcomes["train"].losses)


def test_a_loss_of_a_log_rate_gets_the_counts_as_they_are():
    class Poisson:
        def __call__(self, outputs, targets):
            return outputs.flatten().exp() - targets * outputs.flatten()

    registry.register("losses", "log_rate", Poisson)
    split = Split(torch.tensor([[0.0], [0.0], [1.0], [1.0]]), torch.tensor([0.0, 4, 5, 7]))
    run = train(Data({"train": split}), loss="log_rate", out="run", epochs=400)
    assert not run.notes
    rates = np.exp(load_run("run").predictor.outcomes(split).predictions)
    assert rates == pytest.approx([2, 2, 6, 6], rel=0.01)


def test_a_loss_that_broadcasts_is_refused():
    with pytest.raises(RiskzooError, match="one value for each"):
        train(rows(), loss=lambda outputs, targets: (outputs - targets) ** 2)


def test_the_defaults_survive_second_providers():
    registry.register("models", "linear", nn.Identity)
    registry.register("functionals", "mean", WarmingUp)
    registry.register("losses", "squared", WarmingUp)
    registry.register("optimizers", "auto", Stepping)
    assert train(rows(unit=1), l2=0).outcomes["train"].losses.mean() < 1.5
    assert len(train(rows(), "cvar", l2=0).records) == 2


def test_an_installed_callback_sees_no_trial_of_a_penalty():
    epochs = []

    @hookimpl
    def riskzoo_callbacks():
        return [lambda loop: epochs.append(len(loop.history))]

    registry.catalog().plugins.register(SimpleNamespace(riskzoo_callbacks=riskzoo_callbacks))
    train(rows(), "mean", "first_order", epochs=3)
    assert epochs == [1, 2, 3]
