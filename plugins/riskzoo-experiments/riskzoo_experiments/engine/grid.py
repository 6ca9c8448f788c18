"""Running trials, here or through joblib."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager

import joblib
from joblib.parallel import get_active_backend

from riskzoo_core import RiskzooError, registry
from riskzoo_experiments.engine.store import Store
from riskzoo_experiments.engine.tasks import plan_tasks, train_task
from riskzoo_experiments.engine.trial import Failure, Trial
from riskzoo_gradients import choose_device
from riskzoo_training import Run

Progress = Callable[[int, int], None]
_Finished = tuple[int, list[Run | Failure]]

# A worker takes seconds to import torch, and holds a copy of it and of the data.
_SECONDS_WORTH_WORKERS = 20
_SECONDS_TO_JUDGE = 4
_MOST_WORKERS = 8


def run_grid(
    trials: Sequence[Trial],
    store: Store | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> dict[Trial, Run | Failure]:
    """Train the trials that the store lacks, and store each as it finishes.

    Args:
        jobs: The number of processes. By default, a backend chosen with ``joblib.parallel_config``
            is used; without one, workers start only once the grid proves long enough to gain.
        progress: Receives the number of finished trials and the total.
    """
    if jobs is not None and jobs < 1 and jobs != -1:
        raise RiskzooError(f"jobs must be at least 1, or -1 for all cores, not {jobs}.")
    results: dict[Trial, Run | Failure] = {
        trial: kept for trial in trials if store and (kept := store.get(trial))
    }
    tasks = list(plan_tasks([trial for trial in trials if trial not in results]))
    try:
        for number, runs in _finished(tasks, jobs):
            for trial, run in zip(tasks[number], runs, strict=True):
                results[trial] = run
                if store and isinstance(run, Run):
                    store.put(trial, run)
            if progress:
                progress(len(results), len(trials))
    except BrokenExecutor as error:
        raise RiskzooError(
            "A worker process died, often for lack of memory. Try again with --jobs 1"
            + (" --resume." if store else ".")
        ) from error
    return {trial: results[trial] for trial in trials}


def _finished(tasks: Sequence[Sequence[Trial]], jobs: int | None) -> Iterator[_Finished]:
    backend, configured = get_active_backend()
    jobs = jobs or configured
    if type(backend).__name__ != "LokyBackend":
        jobs = jobs or -1
    elif all(task[0].shares_work for task in tasks):
        jobs = 1
    pending = list(enumerate(tasks))
    started = time.perf_counter()
    while pending and jobs in (None, 1):
        yield _train(*pending.pop(0))
        spent = time.perf_counter() - started
        left = spent / (len(tasks) - len(pending)) * len(pending)
        is_long = spent > _SECONDS_TO_JUDGE and left > _SECONDS_WORTH_WORKERS
        if jobs is None and is_long and _workers_can_help(tasks[0][0]):
            jobs = min(joblib.cpu_count(), len(pending), _MOST_WORKERS)
    if pending:
        parallel = joblib.Parallel(
            jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None
        )
        yield from parallel(joblib.delayed(_train)(*task) for task in pending)


def _train(number: int, task: Sequence[Trial]) -> _Finished:
    return number, train_task(task)


def _workers_can_help(trial: Trial) -> bool:
    """Workers would share one accelerator, and lack what was registered in this process alone."""
    registered_here = any(entry.distribution == "local" for entry in registry.entries())
    return choose_device(trial.settings.device).type == "cpu" and not registered_here


@contextmanager
def on_cluster(scheduler: str | None) -> Iterator[None]:
    """Send the grids run inside to the Dask scheduler at this address, if one is given."""
    if scheduler is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise RiskzooError("--scheduler needs Dask: pip install 'dask[distributed]'") from error
    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise RiskzooError(f"Cannot reach the Dask scheduler {scheduler}: {error}") from error
    with client, joblib.parallel_config(backend="dask"):
        yield
