"""The built-in optimizers and solvers of riskzoo."""

from typing import TYPE_CHECKING

from riskzoo_core import lazy_names

if TYPE_CHECKING:
    from riskzoo_optimizers.convex.threads import one_torch_thread
    from riskzoo_optimizers.requirements import deciding_share
    from riskzoo_optimizers.rolling import among_recent, window_for
else:
    __getattr__, __dir__ = lazy_names(globals())

__all__ = ["among_recent", "deciding_share", "one_torch_thread", "window_for"]
