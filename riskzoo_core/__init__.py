"""Risk-sensitive learning in PyTorch.

Names load on first use, so that the command line starts without importing torch.
"""

from typing import TYPE_CHECKING

from riskzoo_core.lazy import lazy_names

if TYPE_CHECKING:
    from riskzoo_core import options, registry
    from riskzoo_core.arguments import construct, parameters_of, takes
    from riskzoo_core.components import (
        OptimizerPlan,
        build_model,
        model_factory,
        model_preprocessing,
        optimizer_options,
    )
    from riskzoo_core.config import read_config
    from riskzoo_core.data import Data, Rows, Split, is_matrix
    from riskzoo_core.discovery import cause
    from riskzoo_core.errors import (
        DivergedError,
        RiskzooError,
        UnsuitableError,
        missing_groups,
        unknown,
    )
    from riskzoo_core.files import atomic, require_replaceable
    from riskzoo_core.hookspecs import hookimpl
    from riskzoo_core.options import option
    from riskzoo_core.protocols import (
        Loss,
        Metric,
        Predictions,
        RiskFunctional,
        RiskOptimizer,
        ShiftDataset,
        Solver,
        SpectralRisk,
    )
    from riskzoo_core.specs import format_spec, parse_spec
    from riskzoo_core.supplied import (
        Run,
        across_ranks,
        advantages,
        assess,
        backward,
        find_wrong_labels,
        load_run,
        read_manifest,
        read_outcomes,
        refit_last_layer,
        train,
    )
    from riskzoo_core.terminal import printable, tell, to_json
    from riskzoo_core.training.problem import Problem
    from riskzoo_core.traits import has_plain_step, traits_of
    from riskzoo_core.weights import example_weights, require_gradient
else:
    __getattr__, __dir__ = lazy_names(globals())

__all__ = [
    "Data",
    "DivergedError",
    "Loss",
    "Metric",
    "OptimizerPlan",
    "Predictions",
    "Problem",
    "RiskFunctional",
    "RiskOptimizer",
    "RiskzooError",
    "Rows",
    "Run",
    "ShiftDataset",
    "Solver",
    "SpectralRisk",
    "Split",
    "UnsuitableError",
    "across_ranks",
    "advantages",
    "assess",
    "atomic",
    "backward",
    "build_model",
    "cause",
    "construct",
    "example_weights",
    "find_wrong_labels",
    "format_spec",
    "has_plain_step",
    "hookimpl",
    "is_matrix",
    "lazy_names",
    "load_run",
    "missing_groups",
    "model_factory",
    "model_preprocessing",
    "optimizer_options",
    "option",
    "options",
    "parameters_of",
    "parse_spec",
    "printable",
    "read_config",
    "read_manifest",
    "read_outcomes",
    "refit_last_layer",
    "registry",
    "require_gradient",
    "require_replaceable",
    "takes",
    "tell",
    "to_json",
    "train",
    "traits_of",
    "unknown",
]
