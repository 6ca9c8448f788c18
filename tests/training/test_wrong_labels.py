import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax

from riskzoo_core import Data, RiskzooError, Split, find_wrong_labels
from riskzoo_training import Settings, held_out_outputs
from riskzoo_training.wrong_labels.noise import fit_noise

EVEN = 0.7 * np.eye(3) + 0.1
ONE_WAY = np.array([[0.7, 0.3, 0], [0, 1, 0], [0, 0, 1]])


def draw(rng, shares):
    return (shares.cumsum(1) < rng.random((len(shares), 1))).sum(1)


@pytest.mark.parametrize("flips", [np.eye(3), EVEN, ONE_WAY], ids=["none", "even", "one way"])
def test_flips_are_told_from_the_overlap_of_classes(flips):
    rng = np.random.default_rng(0)
    logits = 4 * rng.normal(size=(2000, 3))
    truth = draw(rng, softmax(logits, axis=1))
    labels = draw(rng, flips[truth])
    # A model that was trained on wrong labels is too unsure.
    noise = fit_noise(logits / 2, labels)
    np.testing.assert_allclose(noise.flips, flips, atol=0.04)
    assert noise.is_clear == (labels != truth).any()
    assert noise.scale == pytest.approx(2, rel=0.15)
    right = noise.true_classes(logits / 2, labels)[np.arange(2000), labels]
    assert 1 - right.mean() == pytest.approx((labels != truth).mean(), abs=0.015)


def test_logits_that_know_nothing_show_nothing_clearly():
    rng = np.random.default_rng(0)
    logits, labels = 0.01 * rng.normal(size=(500, 2)), rng.integers(2, size=500)
    assert not fit_noise(logits, labels).is_clear


@pytest.mark.parametrize("named", [True, False])
def test_no_row_is_predicted_from_its_cluster_or_its_copy(named):
    """The rows come in equal pairs, with enough features to memorise their targets."""
    pairs, generator = np.arange(40) // 2, torch.Generator().manual_seed(0)
    targets = torch.randn(20, generator=generator)[pairs]
    inputs = torch.randn(20, 30, generator=generator)[pairs]
    rows = Split(inputs, targets, clusters=pairs if named else None)
    first = held_out_outputs(Data({"train": rows}), "linear", Settings(l2=1e-3))
    targets[:2] += 100
    second = held_out_outputs(Data({"train": rows}), "linear", Settings(l2=1e-3))
    assert second[:2].equal(first[:2])
    assert not second.equal(first)


def test_the_command_lists_every_row_of_a_table(cli, tmp_path):
    rng = np.random.default_rng(0)
    truth, names = np.arange(150) % 3, np.array(["ash", "birch", "=cedar"])
    table = pd.DataFrame(8 * np.eye(3)[truth] + rng.normal(size=(150, 3)), columns=list("xyz"))
    table["id"], table["tree"] = [f"t{k}" for k in range(150)], names[truth]
    table.loc[:11, "tree"] = names[(truth[:12] + 1) % 3]
    table.to_csv(file := tmp_path / "trees.csv", index=False)
    result = cli("wrong-labels", file, "--target", "tree", "--model", "linear", "--json")
    rows = pd.DataFrame(json.loads(result.stdout))
    first = rows[:12].sort_values("row")
    assert len(rows) == 150
    assert first["line"].tolist() == list(range(2, 14))
    assert first["id"].tolist() == table["id"][:12].tolist()
    assert first["suggested"].tolist() == names[truth[:12]].tolist()
    assert "About 12 of 150 labels (8.0%) are wrong." in result.stderr
    refused = cli("wrong-labels", file, "--target", "tree", "--out", file, "--overwrite")
    assert "would change" in refused.stderr


def test_numbers_are_refused():
    with pytest.raises(RiskzooError, match="needs training rows with classes"):
        find_wrong_labels("minority_group")
