"""The exact gradient of a risk, on any device and over several processes."""

from typing import TYPE_CHECKING

from riskzoo_core import lazy_names

if TYPE_CHECKING:
    from riskzoo_gradients import launch
    from riskzoo_gradients.backward_pass import backward
    from riskzoo_gradients.batch import Batch, agree, require_examples, take_rows
    from riskzoo_gradients.devices import choose_device, fetch, home, keep_on, send
    from riskzoo_gradients.distributed import across_ranks, gather_columns
    from riskzoo_gradients.flat import flat_columns, flat_risk
    from riskzoo_gradients.planner import planner_of
    from riskzoo_gradients.replicas import begin_step, replicas_of
    from riskzoo_gradients.snapshot import Snapshot
else:
    __getattr__, __dir__ = lazy_names(globals())

__all__ = [
    "Batch",
    "Snapshot",
    "across_ranks",
    "agree",
    "backward",
    "begin_step",
    "choose_device",
    "fetch",
    "flat_columns",
    "flat_risk",
    "gather_columns",
    "home",
    "keep_on",
    "launch",
    "planner_of",
    "replicas_of",
    "require_examples",
    "send",
    "take_rows",
]
