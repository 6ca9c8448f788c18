"""A trained model with its results, in memory and as a run folder."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from torch import nn

from riskzoo_assessment import About, Outcomes, Record, assess
from riskzoo_core import (
    Data,
    Loss,
    RiskFunctional,
    RiskzooError,
    atomic,
    build_model,
    registry,
    to_json,
    traits_of,
)
from riskzoo_functionals import is_mean
from riskzoo_gradients import choose_device
from riskzoo_tables import TableEncoder
from riskzoo_training import run_folder
from riskzoo_training.backbones.encoder import BackboneEncoder, read_encoder
from riskzoo_training.options import new_folder
from riskzoo_training.predictor import Predictor
from riskzoo_training.risk_state import risk_state
from riskzoo_training.scaling import Scaling
from riskzoo_training.stored_loss import read_loss, spec_that_rebuilds
from riskzoo_training.tensor_files import read_tensors, write_tensors

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass
class Run:
    """The result of :func:`~riskzoo_core.train`.

    Attributes:
        config: The options that were asked for.
        risk: The training risk or its spec. One with parameters holds their trained values.
        training: The optimizer that ran, the defaults that were picked, and its diagnostics.
        outcomes: Per-example results by split.
        notes: What the user should know about the model, such as that it collapsed.
        folder: Where ``train`` saved it, or where it was opened.
    """

    config: dict[str, Any]
    predictor: Predictor
    encoder: TableEncoder | None
    risk: RiskFunctional | str = "mean"
    training: dict[str, Any] = field(default_factory=dict)
    outcomes: dict[str, Outcomes] = field(default_factory=dict)
    records: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    folder: Path | None = None

    @property
    def name(self) -> str:
        """The model's spec, or its class where it was given as an object."""
        return self.config["model"] or type(self.predictor.model).__name__

    @property
    def about(self) -> About:
        """The names of its data, target and loss, for a report."""
        loss = spec_that_rebuilds(self.predictor.loss)
        encoder = self.encoder.to_json() if self.encoder else None
        return run_folder.about_run(self.config, self.training, loss, encoder)

    def assess(self, data: Data) -> None:
        """Add the records of every split: the training risk, the mean, and any accuracy or bias."""
        mean = registry.provided_by("riskzoo-functionals", "mean")
        metrics = [self.risk, *([] if is_mean(self.risk) else [mean])]
        metrics += ["accuracy"] if data.classes else []
        metrics += (
            ["bias"] if "log_link" in traits_of(registry.as_loss(self.predictor.loss)) else []
        )
        confidence = self.config["confidence"]
        separate = getattr(registry.as_risk(self.risk), "separate", False)
        about = self.about
        for name, rows in data.splits.items():
            known = self.outcomes.get(name) or self.predictor.outcomes(rows)
            self.outcomes[name] = replace(known, about=about)
            if name in run_folder.FEATURES and rows.source is not None:
                self.outcomes[name] = replace(self.outcomes[name], features=rows.source.features())
            result = assess(
                self.outcomes[name],
                metrics,
                None,
                confidence,
                model=self.name,
                split=name,
                separate_groups=separate,
            )
            self.records += result.records()

    def predict(
        self, source: Any, keep: Sequence[str] = (), encoding: str | None = None
    ) -> DataFrame:
        """Predict for each row of a table, or each image in a folder.

        The result has a ``prediction`` column and, for classes, a ``probability_<class>`` each,
        after the table's id and its columns named in ``keep``. The table is a file, any library's
        data frame, a dict of columns or a list of dicts. If ``compare`` set a threshold, the
        prediction follows it, and is not always the class of the highest probability.
        """
        from riskzoo_training.prediction import predict

        return predict(self.predictor, self.encoder, self.config, source, keep, encoding)

    def coefficients(self) -> DataFrame:
        """Return a linear model's intercept, and what one more unit of each feature adds to it.

        The columns are ``feature`` and ``coefficient``, after a ``class`` if there are classes. Two
        classes give the log-odds of the second. For those, and under a log link, ``factor`` is what
        the unit multiplies the odds or the prediction by.
        """
        from riskzoo_training.coefficients import coefficients

        return coefficients(self.predictor, self.encoder)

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
            "loss": spec_that_rebuilds(self.predictor.loss),
            "has_link": hasattr(registry.as_loss(self.predictor.loss), "link"),
            "classes": self.predictor.classes,
            "offsets": self.predictor.offsets,
            "intercepts": self.predictor.intercepts,
            "scaling": asdict(self.predictor.scaling),
            "encoder": self.encoder and self.encoder.to_json(),
        }
        with atomic(Path(folder)) as draft:
            draft.mkdir()
            (draft / run_folder.MANIFEST).write_text(json.dumps(manifest, indent=2), "utf-8")
            (draft / run_folder.PREPROCESSING).write_text(json.dumps(preprocessing), "utf-8")
            (draft / run_folder.RECORDS).write_text(to_json(self.records), "utf-8")
            run_folder.write_outcomes(draft, self.outcomes, getattr(self.encoder, "columns", ()))
            write_tensors(self.predictor.model.state_dict(), draft / run_folder.WEIGHTS)
            if isinstance(self.risk, nn.Module) and (state := risk_state(self.risk)):
                write_tensors(state, draft / run_folder.RISK)
            if isinstance(self.encoder, BackboneEncoder):
                self.encoder.save_backbones(draft)

    def save_at_or_beside(self, folder: Path, overwrite: bool) -> Path:
        """Save the run, and return where. If the folder was taken meanwhile, a new one is used."""
        try:
            run_folder.require_free(folder, overwrite)
        except RiskzooError:
            with new_folder(folder.resolve()) as other:
                self.notes.append(f"{folder} was taken during training, so the run is in {other}.")
                self.save(other)
            return other
        self.save(folder, overwrite)
        return folder


