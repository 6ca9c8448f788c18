"""JTT, AFR and pooled validation rows, on features of which one is a shortcut."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from riskzoo_core import Data, Split, UnsuitableError, train
from riskzoo_experiments import compare
from riskzoo_tables import TableEncoder
from riskzoo_training import BackboneEncoder, make_folds

CLASSES = ("a", "b")


def shortcut_rows(count, share, seed, labelled=True):
    """The first feature has the class at 1.5 deviations, and the second a color at 5."""
    rng = np.random.default_rng(seed)
    targets = rng.integers(2, size=count)
    colors = np.where(rng.random(count) < share, targets, 1 - targets)
    inputs = rng.normal(size=(count, 2)) + (2 * np.column_stack([targets, colors]) - 1) * [1.5, 5]
    groups = {"class": targets.astype(str), "color": colors.astype(str)}
    groups |= {} if labelled else {"color": np.full(count, "(missing)")}
    return Split(torch.tensor(inputs), torch.tensor(targets), groups)


@pytest.fixture
def data():
    splits = {"train": shortcut_rows(1000, 0.95, 0, False), "test": shortcut_rows(2000, 0.5, 1)}
    return Data(splits, CLASSES)


def worst_group(run):
    rows = run.outcomes["test"]
    codes = np.char.add(rows.groups["class"], rows.groups["color"])
    return min(rows.correct[codes == code].mean() for code in np.unique(codes))


def logistic(inputs, targets, weights, l2):
    """Two logits share the penalty, which halves it on their difference."""
    return LogisticRegression(C=2 / l2, tol=1e-10).fit(inputs, targets, weights / weights.sum())


@pytest.mark.parametrize("spec", ["jtt:upweight=6", "afr:gamma=3"])
def test_the_second_fit_has_the_papers_weights(data, spec):
    rows = data.splits["train"]
    x, y = rows.inputs.numpy(), rows.targets.numpy()
    even, right = 1 / np.bincount(y)[y], np.zeros(len(y))
    for kept, held in make_folds(len(y), classes=y):
        scaled = (x - x[kept].mean(0)) / x[kept].std(0)
        shares = logistic(scaled[kept], y[kept], even[kept], 1).predict_proba(scaled[held])
        right[held] = shares[np.arange(len(held)), y[held]]
    weights = np.where(right < 0.5, 6.0, 1) if "jtt" in spec else np.exp(-3 * right)
    scaled = (x - x.mean(0)) / x.std(0)
    wanted = logistic(scaled, y, weights / np.bincount(y, weights)[y], 0.1).predict_proba(scaled)
    run = train(data, None, spec, l2=0.1, confidence=None)
    np.testing.assert_allclose(run.predictor.outputs(rows.inputs).softmax(1), wanted, atol=0.02)


@pytest.mark.parametrize("method", ["jtt", "afr"])
def test_by_default_they_help_a_group_without_labels(data, method):
    plain, helped = (train(data, None, each, confidence=None) for each in (None, method))
    assert worst_group(helped) > worst_group(plain) + 0.05


def test_they_refuse_numbers_and_networks(data):
    for arguments in [("minority_group", None, "jtt"), (data, None, "afr", "mlp")]:
        with pytest.raises(UnsuitableError, match="It needs classes, and a linear model"):
            train(*arguments)


def test_without_any_groups_the_worst_class_chooses(data):
    bare = replace(data, splits={n: replace(r, groups={}) for n, r in data.splits.items()})
    found = compare(bare, risks="mean", optimizers=["jtt"], l2=1)
    assert (found.goal.given, found.goal.by_class) == ("worst_group_accuracy", True)


@pytest.mark.slow
def test_a_last_layer_learns_from_validation_rows_but_is_not_judged_on_them(data):
    encoder = BackboneEncoder(**vars(TableEncoder("class", CLASSES, ())))
    splits = {**data.splits, "validation": shortcut_rows(300, 0.5, 2)}
    found = compare(Data(splits, CLASSES, encoder), l2=0.01)
    named = {each.label.partition(" with a")[0]: each for each in found.models}
    assert {"mean by jtt", "mean by afr"} <= named.keys()
    pooled = named["group_balanced with validation rows"]
    assert found.on_test(pooled.name, "worst_group_accuracy")["value"] > 0.85
    # Changing one validation row's label must leave the output that judges it as it was.
    rows = splits["validation"]
    flipped = replace(rows, targets=torch.cat([1 - rows.targets[:1], rows.targets[1:]]))
    again = compare(Data(splits | {"validation": flipped}, CLASSES, encoder), l2=0.01)
    other = next(each for each in again.models if each.candidate.trains_on_validation)
    same = (other.held_outputs - pooled.held_outputs).abs().amax(1) < 1e-9
    assert same[0]
    assert not same.all()
