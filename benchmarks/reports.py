"""Writing the report of two models, with groups, segments and a gate."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness import Case
from riskzoo_core import assess


def assess_and_write(path: Path, **columns: object) -> None:
    assess(**columns).write_report(path, "mean<=baseline+2%")


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    with TemporaryDirectory() as folder:
        for n in (2000, 1_000_000):
            features = pd.DataFrame(rng.normal(size=(n, 10)), columns=list("abcdefghij"))
            targets, noise = rng.normal(0, 100, n), np.where(features["a"] > 1, 16, 8)
            ours = partial(
                assess_and_write,
                Path(folder) / "report.html",
                targets=targets,
                predictions={"old": rng.normal(targets, 10), "new": rng.normal(targets, noise)},
                groups=rng.integers(0, 8, n),
                features=features,
            )
            size = f"{n:,} rows, 10 features, 8 groups"
            yield Case("assess two models and write the report", size, ours, rounds=2)
