"""The methods that pick their own batches, and the graph of marginal_dro."""

import subprocess
import sys
from functools import partial

import pytest
import torch
from optimizers.methods import GROUPS, ROWS, X, Y, batches, build, weigh
from torch.utils.data import DataLoader, StackDataset, TensorDataset

from riskzoo_core import registry
from riskzoo_optimizers.neighbours import neighbour_graph

LOSSES = Y.double().square()


def test_ada_cvar_moves_its_weight_onto_the_true_tail():
    _, method = build("ada_cvar")
    for rows in batches(method, range(50 * 8 + 5)):
        method.objective(LOSSES[rows], rows)
    assert method.row_weights()[LOSSES.topk(ROWS // 10).indices].sum() > 0.9
    # Rows that a batch holds twice are counted once in the running mass.
    torch.testing.assert_close(method.state["mass"], method.state["logits"].sigmoid().mean())
    for rows in batches(method, range(3)):
        method.objective(LOSSES[rows], rows)
    assert method.state["mass"] == pytest.approx(0.1, rel=1e-3)


@pytest.mark.parametrize("name", ["ada_cvar", "group_dro"])
def test_a_sampler_estimates_the_weighted_risk(name):
    # These weights favour the small losses, and so take the risk far from its plain value.
    weights, cvar = 1 / (1 + LOSSES), name == "ada_cvar"
    risk = registry.get("cvar") if cvar else partial(registry.get("worst_group"), groups=GROUPS)
    _, method = build(name, weights=weights)
    values = [method.objective(LOSSES[rows], rows) for rows in batches(method, range(400))]
    expected = risk(LOSSES, weights=weights).item()
    assert expected < 0.6 * risk(LOSSES)
    assert torch.stack(values[200:]).mean() == pytest.approx(expected, rel=0.05)


def test_rows_are_drawn_as_often_as_their_chances_say():
    _, method = build("ada_cvar")
    for rows in batches(method, range(40)):
        method.objective(LOSSES[rows], rows)
    counts = torch.stack([method.plan_epoch().bincount(minlength=ROWS) for _ in range(400)])
    assert (counts - method.chances()).abs().max() < 1
    assert (counts.double().mean(0) - method.chances()).abs().max() < 0.1
    torch.testing.assert_close(method.state["importance"], 1 / method.chances())


@pytest.mark.parametrize("name", ["ada_cvar", "group_dro"])
def test_workers_and_prefetching_change_nothing(name):
    def train(**options):
        w, method = build(name)
        rows = StackDataset(TensorDataset(X, Y), range(ROWS))
        loader = DataLoader(rows, batch_size=64, sampler=method.sampler(), **options)
        for _ in range(3):
            for (x, y), indices in loader:
                method.zero_grad()
                method.step((x @ w - y).square(), indices)
        return w

    assert train(num_workers=1, prefetch_factor=4, persistent_workers=True).equal(train())


def test_processes_share_out_one_epoch():
    shares = [list(build("group_dro")[1].sampler(rank, 3)) for rank in range(3)]
    whole = list(build("group_dro")[1].sampler())
    assert [row for rows in zip(*shares, strict=True) for row in rows] == whole[: ROWS // 3 * 3]


def test_a_group_that_most_batches_lack_keeps_its_due_weight():
    groups = torch.arange(ROWS) < 4
    losses = torch.where(groups, 2.0, 1.0)
    _, method = build("group_dro", groups=groups)
    totals, generator = torch.zeros(ROWS), torch.Generator().manual_seed(0)
    for _ in range(20):
        totals.zero_()
        for rows in torch.randperm(ROWS, generator=generator).split(10):
            value, weights = weigh(method, losses[rows], rows)
            assert value.isfinite()
            totals[rows] += weights / 40
    assert totals[groups].sum() == pytest.approx(1, abs=0.01)
    assert value == pytest.approx(2)


def test_group_dro_takes_labels_as_well_as_numbers():
    labels = ["tall" if group else "short" for group in GROUPS]
    named, numbered = (build("group_dro", groups=each)[1] for each in (labels, GROUPS * 7))
    rows = torch.arange(50)
    assert weigh(named, LOSSES[rows], rows)[1].equal(weigh(numbered, LOSSES[rows], rows)[1])


@pytest.mark.parametrize(("n", "recall"), [(500, 1), (5000, 0.95)])
def test_the_graph_holds_the_nearest_neighbours(n, recall):
    generator = torch.Generator().manual_seed(0)
    points = torch.randn(n, 5, generator=generator)
    edges = set(map(tuple, neighbour_graph(points, 10, generator).T.tolist()))
    nearest = torch.cdist(points[:200].double(), points.double()).topk(11, largest=False).indices
    wanted = [tuple(sorted((i, j))) for i, row in enumerate(nearest[:, 1:].tolist()) for j in row]
    assert sum(pair in edges for pair in wanted) >= recall * len(wanted)


@pytest.mark.parametrize("n", [1, 2, 5, 100])
def test_few_or_equal_rows_still_make_one_graph(n):
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    _, method = build("marginal_dro", features=(torch.arange(n) % 2)[:, None])
    graph = coo_array(([1] * method.edges.shape[1], tuple(method.edges.numpy())), (n, n))
    assert connected_components(graph, directed=False)[0] == 1
    assert weigh(method, LOSSES[:n], torch.arange(n))[1].sum() == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in kilobytes")
def test_marginal_dro_trains_on_100_000_rows_in_under_2_gb():
    script = """
import torch
from riskzoo_core import Data, Split, train
x = torch.randn(100_000, 20, generator=torch.Generator().manual_seed(0))
data = Data({"train": Split(x, x.sum(1) + x[:, 0].relu())})
run = train(data, "cvar", "marginal_dro", epochs=2, confidence=None, device="cpu")
# getrusage would count the peak of the process that started this one.
peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
print(run.outcomes["train"].losses.mean(), peak)
"""
    loss, kilobytes = subprocess.check_output([sys.executable, "-c", script]).split()
    assert float(loss) < 0.2
    assert int(kilobytes) < 2e6
