"""Comparing risks on your data, reproducing the paper, and HTML reports.

Names load on first use, as every command imports this package for its hooks.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from riskzoo_experiments.comparison.result import Comparison
    from riskzoo_experiments.comparison.search import compare
    from riskzoo_experiments.paper.reproduction import Reproduction, reproduce

__all__ = ["Comparison", "Reproduction", "compare", "reproduce"]

_HOMES = {
    "Comparison": "comparison.result",
    "Reproduction": "paper.reproduction",
    "compare": "comparison.search",
    "reproduce": "paper.reproduction",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
