"""Dividing trials into tasks, and training a task so that a failure stays with its trial."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from threading import Lock

from riskzoo_core import RiskzooError, cause
from riskzoo_experiments.engine.stack import can_stack, train_stack
from riskzoo_experiments.engine.trial import Failure, Trial
from riskzoo_training import Run

# A stack is fastest while it fits in the cache.
_ROWS_A_STACK = 200_000
# The threads of a Dask worker share torch's random generator, on which a seed's result rests.
_ONE_AT_A_TIME = Lock()


def plan_tasks(trials: Sequence[Trial]) -> Iterator[list[Trial]]:
    """Put trials that can be trained as one stack together, and each other trial by itself."""
    alike: dict[Hashable, dict[int, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        if trial.rows is not None or not can_stack(trial):
            yield [trial]
            continue
        rows = trial.data.splits["train"]
        shape = len(rows).bit_length(), rows.inputs.shape[1:], trial.data.classes  # type: ignore[attr-defined]
        alike[shape, replace(trial.settings, seed=0)][id(trial.risk)].append(trial)
    for by_risk in alike.values():
        stack: list[Trial] = []
        for equal in by_risk.values():
            if stack and len(stack + equal) * len(equal[0].data.splits["train"]) > _ROWS_A_STACK:
                yield stack
                stack = []
            stack += equal
        yield stack


def train_task(trials: Sequence[Trial]) -> list[Run | Failure]:
    """Return a run or a failure for each trial of a task."""
    try:
        with _ONE_AT_A_TIME:
            runs = train_stack(trials) if len(trials) > 1 else [trials[0].fit()]
            return list(map(Trial.finish, trials, runs))
    # Risks and models may be anyone's code, and one trial must not cost the rest of the grid.
    except Exception as error:
        if len(trials) == 1:
            return [Failure(str(error) if isinstance(error, RiskzooError) else cause(error))]
    half = len(trials) // 2
    return train_task(trials[:half]) + train_task(trials[half:])
