"""How much more time and memory ten times the input costs.

Run ``python -m benchmarks._growth [TEXT]`` for the jobs whose command holds that text. Each size
runs in a new process, after a warm-up on a tiny table, so that start-up hides none of the growth.
Times are CPU seconds, so that idle cores hide none either.
"""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from benchmarks.harness import Case, Measurement, measure
from riskzoo_core.cli.app import build_app

TRAIN = "train table.csv --target y --out run --overwrite"
COMPARE = "compare table.csv --target y --jobs 1"
EVALUATE = "evaluate predictions.csv --target y"
PREDICT = "predict run table.csv --out new.csv --overwrite"
SHAPES = {"rows": 50_000, "columns": 200, "levels": 200, "classes": 50}
JOBS = {
    TRAIN: SHAPES,
    f"{TRAIN} --risk cvar": SHAPES,
    f"{TRAIN} --risk worst_group --group group": {"groups": 20},
    f"{TRAIN} --risk cvar --model boosted": SHAPES | {"columns": 20, "classes": 3},
    COMPARE: {"rows": 20_000, "columns": 20, "levels": 200, "classes": 3},
    f"{COMPARE} --group group": {"groups": 10},
    PREDICT: {"rows": 100_000},
    EVALUATE: {"rows": 100_000, "classes": 10, "models": 2},
    f"{EVALUATE} --group group": {"groups": 100},
}
MOST_GROWTH = {"columns": 30}


def write_files(rows=10_000, columns=10, levels=5, classes=0, groups=2, models=1):
    """Write a table with heavy-tailed noise or overlapping classes, and predictions for it."""
    random = np.random.default_rng(0)
    x, level = random.normal(size=(rows, columns)), random.integers(levels, size=rows)
    outputs = x @ random.normal(size=(columns, classes or 1)) / np.sqrt(columns)
    outputs += random.normal(size=(levels, classes or 1))[level] / 2
    frame = pd.DataFrame(x.round(3)).add_prefix("x")
    frame["level"] = [f"l{code}" for code in level]
    frame["group"] = [f"g{code}" for code in random.integers(groups, size=rows)]
    if classes:
        frame["y"] = [
            f"c{code}" for code in (outputs + random.gumbel(size=outputs.shape)).argmax(1)
        ]
    else:
        frame["y"] = (outputs[:, 0] + random.standard_t(5, rows) / 2).round(3)
    frame.to_csv("table.csv", index=False)
    predictions = {}
    for model in range(models):
        guess = outputs + random.normal(size=outputs.shape) / 10
        if classes:
            shares = np.exp(guess) / np.exp(guess).sum(1, keepdims=True)
            predictions |= {f"m{model}_c{code}": shares[:, code] for code in range(classes)}
        else:
            predictions[f"m{model}"] = guess[:, 0]
    both = pd.concat([frame, pd.DataFrame(predictions).round(6)], axis=1)
    both.to_csv("predictions.csv", index=False)


def run(line: str) -> None:
    result = CliRunner().invoke(build_app(), line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def cost(line: str, dimension: str, size: int) -> Measurement:
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        for shape in ({"rows": 300, "classes": 3 * (dimension == "classes")}, {dimension: size}):
            write_files(**shape)
            if line == PREDICT:
                run(TRAIN)
            models = range(shape.get("models", 1) * line.startswith(EVALUATE))
            whole = " --prediction m".join([line, *map(str, models)])
            start = time.process_time()
            result = measure(Case(line, dimension, partial(run, whole), rounds=1))
            seconds = time.process_time() - start
    return replace(result, ours=seconds)


def in_new_process(*arguments) -> Measurement:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(cost, *arguments).result()


def main(match: str = "") -> None:
    print(
        "| Command | Input | Seconds | Growth | Extra MB | Growth | Target |\n" + "|---" * 7 + "|"
    )
    for line, sizes in JOBS.items():
        for dimension, size in sizes.items():
            if match not in f"{line} {dimension}":
                continue
            small, large = (in_new_process(line, dimension, count) for count in (size, 10 * size))
            slower, larger = large.ours / small.ours, large.peak_bytes / max(small.peak_bytes, 1)
            most = MOST_GROWTH.get(dimension, 15)
            print(
                f"| {line} | {size:,}, {10 * size:,} {dimension} "
                f"| {small.ours:.2f}, {large.ours:.2f} | {slower:.1f} "
                f"| {small.peak_bytes / 1e6:.0f}, {large.peak_bytes / 1e6:.0f} | {larger:.1f} "
                f"| {most}{' missed' * (max(slower, larger) > most)} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
