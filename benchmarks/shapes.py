"""Linear models on many classes, columns or levels, against scikit-learn.

Both sides get the same penalty, which is scikit-learn's default. "Tuned" leaves ours to
cross-validation, as ``train`` does by default.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from benchmarks.commands import command_case
from benchmarks.harness import Case
from benchmarks.solvers import CVAR
from riskzoo_integrations.sklearn import RiskClassifier, RiskRegressor

ROWS = 10_000
SHAPES = (("classes", 500), ("columns", 2_000), ("levels", 2_000))
SCRIPT = """
import pickle, pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
frame = pd.read_csv("table.csv")
y = frame.pop("y")
x, new_x, y, new_y = train_test_split(frame, y, test_size=0.2, random_state=0)
levels = OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")
model = make_pipeline(
    make_column_transformer(levels, remainder=StandardScaler()),
    Ridge() if y.dtype.kind == "f" else LogisticRegression(),
).fit(x, y)
print(model.score(x, y), model.score(new_x, new_y))
pickle.dump(model, open("model.pickle", "wb"))
"""


def table(shape, count, rows=ROWS):
    """Return classes that overlap, or a regression with heavy-tailed noise."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, {"classes": 20, "columns": count, "levels": 10}[shape]))
    codes = random.integers(count, size=rows)
    if shape == "classes":
        x += random.normal(size=(count, 20))[codes]
        return pd.DataFrame(x.round(3)).add_prefix("x").assign(y=[f"c{k}" for k in codes])
    y = x @ random.normal(size=x.shape[1]) / np.sqrt(x.shape[1]) + random.standard_t(5, rows) / 2
    frame = pd.DataFrame(x.round(3)).add_prefix("x")
    if shape == "columns":
        return frame.assign(y=y)
    return frame.assign(y=y + random.normal(size=count)[codes], level=[f"l{k}" for k in codes])


def arrays(frame):
    x = frame.filter(like="x").to_numpy()
    if "level" in frame:
        cells = np.ones(len(x)), (np.arange(len(x)), pd.factorize(frame["level"])[0])
        x = sparse.hstack([x, sparse.csr_array(cells)], format="csr")
    return x, frame["y"].to_numpy()


def cases() -> Iterator[Case]:
    for shape, count in SHAPES:
        frame, size = table(shape, count), f"{ROWS:,} rows, {count:,} {shape}"
        classes = shape == "classes"
        ours, peer = (RiskClassifier, LogisticRegression) if classes else (RiskRegressor, Ridge)
        strength, given = 1 if classes else 2, arrays(frame)
        for risk, target in (("mean", 1), (CVAR, 0.2)):
            fit = partial(ours(risk, l2=strength / ROWS).fit, *given)
            theirs = partial(peer().fit, *given)
            yield Case(f"{ours.__name__}.fit, {risk}", size, fit, peer.__name__, theirs, target, 1)
        with TemporaryDirectory() as name:
            frame.to_csv(Path(name) / "table.csv", index=False)
            fixed = f"--l2 {strength / (0.8 * ROWS)}"
            for job, options, target in (
                ("mean", fixed, 1),
                ("mean, tuned", "", 1),
                (CVAR, f"{fixed} --risk {CVAR}", 0.2),
            ):
                line = f"train table.csv --target y --out run --overwrite {options}"
                case = command_case(
                    Path(name), f"riskzoo train, {job}", size, line, "scikit-learn", SCRIPT, target
                )
                yield Case(**vars(case) | {"rounds": 1})
