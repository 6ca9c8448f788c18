"""The exported folder: model files, a description of their inputs, and a script that uses both."""

from __future__ import annotations

import json
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import torch

from riskzoo_core import RiskzooError, atomic, registry, require_replaceable
from riskzoo_functionals import as_predictions
from riskzoo_models.boosting.export.model_text import Term, line, model_text, terms_of
from riskzoo_models.boosting.model import Boosted
from riskzoo_training import BackboneEncoder, Run, load_run

_INPUTS, _SCRIPT = "inputs.json", "predict.py"


def export_lightgbm(run: Run | str | Path, out: str | Path, overwrite: bool = False) -> None:
    """Write a boosted run, or the one in a folder, as files that need only LightGBM and pandas.

    ``model.txt`` gives the predictions. If the run has a second stage, that file also reads the
    scores of ``first.txt``. ``predict.py`` makes their inputs from a table.
    """
    out, run = Path(out), run if isinstance(run, Run) else load_run(run)
    if not isinstance(model := run.predictor.model, Boosted):
        raise RiskzooError(f"Only a boosted run can be exported, and this one is {run.name}.")
    if out.exists() and not (out / _INPUTS).exists():
        raise RiskzooError(f"{out} exists, and is not an earlier export. Choose another --out.")
    require_replaceable(out, "--out", overwrite)
    inputs = _describe_inputs(run, model)
    texts = _model_files(run, model, inputs) | {_INPUTS: json.dumps(inputs, indent=1)}
    texts[_SCRIPT] = files(__package__).joinpath(_SCRIPT).read_text("utf-8")
    with atomic(out) as draft:
        draft.mkdir()
        for name, text in texts.items():
            (draft / name).write_bytes(text.encode())


def _describe_inputs(run: Run, model: Boosted) -> dict[str, Any]:
    encoder, predictor = run.encoder, run.predictor
    columns: list[dict[str, Any]]
    if encoder is None:
        count = run.config["model_context"]["in_features"]
        columns = [{"name": f"x{place}", "kind": "number"} for place in range(count)]
    elif isinstance(encoder, BackboneEncoder) or encoder.feature_names != encoder.columns:
        raise RiskzooError("This run's inputs are made by code that LightGBM does not have.")
    else:
        columns = [
            *(asdict(n) | ({"fill": None} if encoder.native else {}) for n in encoder.numbers),
            *({"name": c.name, "kind": "category", "levels": c.levels} for c in encoder.categories),
        ]
    base = asdict(encoder.amount) if encoder and encoder.amount else {}
    base["name"] = encoder.base if encoder else "base"
    return {
        "columns": columns,
        "base": base if model.has_base else None,
        "pairs": [asdict(pair) for pair in model.first.pairs],
        "exposure": encoder and encoder.exposure and asdict(encoder.exposure),
        "link": _link(run),
        "center": predictor.scaling.target_center,
        "scale": predictor.scaling.target_scale,
        "classes": predictor.classes,
        "offsets": predictor.offsets,
    }


def _link(run: Run) -> str:
    """Recognise the loss's link by its values."""
    outputs, loss = torch.linspace(-2, 2, 9, dtype=torch.float64), run.predictor.loss
    known = {"identity": outputs, "log": outputs.exp(), "log1p": outputs.expm1()}
    for name, predictions in known.items():
        if as_predictions(loss, outputs).allclose(predictions):
            return name
    raise RiskzooError(f"LightGBM does not have the link of the loss {registry.spec_of(loss)}.")


def _model_files(run: Run, model: Boosted, inputs: dict[str, Any]) -> dict[str, str]:
    """Both files read the table's columns, any base, and the pairs. The second reads scores too."""
    units = np.eye(width := len(model.first.start))
    names = [column["name"] for column in inputs["columns"]]
    terms: list[Term] = []

    def add_columns(stem: str) -> list[Term]:
        added = [(line(len(names) + output), units[output]) for output in range(width)]
        names.extend(f"{stem}_{output}" for output in range(width))
        return added

    terms += add_columns("base") if model.has_base else []
    given = list(range(len(names)))
    names += [f"{names[p.first]}_{names[p.second]}_{p.kind}" for p in model.first.pairs]
    terms += terms_of(model.first, range(len(names)))
    texts = {}
    if model.correction.trend or any(model.correction.boosters):
        texts["first.txt"] = model_text(terms, names, "custom")
        terms, strength = add_columns("score"), model.strength.item()
        columns = [*given, *range(len(names) - width, len(names))]
        terms += [(tree, strength * share) for tree, share in terms_of(model.correction, columns)]

    shift = inputs["center"] + np.array(run.predictor.intercepts or np.zeros(width))
    terms = [*((tree, inputs["scale"] * share) for tree, share in terms), (line(), shift)]
    if width == 2:
        terms, objective = [(tree, np.diff(share)) for tree, share in terms], "binary sigmoid:1"
    elif width > 2:
        objective = f"multiclass num_class:{width}"
    else:
        objective = "regression" if inputs["link"] == "identity" else "poisson"
    return texts | {"model.txt": model_text(terms, names, objective)}
