from dataclasses import replace

import joblib
import numpy as np
import pytest
import torch

from riskzoo_core import Data, RiskzooError, Run, Split, registry
from riskzoo_experiments.engine import grid, tasks
from riskzoo_experiments.engine.grid import on_cluster, run_grid
from riskzoo_experiments.engine.store import Store
from riskzoo_experiments.engine.trial import Failure, Trial
from riskzoo_training.settings import Settings

PLAIN = {"torch_optimizer": "sgd", "schedule": "constant", "anneal": 0, "standardize": False}
FULL_BATCH = Settings(batch_size=10**6, epochs=12, lr=0.05, l2=0, device="cpu", **PLAIN)


def make_data(classes=0, rows=60, features=3, seed=0):
    rng = np.random.default_rng(seed)

    def split():
        x = rng.normal(size=(rows, features)) * rng.uniform(0.5, 1, features)
        y = rng.integers(classes, size=rows) if classes else 30 * x[:, 0] + rng.normal(0, 50, rows)
        groups = {"site": rng.choice(["a", "b", "c"], rows)}
        return Split(torch.tensor(x, dtype=torch.float32), torch.tensor(y), groups)

    labels = tuple(map(str, range(classes))) or None
    return Data({"train": split(), "test": split()}, labels)


def trial(data, risk="mean", tolerance=None, model="linear", **settings):
    settings = replace(FULL_BATCH, tolerance=tolerance, **settings)
    return Trial(data, registry.as_risk(risk), "first_order", model, settings)


def train_alone(each):
    return each.finish(each.fit())


def root_mean_square(losses):
    assert losses.ndim == 1
    return losses.square().mean().sqrt()


def broken(losses):
    raise ZeroDivisionError("no luck")


def assert_same(ours, theirs):
    assert ours.training["history"] == pytest.approx(theirs.training["history"], rel=2e-4)
    np.testing.assert_allclose(
        ours.outcomes["test"].losses, theirs.outcomes["test"].losses, rtol=2e-3, atol=1e-3
    )


@pytest.mark.parametrize(("classes", "loss"), [(0, None), (0, "absolute"), (2, None), (4, None)])
@pytest.mark.parametrize("shared", [True, False])
def test_a_stack_trains_what_the_autograd_loop_does(classes, loss, shared):
    first = make_data(classes)
    both = [first, first if shared else make_data(classes, rows=45, seed=1)]
    risks = ["cvar:alpha=0.25", "trimmed:alpha=0.1", "worst_group", root_mean_square]
    trials = [
        trial(data, risk, loss=loss, seed=seed) for risk in risks for seed, data in enumerate(both)
    ]
    assert max(map(len, tasks.plan_tasks(trials))) == 4
    for each, run in run_grid(trials).items():
        assert_same(run, train_alone(each))


def test_each_model_of_a_stack_stops_at_its_own_step():
    data = make_data()
    options = {"lr": 0.1, "epochs": 200}
    trials = [trial(data, r, 20.0, seed=s, **options) for r in ["mean", "cvar"] for s in (0, 1)]
    runs = run_grid(trials)
    steps = {run.training["steps"] for run in runs.values()}
    assert len(steps) > 1
    assert min(steps) < 200
    for each, run in runs.items():
        assert_same(run, train_alone(each))


def test_a_stack_leaves_the_callers_random_state():
    data, before = make_data(), torch.get_rng_state()
    run_grid([trial(data, "entropic:t=-1e-5", seed=seed) for seed in (0, 1)])
    assert torch.equal(before, torch.get_rng_state())


def test_failed_trials_leave_the_rest():
    data = make_data()
    options = {"torch_optimizer": "sgd", "epochs": 40}
    risks = ["mean", broken, "cvar:alpha=0.5", "mean_variance:c=1e9"]
    trials = [trial(data, risk, **options) for risk in risks] + [trial(data, broken, model="mlp")]
    good, bad, other, diverged, network = run_grid(trials).values()
    assert bad == network == Failure("ZeroDivisionError: no luck")
    assert "diverged" in diverged.reason
    assert_same(good, train_alone(trials[0]))
    assert_same(other, train_alone(trials[2]))


def test_a_stopped_grid_resumes(tmp_path, monkeypatch):
    def trials(data_seed=0):
        data = make_data(seed=data_seed)
        return [trial(data, model="mlp:hidden=4", epochs=2, seed=seed) for seed in range(3)]

    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    expected = list(run_grid(trials()).values())
    with pytest.raises(KeyboardInterrupt):
        run_grid(trials(), Store(tmp_path), progress=interrupt)
    trained = []
    monkeypatch.setattr(grid, "train_task", lambda t: trained.extend(t) or tasks.train_task(t))
    for ours, theirs in zip(run_grid(trials(), Store(tmp_path)).values(), expected, strict=True):
        np.testing.assert_array_equal(ours.outcomes["test"].losses, theirs.outcomes["test"].losses)
    assert [each.settings.seed for each in trained] == [2]

    next(tmp_path.glob("*/weights.safetensors")).write_bytes(b"cut short")
    run_grid(trials(), Store(tmp_path))
    assert len(trained) == 2
    run_grid(trials(data_seed=1), Store(tmp_path))
    assert len(trained) == 5


def test_jobs_must_be_a_count():
    with pytest.raises(RiskzooError, match="jobs must be at least 1"):
        run_grid([], jobs=0)


def mixed_grid():
    data = make_data()
    networks = [trial(data, model="mlp:hidden=4", epochs=3, seed=seed) for seed in range(3)]
    return [*networks, trial(data), trial(data, "cvar"), trial(data, "cvar", model="convnet")]


def assert_matches_serial(results):
    *runs, failure = results.values()
    assert "convnet needs images" in failure.reason
    for ours, theirs in zip(runs, list(run_grid(mixed_grid(), jobs=1).values())[:-1], strict=True):
        assert isinstance(ours, Run)
        assert_same(ours, theirs)


@pytest.mark.slow
def test_worker_processes_give_the_serial_results(tmp_path):
    assert_matches_serial(run_grid(mixed_grid(), Store(tmp_path), jobs=2))
    assert len(list(tmp_path.iterdir())) == 5


@pytest.mark.slow
def test_a_dask_cluster_gives_the_serial_results(monkeypatch):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 2}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        on_cluster(cluster.scheduler_address),
        monkeypatch.context() as patch,
    ):
        patch.setattr(tasks, "_ONE_AT_A_TIME", None)  # Training in this process would now fail.
        results = run_grid(mixed_grid())
    assert_matches_serial(results)


def test_a_configured_backend_is_used(monkeypatch):
    import threading

    threads = set()

    def train_task(task):
        threads.add(threading.get_ident())
        return tasks.train_task(task)

    monkeypatch.setattr(grid, "train_task", train_task)
    with joblib.parallel_config("threading", n_jobs=2):
        results = run_grid(mixed_grid())
    assert threading.get_ident() not in threads
    assert_matches_serial(results)


@pytest.mark.gpu
def test_a_stack_on_a_gpu_matches_the_cpu(gpu):
    data = make_data(3)
    on_cpu, on_gpu = (trial(data, "worst_group", 1e-3, device=device) for device in ("cpu", gpu))
    assert_same(*run_grid([on_gpu, on_cpu]).values())
