import numpy as np
import pytest
import torch

from riskzoo_core import Data, RiskzooError, Split
from riskzoo_training import best_constant, make_folds, with_validation


@pytest.mark.parametrize("seed", range(20))
def test_clusters_stay_whole_and_time_runs_forward(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(30, 300))
    clusters = rng.integers(0, count // 3, count) if seed % 2 else None
    times = rng.integers(0, rng.choice([2, 4, 1000]), count) if seed % 4 > 1 else None
    folds = make_folds(count, seed, clusters=clusters, times=times)
    held = np.concatenate([fold.held for fold in folds])
    assert len(held) == len(set(held))
    assert times is not None or len(held) == count
    for fold in folds:
        units = np.arange(count) if clusters is None else clusters
        assert not set(units[fold.train]) & set(units[fold.held])
        assert times is None or times[fold.train].max() < times[fold.held].min()


@pytest.mark.parametrize("clusters", [None, np.arange(1000) % 100])
def test_a_rare_class_reaches_every_fold(clusters):
    classes = (np.arange(1000) < 5).astype(int)
    for seed in range(5):
        folds = make_folds(1000, seed, classes=classes, clusters=clusters)
        assert [classes[fold.held].sum() for fold in folds] == [1] * 5


def test_few_rows_give_few_folds_and_one_is_refused():
    assert len(make_folds(3)) == 3
    assert len(make_folds(10, times=np.zeros(10))) == 5
    with pytest.raises(RiskzooError, match="at least 2 independent rows"):
        make_folds(4, clusters=np.zeros(4))


def test_validation_rows_are_the_latest():
    rows = Split(torch.zeros(10, 1), torch.zeros(10), times=np.arange(10.0)[::-1])
    splits = with_validation(Data({"train": rows}), 0.3, 0).splits
    assert splits["validation"].times.tolist() == [9, 8, 7]


def test_the_best_constant_for_the_worst_row_is_the_midrange_or_even_odds():
    numbers, classes = torch.tensor([1.0, 2.0, 9.0]), torch.tensor([0, 0, 0, 1])
    worst = best_constant(lambda x: (x[:, 0] - numbers).square().max(), numbers, 1)
    assert worst.item() == pytest.approx(5, abs=1e-4)

    def losses(outputs):
        return torch.nn.functional.cross_entropy(outputs, classes, reduction="none")

    for reduce, chance in [(torch.mean, 0.25), (torch.max, 0.5)]:
        found = best_constant(lambda x, reduce=reduce: reduce(losses(x)), classes, 2)
        assert found.softmax(0)[1].item() == pytest.approx(chance, abs=1e-4)


@pytest.mark.parametrize("columns", [3, 100])
def test_the_copies_of_a_row_stay_on_one_side_of_a_validation_split(columns):
    inputs = torch.randn(200, columns, generator=torch.Generator().manual_seed(0)).repeat(2, 1)
    splits = with_validation(Data({"train": Split(inputs, inputs[:, 0])}), 0.3, 0).splits
    assert len(splits["validation"]) == 120
    assert not set(splits["train"].ids % 200) & set(splits["validation"].ids % 200)
