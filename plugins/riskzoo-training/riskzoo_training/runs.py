"""A trained model with its results, in memory and as a run folder."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError
from safetensors.torch import load_model, save_model
from torch import nn

from riskzoo_assessment import Outcomes, Record, assess
from riskzoo_core import Data, RiskFunctional, RiskzooError, atomic, build_model, registry, to_json
from riskzoo_functionals import is_mean
from riskzoo_gradients import choose_device
from riskzoo_tables import TableEncoder
from riskzoo_training import run_folder
from riskzoo_training.predictor import Predictor
from riskzoo_training.scaling import Scaling

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass
class Run:
    """The result of :func:`~riskzoo_core.train`.

    Attributes:
        config: The options that were asked for.
        risk: The training risk, or its spec.
        training: The optimizer that ran, the defaults that were picked, and its diagnostics.
        outcomes: Per-example results by split.
        notes: What the user should know about the model, such as that it collapsed.
    """

    config: dict[str, Any]
    predictor: Predictor
    encoder: TableEncoder | None
    risk: RiskFunctional | str = "mean"
    training: dict[str, Any] = field(default_factory=dict)
    outcomes: dict[str, Outcomes] = field(default_factory=dict)
    records: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The model's spec, or its class where it was given as an object."""
        return self.config["model"] or type(self.predictor.model).__name__

    def assess(self, data: Data) -> None:
        """Add the records of every split: the training risk, the mean and any accuracy."""
        mean = registry.provided_by("riskzoo-functionals", "mean")
        metrics = [self.risk, *([] if is_mean(self.risk) else [mean])]
        metrics += ["accuracy"] if data.classes else []
        confidence = self.config["confidence"]
        for name, rows in data.splits.items():
            if name not in self.outcomes:
                self.outcomes[name] = self.predictor.outcomes(rows)
            result = assess(
                self.outcomes[name], metrics, None, confidence, model=self.name, split=name
            )
            self.records += result.records()

    def predict(self, source: DataFrame | str | Path, keep: Sequence[str] = ()) -> DataFrame:
        """Predict for each row of a table, or each image in a folder.

        The result has a ``prediction`` column and, for classes, a ``probability_<class>`` each,
        after the table's columns named in ``keep``.
        """
        from riskzoo_training.prediction import predict

        return predict(self.predictor, self.encoder, self.config, source, keep)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the run folder whole or not at all."""
        run_folder.require_free(Path(folder), overwrite)
        manifest = {
            "format": run_folder.FORMAT_VERSION,
            "versions": _versions(),
            "config": self.config,
            "training": self.training,
            "notes": self.notes,
        }
        preprocessing = {
            "loss": self.predictor.loss,
            "classes": self.predictor.classes,
            "scaling": asdict(self.predictor.scaling),
            "encoder": self.encoder and self.encoder.to_json(),
        }
        with atomic(Path(folder)) as draft:
            draft.mkdir()
            (draft / run_folder.MANIFEST).write_text(json.dumps(manifest, indent=2), "utf-8")
            (draft / run_folder.PREPROCESSING).write_text(json.dumps(preprocessing), "utf-8")
            (draft / run_folder.RECORDS).write_text(to_json(self.records), "utf-8")
            run_folder.write_outcomes(draft, self.outcomes)
            try:
                save_model(self.predictor.model, str(draft / run_folder.WEIGHTS))
            except SafetensorError as error:
                raise OSError(str(error)) from error


def load_run(folder: str | Path, model: nn.Module | None = None, device: str = "cpu") -> Run:
    """Open a run folder. No pickled code runs.

    Args:
        model: Receives the weights, for a run whose model was given as an object.
    """
    folder = Path(folder)
    manifest = run_folder.read_manifest(folder)
    with run_folder.reading(folder):
        config = manifest["config"]
        stored = json.loads((folder / run_folder.PREPROCESSING).read_bytes())
        classes = stored["classes"] and tuple(stored["classes"])
        if model is None:
            if config["model"] is None:
                raise RiskzooError(
                    f"{folder} was trained on a model object. Pass one to load_run(folder, model)."
                )
            shape = tuple(config["model_context"]["input_shape"])
            known = {"input_shape": shape, "classes": classes, "pretrained": False}
            model = build_model(config["model"], config["model_context"] | known)
        load_model(model, folder / run_folder.WEIGHTS)
        model.to(choose_device(device)).eval()
        return Run(
            config,
            Predictor(model, Scaling(**stored["scaling"]), stored["loss"], classes),
            stored["encoder"] and TableEncoder.from_json(stored["encoder"]),
            config["risk"],
            manifest["training"],
            run_folder.read_outcomes(folder),
            json.loads((folder / run_folder.RECORDS).read_bytes()),
            manifest["notes"],
        )


@cache
def _versions() -> dict[str, str]:
    plugins: Sequence[str] = sorted({e.distribution for e in registry.entries()} - {"local"})
    versions = {}
    for name in ("riskzoo-core", *plugins, "torch", "numpy"):
        found = next(iter(metadata.distributions(name=name)), None)
        versions[name] = found.version if found else "not installed"
    return versions
