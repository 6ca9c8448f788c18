"""Annealing from the mean, and telling the user of a model that is of no use."""

import numpy as np
import pytest
import torch

from riskzoo_core import Data, Split, registry, train

slow = pytest.mark.slow


def clusters(classes=10, rows=1000, spread=1.0, noise=0.0, shares=None):
    rng = np.random.default_rng(0)
    y = rng.choice(classes, rows, p=shares)
    x = rng.standard_normal((classes, 8))[y] + spread * rng.standard_normal((rows, 8))
    y = np.where(rng.random(rows) < noise, (y + rng.integers(1, classes, rows)) % classes, y)
    split = Split(torch.tensor(x).float(), torch.tensor(y))
    return Data({"train": split}, tuple(map(str, range(classes))))


def quick(data, *arguments, **options):
    return train(data, *arguments, confidence=None, **options)


def alarms(run):
    """A risk can bend the probabilities of a useful model too, so that note is no alarm."""
    return [note for note in run.notes if "bent the probabilities" not in note]


def accuracy(run):
    return run.outcomes["train"].correct.mean()


@pytest.mark.parametrize(
    ("optimizer", "model"),
    [
        ("auto", "linear"),
        ("lbfgs", "linear"),
        *(
            pytest.param(optimizer, model, marks=slow)
            for optimizer in ("first_order", "trunc_cvar", "soft_cvar", "ada_cvar")
            for model in ("linear", "mlp:hidden=[8]")
        ),
    ],
)
def test_cvar_on_noisy_labels_says_that_a_constant_is_best(optimizer, model):
    (note,) = alarms(quick(clusters(2, 2000, noise=0.2), "cvar:alpha=0.1", optimizer, model))
    assert "a constant is the best model" in note
    assert "Try a larger alpha" in note


@pytest.mark.parametrize("risk", ["entropic:t=-2", "inverted_cvar:alpha=0.3"])
@pytest.mark.parametrize("model", ["linear", pytest.param("mlp", marks=slow)])
def test_a_risk_seeking_objective_trains_from_a_random_start(risk, model):
    data, epochs = clusters(), 60 if model == "linear" else None
    run = quick(data, risk, model=model, epochs=epochs, l2=0 if model == "linear" else None)
    # A network leaves the mean sooner if that starts to overfit.
    assert 0 < run.training["anneal"] <= 0.3
    assert run.training["anneal"] == 0.3 or model == "mlp"
    assert not alarms(run)
    assert accuracy(run) > 0.85 * accuracy(quick(data, "mean", model=model, epochs=epochs))


def test_without_annealing_it_says_that_it_collapsed():
    run = quick(clusters(), "inverted_cvar:alpha=0.1", model="mlp", epochs=30, anneal=0)
    assert accuracy(run) < 0.5
    assert run.training["collapsed"]
    assert "hardly predicts" in run.notes[0]


@pytest.mark.parametrize(
    ("options", "risk"),
    [
        ({"classes": 2, "shares": [0.99, 0.01], "spread": 1.5}, "mean"),
        ({"classes": 2, "spread": 12}, "mean"),
        ({"classes": 2, "noise": 0.2}, "cvar:alpha=0.9"),
        ({"classes": 2, "noise": 0.2}, "entropic:t=0.5"),
        ({"noise": 0.4}, "trimmed:alpha=0.2"),
        ({"classes": 3, "shares": [0.6, 0.38, 0.02]}, "inverted_cvar:alpha=0.9"),
    ],
)
def test_a_useful_model_raises_no_alarm(options, risk):
    assert not alarms(quick(clusters(**options), risk, epochs=40))


@slow
def test_annealing_or_sampling_lets_a_network_reach_a_lower_risk():
    generator = torch.Generator().manual_seed(1)
    x = torch.randn(4000, 5, generator=generator)
    y = (2 * x[:, 0]).sin() + x[:, 1] * x[:, 2] + 2 * (x[:, 3] - 1.5).relu() * x[:, 4]
    data = Data({"train": Split(x, y + 0.1 * torch.randn(4000, generator=generator))})

    def reached(*arguments, **options):
        run = quick(data, *arguments, model="mlp", epochs=100, **options)
        return registry.get("cvar")(run.outcomes["train"].losses)

    assert reached("cvar") < 0.9 * reached("cvar", anneal=0)
    assert reached("cvar", "ada_cvar") < 0.9 * reached("mean")
