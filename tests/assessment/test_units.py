from dataclasses import replace

import numpy as np
import pytest
import torch

from riskzoo_assessment import About, Outcomes, as_measure
from riskzoo_assessment.display.units import Units, in_units, write_rounded
from riskzoo_core import assess
from riskzoo_functionals import loss_of_predictions

TARGETS = np.arange(1.0, 201.0) * 100
MISSES = np.tile([-30.0, 40.0], 100)


def scored(loss, unit="", targets=TARGETS, misses=MISSES):
    predictions = targets + misses
    losses = loss_of_predictions(loss, torch.tensor(predictions), torch.tensor(targets)).numpy()
    return Outcomes(losses, None, targets, predictions, about=About(unit=unit, loss=loss))


def sentence(rows, risk="mean"):
    measure = as_measure(risk)
    return "".join(in_units(measure, rows, measure.of(rows)))


@pytest.mark.parametrize(
    ("loss", "risk", "words"),
    [
        ("squared", "mean", "about $35.4 off."),  # the root of (900 + 1600) / 2
        ("squared", "cvar:alpha=0.1", "about $40.0 off."),
        ("absolute", "mean", "about $35.0 off."),
        ("pinball:q=0.5", "mean", "about $35.0 off."),  # half the absolute error, doubled again
        ("pinball:q=0.9", "mean", "about $15.5 off (weighted)."),  # (0.9 * 30 + 0.1 * 40) / 2
    ],
)
def test_a_loss_with_a_degree_is_turned_back_into_an_error(loss, risk, words):
    assert sentence(scored(loss, "$"), risk).endswith(words)


@pytest.mark.parametrize(
    ("loss", "risk"),
    [("poisson", "mean"), ("huber", "mean"), ("squared", "mean_variance"), ("squared", "bias")],
)
def test_other_losses_and_measures_get_no_units(loss, risk):
    assert sentence(scored(loss, "$"), risk) == ""


def test_losses_that_were_replaced_get_no_units():
    assert Units.of(replace(scored("squared"), losses=np.abs(MISSES))) is None


def test_the_error_of_a_percentage_is_in_points():
    rows = scored("absolute", "%", TARGETS / 1e5, MISSES / 1e3)
    assert sentence(rows).endswith("about 3.50 percentage points off.")


def test_conclusions_give_both_models_in_the_targets_units():
    predictions = {"old": TARGETS + 2000.5, "new": TARGETS - 1500.5}
    first = assess(targets=TARGETS, predictions=predictions).conclusions()[0]
    assert first.endswith("that is about 1,500 off, against 2,000.")


def test_rounding_keeps_different_values_apart_and_in_order():
    rng = np.random.default_rng(0)
    for _ in range(200):
        low = 10 ** rng.uniform(-6, 12)
        texts = write_rounded([low, low * (1 + 10 ** rng.uniform(-5, 0))])
        first, second = (float(text.replace(",", "")) for text in texts)
        assert first < second
        assert first == pytest.approx(low, rel=5e-3)