def load_run(
    folder: str | Path,
    model: nn.Module | None = None,
    device: str = "cpu",
    *,
    risk: RiskFunctional | None = None,
    loss: Loss | str | None = None,
) -> Run:
    """Open a run folder. No pickled code runs.

    Args:
        model: Receives the weights, for a run whose model was given as an object.
        risk: Likewise receives the parameters of a risk that no spec builds.
        loss: Scores new rows, for a run whose loss no spec builds. Predictions need it only if it
            has a link.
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
        read_tensors(model, folder / run_folder.WEIGHTS)
        model.to(choose_device(device)).eval()
        return Run(
            config,
            Predictor(
                model,
                Scaling(**stored["scaling"]),
                read_loss(stored, loss),
                classes,
                offsets=stored.get("offsets", ()),
                intercepts=stored.get("intercepts", ()),
            ),
            stored["encoder"] and read_encoder(stored["encoder"], folder, config["model"], device),
            _trained_risk(folder, config["risk"] if risk is None else risk),
            manifest["training"],
            run_folder.read_outcomes(folder) if (folder / run_folder.LOSSES).exists() else {},
            json.loads((folder / run_folder.RECORDS).read_bytes()),
            manifest["notes"],
            folder,
        )


def _trained_risk(folder: Path, risk: RiskFunctional | str) -> RiskFunctional | str:
    """Restore a risk's parameters. Without its plugin, a run still opens."""
    if (folder / run_folder.RISK).exists():
        with suppress(RiskzooError):
            built = registry.resolve(risk, "functionals")
            read_tensors(built, folder / run_folder.RISK)
            return cast(RiskFunctional, built)
    return risk


@cache
def _versions() -> dict[str, str]:
    plugins: Sequence[str] = sorted({e.distribution for e in registry.entries()} - {"local"})
    versions = {}
    for name in ("riskzoo-core", *plugins, "torch", "numpy"):
        found = next(iter(metadata.distributions(name=name)), None)
        versions[name] = found.version if found else "not installed"
    return versions
