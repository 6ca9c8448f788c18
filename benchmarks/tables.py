"""Reading and encoding tables, against pandas and scikit-learn."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from benchmarks.harness import Case
from riskzoo_tables import TableEncoder, read_table


def mixed(rows):
    """Whole numbers, fractions with gaps, and text, like a census."""
    rng = np.random.default_rng(0)
    columns = {f"count{k}": rng.integers(10 ** (k + 1), size=rows) for k in range(4)}
    columns |= {f"amount{k}": rng.lognormal(k, size=rows).round(k + 2) for k in range(4)}
    columns["amount0"][rng.random(rows) < 0.05] = np.nan
    for k in range(4):
        columns[f"kind{k}"] = rng.choice([f"level {j}" for j in range(2 + 6 * k)], rows)
    return pd.DataFrame(columns | {"y": rng.normal(size=rows)})


def numeric(rows, width):
    values = np.random.default_rng(0).normal(size=(rows, width))
    return pd.DataFrame(values, columns=[*(f"x{k}" for k in range(width - 1)), "y"])


def encode(frame):
    return TableEncoder.fit(frame, "y").inputs(frame)


def encode_with_scikit_learn(frame):
    inputs = frame.drop(columns="y")
    numbers = inputs.select_dtypes("number").columns
    steps = [
        ("numbers", SimpleImputer(strategy="median", add_indicator=True), numbers),
        (
            "text",
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            inputs.columns.difference(numbers),
        ),
    ]
    return ColumnTransformer(steps).fit_transform(inputs)


def cases() -> Iterator[Case]:
    tables = [
        ("1k rows, 13 mixed columns", partial(mixed, 1_000), {}),
        ("50k rows, 13 mixed columns", partial(mixed, 50_000), {}),
        ("500k rows, 13 mixed columns", partial(mixed, 500_000), {}),
        (
            "50k rows, semicolons, decimal commas",
            partial(mixed, 50_000),
            {"sep": ";", "decimal": ","},
        ),
        ("1M rows, 1 column", partial(numeric, 1_000_000, 1), {}),
        ("500 rows, 2k columns", partial(numeric, 500, 2_000), {}),
    ]
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for size, make, dialect in tables:
            frame = make()
            frame.to_csv(path, index=False, **dialect)
            # pandas is told the dialect, which read_table has to find.
            theirs = partial(pd.read_csv, path, **dialect)
            yield Case("read_table", size, partial(read_table, path), "pandas.read_csv", theirs)
            if frame.shape[1] > 1 and not dialect:
                yield Case(
                    "TableEncoder fit and inputs",
                    size,
                    partial(encode, frame),
                    "scikit-learn ColumnTransformer",
                    partial(encode_with_scikit_learn, frame),
                    target=2,
                )
        # The same rows again and again show whether time and memory grow linearly.
        header, rows = mixed(100_000).iloc[:, [1, 5, 9]].to_csv(index=False).split("\n", 1)
        for millions in (1, 10):
            path.write_text(f"{header}\n{rows * 10 * millions}")
            ours, theirs = partial(read_table, path), partial(pd.read_csv, path)
            size = f"{millions}M rows, 3 mixed columns"
            yield Case("read_table", size, ours, "pandas.read_csv", theirs, rounds=1)
