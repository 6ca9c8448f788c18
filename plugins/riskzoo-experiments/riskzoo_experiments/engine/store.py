"""Keeping finished trials, each as a run folder named after all that decided it."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import joblib
from safetensors.torch import save

from riskzoo_core import Data, RiskzooError
from riskzoo_experiments.engine.trial import Trial
from riskzoo_training import BackboneEncoder, Run, fingerprint, load_run


class Store:
    """A folder of finished models. Other data or settings give another name, so none goes stale."""

    def __init__(self, folder: Path, reuse: bool = True) -> None:
        self.folder, self.reuse = folder, reuse
        self._fingerprints: dict[int, tuple[Data, str]] = {}

    def get(self, trial: Trial) -> Run | None:
        """Return the trial's run, or None if it is yet to be trained or its files are damaged."""
        if not self.reuse or not (path := self._path(trial)).exists():
            return None
        try:
            model = None if isinstance(trial.model, str) else deepcopy(trial.model)
            run = load_run(path, model, risk=deepcopy(trial.risk), loss=trial.settings.loss)
        except RiskzooError:
            return None
        run.predictor = replace(run.predictor, transform=trial.data.transform)
        run.encoder = trial.data.encoder
        return run

    def put(self, trial: Trial, run: Run) -> None:
        """Write the run whole or not at all, and without a backbone, which all of them share."""
        if isinstance(run.encoder, BackboneEncoder):
            run = replace(run, encoder=replace(run.encoder, saves_weights=False))
        run.save(self._path(trial), overwrite=True)

    def _path(self, trial: Trial) -> Path:
        config, data = trial.config() | {"device": None, "confidence": None}, trial.data
        config |= {} if trial.rows is None else {"rows": joblib.hash(trial.rows)}
        if not isinstance(trial.model, str):
            weights = {k: v.clone().contiguous() for k, v in trial.model.state_dict().items()}
            config["model"] = repr(trial.model), joblib.hash(save(weights))
        if id(data) not in self._fingerprints:
            # Holding the data keeps its id from being reused.
            self._fingerprints[id(data)] = data, fingerprint(data)
        return self.folder / str(
            joblib.hash(repr([config, trial.splits, self._fingerprints[id(data)][1]]))
        )
