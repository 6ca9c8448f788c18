"""Predicting for new rows with a trained model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskzoo_core import RiskzooError, registry
from riskzoo_tables import TableEncoder, find_column, labels, read_table
from riskzoo_training.loading import resolve_dataset
from riskzoo_training.predictor import Predictor


def predict(
    predictor: Predictor,
    encoder: TableEncoder | None,
    config: Mapping[str, Any],
    source: Any,
    keep: Sequence[str],
) -> pd.DataFrame:
    """Return one row of predictions for each row of a table, or each image in a folder."""
    columns, base = {}, None
    if encoder is not None:
        frame = source if isinstance(source, pd.DataFrame) else read_table(Path(source))
        inputs = encoder.inputs(frame)
        base = encoder.base_predictions(frame)
        columns = {find_column(frame, name): labels(frame, name) for name in keep}
    else:
        dataset = _image_dataset(config)
        inputs, columns["file"] = dataset.read_inputs(Path(source))
        predictor = replace(predictor, transform=dataset.transform)
    outputs = predictor.outputs(inputs, base)
    if predictor.classes is None:
        columns["prediction"] = outputs[:, 0].numpy()
    else:
        columns["prediction"] = np.array(predictor.classes)[outputs.argmax(1).numpy()]
        names = (f"probability_{label}" for label in predictor.classes)
        columns |= dict(zip(names, outputs.softmax(1).numpy().T, strict=True))
    return pd.DataFrame(columns, source.index if isinstance(source, pd.DataFrame) else None)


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
