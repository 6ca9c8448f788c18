"""Reading and encoding tables, against pandas and scikit-learn."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder

from benchmarks.harness import Case
from benchmarks.shapes import table
from riskzoo_core import registry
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


def transformer(frame, sparse=False):
    inputs = frame.drop(columns="y")
    numbers = inputs.select_dtypes("number").columns
    steps = [
        ("numbers", SimpleImputer(strategy="median", add_indicator=True), numbers),
        (
            "text",
            OneHotEncoder(handle_unknown="ignore", sparse_output=sparse),
            inputs.columns.difference(numbers),
        ),
    ]
    return ColumnTransformer(steps)


def encode_with_scikit_learn(frame):
    return transformer(frame).fit_transform(frame)


def load(path):
    return registry.get("table", path=path, target="y").load(0)


def load_with_scikit_learn(path):
    train, test = train_test_split(pd.read_csv(path), test_size=0.2, random_state=0)
    fitted = transformer(train, sparse=True)
    return fitted.fit_transform(train), fitted.transform(test)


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
        for size, make in (
            ("500k rows, 13 mixed columns", partial(mixed, 500_000)),
            ("10k rows, 2k columns", partial(table, "columns", 2_000)),
            ("10k rows, 2k levels", partial(table, "levels", 2_000)),
        ):
            make().to_csv(path, index=False)
            ours, theirs = partial(load, path), partial(load_with_scikit_learn, path)
            yield Case("read, split and encode", size, ours, "pandas and scikit-learn", theirs)
        # The same rows again and again show whether time and memory grow linearly.
        header, rows = mixed(100_000).iloc[:, [1, 5, 9]].to_csv(index=False).split("\n", 1)
        for millions in (1, 10):
            path.write_text(f"{header}\n{rows * 10 * millions}")
            ours, theirs = partial(read_table, path), partial(pd.read_csv, path)
            size = f"{millions}M rows, 3 mixed columns"
            yield Case("read_table", size, ours, "pandas.read_csv", theirs, rounds=1)
