import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from riskzoo_core import RiskzooError, registry

SHAPES = {
    "noisy_labels_shift": (1200, 2),
    "noisy_labels_no_shift": (1200, 2),
    "covariate_shift": (720, 3),
    "minority_group": (20_000, 5),
    "label_shift_regression": (20_000, 5),
}


def splits(spec, seed=0):
    return registry.get(spec).load(seed).splits.values()


@pytest.mark.parametrize("name", SHAPES)
def test_the_encoder_reads_a_table_of_the_same_rows(name):
    data = registry.get(name).load(0)
    test = data.splits["test"]
    assert (test.inputs.shape, test.inputs.dtype) == (SHAPES[name], torch.float32)
    frame = pd.DataFrame(test.inputs.numpy()).rename(columns=lambda k: f"x{k + 1}")
    assert torch.equal(data.encoder.inputs(frame), test.inputs)
    assert torch.equal(data.encoder.targets(frame.assign(y=test.targets.numpy())), test.targets)


def test_the_classes_are_gaussians_of_equal_size():
    train, test = splits("noisy_labels_shift:noise=0")
    x, y = torch.cat([train.inputs, test.inputs]), torch.cat([train.targets, test.targets])
    assert (len(train), y.sum()) == (2800, 2000)
    assert (x - y[:, None]).mean(0).tolist() == pytest.approx([0, 0], abs=0.02)
    assert (x - y[:, None]).std(0).tolist() == pytest.approx([0.4, 0.4], abs=0.015)


@pytest.mark.parametrize("noise", [0.2, 0.8])
def test_labels_are_corrupted_in_two_passes(noise):
    clean, noisy = (
        torch.cat(
            [next(iter(splits(f"noisy_labels_shift:noise={k}", s))).targets for s in range(20)]
        )
        for k in (0, noise)
    )
    wrong = (clean != noisy).double()
    assert wrong[clean == 0].mean() == pytest.approx(0.3 * noise, abs=0.01)
    assert wrong[clean == 1].mean() == pytest.approx(0.7 * noise * (1 - 0.3 * noise), abs=0.01)


def test_only_the_dataset_without_shift_corrupts_its_test_labels():
    specs = ["noisy_labels_shift:noise=0", "noisy_labels_shift", "noisy_labels_no_shift"]
    clean, shifted, unshifted = (list(splits(spec))[1].targets for spec in specs)
    assert torch.equal(shifted, clean)
    assert (unshifted != clean).double().mean() == pytest.approx(0.096, abs=0.025)
    with pytest.raises(RiskzooError, match=r"\[0, 1\]"):
        registry.get("noisy_labels_shift:noise=2")


def test_covariate_shift_makes_the_rare_class_common():
    train, test = splits("covariate_shift")
    common, rare = train.targets.bincount().tolist()
    assert (common, rare) == (rare // 9, 400 - test.targets.sum())
    torch.testing.assert_close(test.inputs[:, 2], test.inputs[:, 0] * test.inputs[:, 1])


@pytest.mark.parametrize(
    ("name", "offset"), [("minority_group", 0), ("label_shift_regression", 0.5)]
)
def test_regression_targets_follow_their_rule(name, offset):
    for split, shift in zip(splits(name), [offset, 0], strict=True):
        minority = split.inputs[:, 0] > 1.645
        residual = split.targets - split.inputs.sum(1) - minority * split.inputs[:, 0]
        assert residual.mean() == pytest.approx(shift, abs=1e-3)
        assert residual.std() == pytest.approx(0.01, rel=0.05)
        assert np.array_equal(split.groups["group"] == "minority", minority)


def test_loading_imports_no_pandas():
    code = (
        "import sys; from riskzoo_core import registry; registry.get('minority_group').load(0); "
        "sys.exit('pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
