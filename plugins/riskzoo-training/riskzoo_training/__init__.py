"""Training a model under a risk, and run folders."""

from typing import TYPE_CHECKING

from riskzoo_core import lazy_names

if TYPE_CHECKING:
    from riskzoo_training import options
    from riskzoo_training.backbones.cache import cache_folder
    from riskzoo_training.backbones.encoder import (
        BackboneEncoder,
        for_images_and_text,
        with_backbone,
    )
    from riskzoo_training.constant import best_constant
    from riskzoo_training.copies import find_copies
    from riskzoo_training.cross_fitting import held_out_outputs
    from riskzoo_training.fitting import fit
    from riskzoo_training.folds import Fold, make_folds
    from riskzoo_training.holding_out import split_rows, with_validation
    from riskzoo_training.last_layer import refit_last_layer
    from riskzoo_training.loading import fingerprint, load_data
    from riskzoo_training.predictor import Predictor
    from riskzoo_training.probabilities import unfit_probabilities
    from riskzoo_training.risk_state import fit_risk_parameters, trainable_parameters
    from riskzoo_training.run_folder import read_manifest, read_outcomes, require_free
    from riskzoo_training.runs import Run, load_run
    from riskzoo_training.settings import Settings, default_model
    from riskzoo_training.tensor_files import read_tensors, write_tensors
    from riskzoo_training.trainer import train
    from riskzoo_training.weights import takes_weights, weighted_risk
    from riskzoo_training.wrong_labels.result import WrongLabels
    from riskzoo_training.wrong_labels.search import find_wrong_labels
else:
    __getattr__, __dir__ = lazy_names(globals())

__all__ = [
    "BackboneEncoder",
    "Fold",
    "Predictor",
    "Run",
    "Settings",
    "WrongLabels",
    "best_constant",
    "cache_folder",
    "default_model",
    "find_copies",
    "find_wrong_labels",
    "fingerprint",
    "fit",
    "fit_risk_parameters",
    "for_images_and_text",
    "held_out_outputs",
    "load_data",
    "load_run",
    "make_folds",
    "options",
    "read_manifest",
    "read_outcomes",
    "read_tensors",
    "refit_last_layer",
    "require_free",
    "split_rows",
    "takes_weights",
    "train",
    "trainable_parameters",
    "unfit_probabilities",
    "weighted_risk",
    "with_backbone",
    "with_validation",
    "write_tensors",
]
