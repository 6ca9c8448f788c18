"""Predicting for new rows with a trained model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskzoo_core import RiskzooError, Rows, is_matrix, registry, traits_of
from riskzoo_tables import SparseRows, TableEncoder, as_frame, columns, empty_rows
from riskzoo_tables.images import images_at, is_image
from riskzoo_tables.options import is_table
from riskzoo_training.loading import resolve_dataset
from riskzoo_training.predictor import Predictor, for_one_unit

_BLOCK = 64


def predict(
    predictor: Predictor,
    encoder: TableEncoder | None,
    config: Mapping[str, Any],
    source: Any,
    keep: Sequence[str],
    encoding: str | None,
) -> pd.DataFrame:
    """Return one row of predictions for each row of a table, or each image in a folder."""
    if encoder is None:
        dataset = _image_dataset(config)
        inputs, files = dataset.read_inputs(Path(source))
        outputs = replace(predictor, transform=dataset.transform).outputs(inputs)
        if predictor.classes is None:
            outputs = predictor.predictions(outputs)[:, None]
        return pd.DataFrame({"file": files, **_as_columns(outputs, predictor)})
    whole = _images_as_table(source, getattr(encoder, "image_column", None))
    if whole is None:
        whole = as_frame(source, encoding, keep_empty=True)
    else:
        encoder = replace(encoder, id_column=whole.columns[0])
    filled = ~empty_rows(whole) if whole.attrs.get("empty_rows") else np.ones(len(whole), bool)
    frame = whole if filled.all() else whole[filled]
    ids = [name for name in (encoder.id_column, "id") if name and columns.has_column(frame, name)]
    kept = columns.find_columns(frame, [*ids[:1], *keep])
    inputs = encoder.inputs(frame, check=True)
    exposure = encoder.exposures(frame)
    outputs = _outputs(predictor, inputs, for_one_unit(encoder.base_predictions(frame), exposure))
    if predictor.classes is None:
        outputs = predictor.predictions(outputs, exposure)[:, None]
    if (failed := (outputs.isnan() | outputs.isposinf()).any(1).nonzero()).numel():
        where = columns.place(frame, int(failed[0]))
        raise RiskzooError(f"{where}: the model gives no finite prediction. Check the row's cells.")
    found = pd.DataFrame(_as_columns(outputs, predictor), np.flatnonzero(filled))
    result = found.reindex(pd.RangeIndex(len(whole)))
    for position, name in enumerate(dict.fromkeys(kept)):
        new_name = name
        while new_name in result or (new_name != name and new_name in kept):
            new_name = f"input_{new_name}"
        result.insert(position, new_name, whole[name].reset_index(drop=True))
    return result.set_axis(source.index) if isinstance(source, pd.DataFrame) else result


def threshold_note(predictor: Predictor) -> str | None:
    """Explain predictions that are not the class of the highest probability."""
    offsets, classes = torch.tensor(predictor.offsets, dtype=torch.float64), predictor.classes
    if not classes or len(offsets.unique()) < 2:
        return None
    if len(classes) == 2:
        threshold = (offsets[0] - offsets[1]).sigmoid()
        rule = f"predicts {classes[1]!r} wherever its probability is above {threshold:.3g}"
    else:
        rule = f"favours some classes, above all {classes[int(offsets.argmax())]!r}"
    return (
        f"This run has a threshold of its own: it {rule}. So a prediction is not always the class "
        "of the highest probability."
    )


def _images_as_table(source: Any, column: str | None) -> pd.DataFrame | None:
    """List a folder of images, or one image, for a model that needs nothing else of a row."""
    if not isinstance(source, str | Path):
        return None
    path = Path(source).expanduser()
    if is_table(path) and not is_image(path.name):
        return None
    if column is None:
        raise RiskzooError(f"{path} is not a table, and this model needs one with its columns.")
    files = images_at(path)
    frame = pd.DataFrame({column: list(files)}, pd.RangeIndex(1, len(files) + 1))
    frame.attrs = {"source": str(path), "unit": "image"}
    frame.attrs["image_folder"] = str(path.parent if path.is_file() else path)
    return frame


def _outputs(predictor: Predictor, inputs: Rows, base: Tensor | None) -> Tensor:
    """Fill the last block of rows, as a matrix product rounds those left over another way."""
    if "cross_fits" in traits_of(predictor.model) or not (is_matrix(inputs) and len(inputs)):
        return predictor.outputs(inputs, base)
    whole = len(inputs) - len(inputs) % _BLOCK
    last = torch.arange(whole, whole + _BLOCK).clamp(max=len(inputs) - 1)
    take = inputs.subset if isinstance(inputs, SparseRows) else inputs.__getitem__
    parts = [
        predictor.outputs(take(rows), None if base is None else base[rows])
        for rows in (torch.arange(whole), last)
    ]
    return torch.cat(parts)[: len(inputs)]


def _as_columns(outputs: Tensor, predictor: Predictor) -> dict[str, Any]:
    if (classes := predictor.classes) is None:
        return {"prediction": outputs[:, 0].numpy()}
    names = (f"probability_{label}" for label in classes)
    shares = dict(zip(names, outputs.softmax(1).numpy().T, strict=True))
    return {"prediction": np.array(classes)[predictor.choose(outputs).numpy()], **shares}


def _image_dataset(config: Mapping[str, Any]) -> Any:
    spec = config["data"]
    if spec.partition(":")[0] in registry.names("datasets"):
        dataset = resolve_dataset(spec, config["model"])
        if hasattr(dataset, "read_inputs"):
            return dataset
    raise RiskzooError(
        f"The dataset {spec} does not say how to read new rows. In Python, pass a tensor to "
        "run.predictor.outputs."
    )
