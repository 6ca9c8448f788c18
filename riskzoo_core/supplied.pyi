"""The names that plugins supply, for editors and type checkers. Entry points load them."""

from riskzoo_assessment import assess as assess
from riskzoo_gradients import across_ranks as across_ranks
from riskzoo_gradients import advantages as advantages
from riskzoo_gradients import backward as backward
from riskzoo_training import Run as Run
from riskzoo_training import find_wrong_labels as find_wrong_labels
from riskzoo_training import load_run as load_run
from riskzoo_training import read_manifest as read_manifest
from riskzoo_training import read_outcomes as read_outcomes
from riskzoo_training import refit_last_layer as refit_last_layer
from riskzoo_training import train as train
