"""Comparing risks on your data, and reproducing the paper."""

from typing import TYPE_CHECKING

from riskzoo_core import lazy_names

if TYPE_CHECKING:
    from riskzoo_experiments.comparison.compare import compare
    from riskzoo_experiments.comparison.result import Comparison
    from riskzoo_experiments.paper.reproduction import Reproduction, reproduce
else:
    __getattr__, __dir__ = lazy_names(globals())

__all__ = ["Comparison", "Reproduction", "compare", "reproduce"]
