"""The exact gradient of a risk, on any device and over several processes."""

from typing import TYPE_CHECKING

from riskzoo_core import lazy_names

if TYPE_CHECKING:
    from riskzoo_gradients import launch
    from riskzoo_gradients.backward_pass import accumulate, accumulate_rows, backward, score
    from riskzoo_gradients.batch import Shared
    from riskzoo_gradients.devices import choose_device, fetch, home, keep_on, send
    from riskzoo_gradients.distributed import across_ranks, drop_repeats, gather_columns
    from riskzoo_gradients.flat import flat_columns, flat_risk, join_columns
    from riskzoo_gradients.planner import planner_of
    from riskzoo_gradients.policy_gradient import advantages
    from riskzoo_gradients.progress import progress_bar
else:
    __getattr__, __dir__ = lazy_names(globals())

__all__ = [
    "Shared",
    "accumulate",
    "accumulate_rows",
    "across_ranks",
    "advantages",
    "backward",
    "choose_device",
    "drop_repeats",
    "fetch",
    "flat_columns",
    "flat_risk",
    "gather_columns",
    "home",
    "join_columns",
    "keep_on",
    "launch",
    "planner_of",
    "progress_bar",
    "score",
    "send",
]
