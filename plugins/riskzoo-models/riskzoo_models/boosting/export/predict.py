"""Predict with the LightGBM models in this folder: ``python predict.py new.csv``.

It needs only lightgbm, numpy and pandas. In Python, call ``predict(frame)``. Numbers must be plain,
without units or separators, and 16% is 0.16.
"""

import json
import signal
import sys
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

FOLDER = Path(__file__).parent
BLANKS = ["", "?", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"]
LEAST = 1e-6


def predict(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a prediction for each row and, for classes, their probabilities."""
    inputs = json.loads((FOLDER / "inputs.json").read_bytes())
    matrix = input_matrix(frame, inputs)
    if (FOLDER / "first.txt").exists():
        scores = lightgbm.Booster(model_file=FOLDER / "first.txt").predict(matrix, raw_score=True)
        matrix = np.column_stack([matrix, np.asarray(scores)])
    found = np.asarray(lightgbm.Booster(model_file=FOLDER / "model.txt").predict(matrix))
    if not (classes := inputs["classes"]):
        found = (found - (inputs["link"] == "log1p")) * exposure(frame, inputs)
        return pd.DataFrame({"prediction": found}, frame.index)
    chances = found if found.ndim == 2 else np.column_stack([1 - found, found])
    chosen = (chances * np.exp(inputs["offsets"] or 0)).argmax(1)
    result = pd.DataFrame(chances, frame.index, [f"probability_{label}" for label in classes])
    result.insert(0, "prediction", np.array(classes)[chosen])
    return result


def input_matrix(frame: pd.DataFrame, inputs: dict[str, Any]) -> Any:
    """Return the table's columns as numbers, then any base, then the features of two columns."""
    columns = []
    for each in inputs["columns"]:
        values, fill = encoded(frame[each["name"]], each), each.get("fill")
        columns.append(values if fill is None else np.where(np.isnan(values), fill, values))
    columns += list(base(frame, inputs).T) if inputs["base"] else []
    columns += [paired(columns[p["first"]], columns[p["second"]], p) for p in inputs["pairs"]]
    return np.column_stack(columns)


def encoded(cells: Any, column: dict[str, Any]) -> Any:
    """Dates are days since 1970, and a level is its position. An unknown level is missing."""
    if column["kind"] == "number":
        return numbers(cells, column)
    if column["kind"] == "date":
        dates = pd.to_datetime(filled(cells), dayfirst=bool(column["day_first"]), utc=True)
        return ((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float)
    levels = list(enumerate(column["levels"]))
    places = {plain(level): at for at, level in levels} | {level: at for at, level in levels}
    codes, labels = pd.factorize(filled(cells).fillna("(missing)").astype(str).str.strip())
    return np.array([places.get(x, places.get(plain(x), np.nan)) for x in labels], float)[codes]


def plain(label: str) -> str | float:
    """Levels match whatever their case, and however a number is written."""
    try:
        return float(label)
    except ValueError:
        return label.casefold()


def filled(cells: Any) -> Any:
    return cells.astype(object).mask(cells.astype(str).str.strip().isin(BLANKS))


def numbers(cells: Any, column: dict[str, Any]) -> Any:
    """Refuse what training would have read as another number."""
    if not pd.api.types.is_numeric_dtype(cells):
        if column.get("decimal") == ",":
            raise ValueError(f"{cells.name} was trained with decimal commas. Pass it as numbers.")
        cells = filled(cells).mask(cells == "NA")
    values = cells.astype(float).to_numpy()
    if column.get("unit") == "%":
        trained = max(abs(column["low"] or 0), abs(column["high"] or 0))
        if ((abs(values) >= 1) & (abs(values) > trained)).any():
            raise ValueError(f"{cells.name} was trained in percent. Write 16% as 0.16.")
    return values


def exposure(frame: pd.DataFrame, inputs: dict[str, Any]) -> Any:
    column = inputs["exposure"]
    return numbers(frame[column["name"]], column) if column else np.ones(len(frame))


def base(frame: pd.DataFrame, inputs: dict[str, Any]) -> Any:
    """Put an existing model's predictions on the scale of the trees' scores."""
    name, classes = inputs["base"]["name"], inputs["classes"]
    if classes:
        names = [name] if name in frame else [f"{name}_{label}" for label in classes]
        given = np.column_stack([numbers(frame[each], {}) for each in names])
        given = np.column_stack([1 - given, given]) if len(names) == 1 else given
        return np.log((given / given.sum(1, keepdims=True)).clip(LEAST))
    sizes = exposure(frame, inputs)
    given = numbers(frame[name], inputs["base"]) / np.where(sizes > 0, sizes, np.inf)
    if inputs["link"] == "log":
        given = np.log(np.where(given == 0, LEAST * np.exp(inputs["center"]), given))
    given = np.log1p(given) if inputs["link"] == "log1p" else given
    return (given[:, None] - inputs["center"]) / inputs["scale"]


def paired(first: Any, second: Any, pair: dict[str, Any]) -> Any:
    """Return a ratio, a weighted sum, or a category for each pair of levels."""
    if pair["kind"] == "category":
        rows, columns = (
            pd.Index(levels).get_indexer(values) % (len(levels) + 1)
            for levels, values in zip(pair["levels"], (first, second), strict=True)
        )
        return rows * (len(pair["levels"][1]) + 1.0) + columns
    with np.errstate(all="ignore"):
        values = first / second if pair["kind"] == "ratio" else first + pair["factor"] * second
    return values.clip(-1e300, 1e300)


if __name__ == "__main__":
    if hasattr(signal, "SIGPIPE"):
        # End quietly if a reader such as `head` stops early.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    table = pd.read_csv(sys.argv[1], dtype=str, keep_default_na=False)
    predict(table).to_csv(sys.stdout, index=False, lineterminator="\n")
