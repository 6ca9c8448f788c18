"""Risk-sensitive learning in PyTorch.

Names load on first use, so that the command line starts without importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from riskzoo_core import registry
from riskzoo_core.errors import RiskzooError
from riskzoo_core.protocols import RiskFunctional, RiskOptimizer, ShiftDataset

if TYPE_CHECKING:
    from riskzoo_core.assessment.assess import assess
    from riskzoo_core.data import Data, Split
    from riskzoo_core.runs import Run, load_run
    from riskzoo_core.training.backward import backward
    from riskzoo_core.training.distributed import across_ranks
    from riskzoo_core.training.train import train
    from riskzoo_core.weights import example_weights

__all__ = [
    "Data",
    "RiskFunctional",
    "RiskOptimizer",
    "RiskzooError",
    "Run",
    "ShiftDataset",
    "Split",
    "across_ranks",
    "assess",
    "backward",
    "example_weights",
    "load_run",
    "registry",
    "train",
]

_HOMES = {
    "Data": "data",
    "Run": "runs",
    "Split": "data",
    "across_ranks": "training.distributed",
    "assess": "assessment.assess",
    "backward": "training.backward",
    "example_weights": "weights",
    "load_run": "runs",
    "train": "training.train",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
