"""Training a model under a risk, and run folders."""

from typing import TYPE_CHECKING

from riskzoo_core import lazy_names

if TYPE_CHECKING:
    from riskzoo_training import options
    from riskzoo_training.diagnosis import collapse_note, require_converged
    from riskzoo_training.loop import Loop
    from riskzoo_training.progress import progress_bar
    from riskzoo_training.run_folder import read_manifest, read_outcomes, require_free
    from riskzoo_training.runs import Run, load_run
    from riskzoo_training.scaling import Scaling
    from riskzoo_training.settings import Settings, default_batch_size, share_of_mean
    from riskzoo_training.setup import build_predictor, build_problem, load_data, model_context
    from riskzoo_training.torch_optimizers import build_torch_optimizer
    from riskzoo_training.trainer import assess_splits, conclude, train
else:
    __getattr__, __dir__ = lazy_names(globals())

__all__ = [
    "Loop",
    "Run",
    "Scaling",
    "Settings",
    "assess_splits",
    "build_predictor",
    "build_problem",
    "build_torch_optimizer",
    "collapse_note",
    "conclude",
    "default_batch_size",
    "load_data",
    "load_run",
    "model_context",
    "options",
    "progress_bar",
    "read_manifest",
    "read_outcomes",
    "require_converged",
    "require_free",
    "share_of_mean",
    "train",
]
