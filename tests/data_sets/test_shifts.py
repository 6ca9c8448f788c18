import pickle

import numpy as np
import pytest
import torch

from riskzoo_core import Data, RiskzooError, Split, registry

SHIFTS = ["label_noise", "class_imbalance", "outliers"]


def make(classes=("a", "b", "c", "d"), count=4000):
    inputs = torch.randn(count, 3, generator=torch.Generator().manual_seed(0))
    inputs[:, 1], inputs[:, 2] = 100 * inputs[:, 1], (inputs[:, 2] > 0).float()
    targets = torch.arange(count) % 4 if classes else 3 * inputs[:, 0]
    split = Split(inputs, targets, {"label": np.array(list("abcd") * (count // 4))})
    return Data({"train": split, "test": split}, classes)


def shifted(spec, data):
    return registry.get(spec, dataset=data).load(0).splits["train"]


@pytest.mark.parametrize("name", SHIFTS)
def test_a_shift_leaves_its_source_and_the_test_rows_alone(name):
    data, untouched = make(), make().splits["test"]
    test = registry.get(name, dataset=data).load(0).splits["test"]
    for split in (test, data.splits["train"]):
        assert torch.equal(split.inputs, untouched.inputs)
        assert torch.equal(split.targets, untouched.targets)


@pytest.mark.parametrize("name", SHIFTS)
def test_a_shift_rebuilds_from_its_spec_and_pickles(name):
    shift = registry.get(
        name, dataset="label_noise:dataset=(noisy_labels_shift:noise=0.4),rate=0.1"
    )
    expected = shift.load(1).splits["train"]
    for copy in (registry.get(registry.spec_of(shift)), pickle.loads(pickle.dumps(shift))):
        assert torch.equal(copy.load(1).splits["train"].inputs, expected.inputs)
        assert torch.equal(copy.load(1).splits["train"].targets, expected.targets)


def test_label_noise_redraws_uniformly():
    train = shifted("label_noise:rate=0.8", make())
    steps = (train.targets - torch.arange(4000)) % 4
    assert (steps.bincount() / 4000).tolist() == pytest.approx([0.4, 0.2, 0.2, 0.2], abs=0.02)
    assert train.groups["label"].tolist() == ["abcd"[k] for k in train.targets]


def test_class_sizes_fall_geometrically():
    train = shifted("class_imbalance:ratio=8", make())
    assert train.targets.bincount().tolist() == [1000, 500, 250, 125]
    assert train.targets.tolist() == (train.ids % 4).tolist()
    assert shifted("class_imbalance:ratio=1e9", make()).targets.bincount().min() == 1


def test_outliers_follow_the_units_of_what_they_change():
    data = make()
    moves = shifted("outliers:rate=0.25,scale=5", data).inputs - data.splits["train"].inputs
    moves = moves[moves.any(1)]
    assert len(moves) == 1000
    assert moves.std(0).tolist() == pytest.approx([5, 500, 0], rel=0.1)
    data = make(classes=None)
    moves = shifted("outliers:rate=0.25,scale=5", data).targets - data.splits["train"].targets
    assert moves[moves != 0].std() == pytest.approx(15, rel=0.1)


def test_outlying_images_stay_bytes():
    images = torch.arange(100, 140, dtype=torch.uint8).reshape(10, 1, 2, 2)
    data = Data({"train": Split(images, torch.arange(10) % 2)}, ("a", "b"))
    changed = shifted("outliers:rate=0.2,scale=1e6", data).inputs
    assert changed.dtype == torch.uint8
    assert sorted(set(changed[changed != images].tolist())) == [0, 255]


@pytest.mark.parametrize(
    ("spec", "classes", "message"),
    [
        ("label_noise", None, "needs classes"),
        ("class_imbalance", None, "needs classes"),
        ("outliers:to=targets", tuple("abcd"), "Use label_noise"),
        ("label_noise:rate=80", None, r"\[0, 1\]"),
        ("class_imbalance:ratio=0.1", None, "at least 1"),
        ("outliers:scale=nan", None, "positive"),
    ],
)
def test_a_shift_that_makes_no_sense_is_refused(spec, classes, message):
    with pytest.raises(RiskzooError, match=message):
        shifted(spec, make(classes))
