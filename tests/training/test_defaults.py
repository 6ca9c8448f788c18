"""What training does unasked, and that it does not ignore what it is asked."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from riskzoo_core import Data, RiskzooError, Split, train


def classified(inputs, targets, count):
    rows = Split(inputs.float(), targets.long())
    parts = {"train": np.arange(count), "test": np.arange(count, len(rows))}
    return Data({name: rows.take(part) for name, part in parts.items()}, ("no", "yes"))


def noisy_labels():
    """The sign of one feature of 30 is the class, and 30% of the training labels are wrong."""
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(1600, 30, generator=generator)
    flipped = (torch.rand(1600, generator=generator) < 0.3) & (torch.arange(1600) < 600)
    return classified(inputs, (inputs[:, 0] > 0) ^ flipped, 600)


def test_a_network_stops_on_held_out_rows():
    stopped, last = (
        train(noisy_labels(), model="mlp", epochs=60, validation=share) for share in (None, 0)
    )
    assert stopped.outcomes["test"].losses.mean() < np.log(2) < last.outcomes["test"].losses.mean()
    assert last.outcomes["train"].correct.mean() > 0.95


@pytest.mark.parametrize("anneal", [None, 0.6, 1])
def test_a_model_named_after_a_risk_was_trained_on_it(anneal):
    shares = []
    record = [lambda loop: shares.append(loop.step.share_of_mean)]
    options = {"model": "mlp", "epochs": 60, "validation": 0.2, "select": "accuracy"}
    run = train(noisy_labels(), "entropic:t=-1", anneal=anneal, callbacks=record, **options)
    assert shares[0] == 1
    assert shares[run.training["best_epoch"] - 1] < (0.02 if anneal == 1 else 1e-9)
    if anneal is None:
        assert run.outcomes["test"].correct.mean() > 0.7


def rare_levels():
    random = np.random.default_rng(0)
    signal = random.normal(size=1240)
    levels = [np.eye(60)[random.integers(60, size=1240)] for _ in range(3)]
    inputs = torch.tensor(np.column_stack([signal, *levels]))
    return classified(inputs, torch.tensor(random.logistic(size=1240) < 2 * signal), 240)


def test_the_default_penalty_generalises_on_a_small_table():
    default, plain = train(rare_levels()), train(rare_levels(), l2=0)
    # The true model has a loss of 0.46, and even odds have 0.69.
    assert default.outcomes["test"].losses.mean() < 0.55
    assert plain.outcomes["train"].losses.mean() < 0.1
    assert plain.outcomes["test"].losses.mean() > 1


def test_test_rows_do_not_inform_the_default_penalty():
    data = rare_levels()
    other = Data({**data.splits, "test": data.splits["train"]}, data.classes)
    assert train(data).training["l2"] == train(other).training["l2"] > 0


def test_a_small_table_that_needs_no_penalty_gets_none():
    inputs = torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
    assert train(Data({"train": Split(inputs, inputs.sum(1))})).training["l2"] == 0


@pytest.mark.parametrize("option", [{"lr": 0.1}, {"clip": 1.0}, {"callbacks": [lambda loop: None]}])
def test_an_option_of_steps_is_honoured_or_refused(option):
    assert train("minority_group", epochs=2, **option).training["epochs"] == 2
    with pytest.raises(RiskzooError, match=f"no use for {next(iter(option))}"):
        train("minority_group", optimizer="newton", **option)


@pytest.mark.parametrize("whole_model_in_eval", [False, True])
def test_a_frozen_backbone_stays_as_it_is(whole_model_in_eval):
    backbone = nn.Sequential(nn.Linear(30, 8), nn.BatchNorm1d(8)).requires_grad_(False).eval()
    model = nn.Sequential(backbone, nn.BatchNorm1d(8), nn.Linear(8, 2))
    before = deepcopy(backbone.state_dict())
    model = model.eval() if whole_model_in_eval else model
    train(noisy_labels(), model=model, epochs=2, device="cpu")
    torch.testing.assert_close(backbone.state_dict(), before, rtol=0, atol=0)
    assert model[1].num_batches_tracked > 0
