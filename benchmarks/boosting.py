"""Boosted trees and ``compare`` on real tables. It needs ``RISKZOO_DATA`` and CatBoost."""

import os
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from benchmarks._real_tables import divided, fit_catboost, load, read
from benchmarks.harness import Case
from riskzoo_core import registry
from riskzoo_experiments import compare
from riskzoo_models.boosting.pairs import with_pairs
from riskzoo_models.boosting.trees import import_lightgbm
from riskzoo_training import Settings, fit, load_data


def fit_boosted(table):
    data = load_data(table.dataset(), "boosted", (), None, 0)
    return fit(data, "cvar:alpha=0.1", "auto", "boosted", Settings())


def prediction(table) -> Case:
    """Each call gets rows in another order, since the model remembers its latest answers."""
    run, rng = fit_boosted(table), np.random.default_rng(0)
    model, frame = run.predictor.model, pd.concat([table.test] * 3)
    features = run.encoder.inputs(frame).double().numpy()
    first = np.column_stack([features, model.first.outputs(features)])
    stages = (model.first, with_pairs(features, model.first.pairs)), (model.correction, first)
    booster = import_lightgbm().Booster
    jobs = [(booster(model_str=t), rows) for stage, rows in stages for t in stage.boosters if t]
    return Case(
        "Run.predict, boosted",
        f"{len(frame):,} rows of a DataFrame",
        lambda: run.predict(frame.iloc[rng.permutation(len(frame))]),
        "LightGBM, the same trees on arrays",
        lambda: [trees.predict(rows) for trees, rows in jobs],
        target=1 / 1.5,
    )


def compare_flights(rows: int) -> None:
    """Past the table's 327,346 flights, some are drawn twice."""
    flights = read("nyc-flights").drop(columns="tailnum")
    extra = flights.sample(max(rows - len(flights), 0), random_state=0)
    frame = pd.concat([flights, extra]).sample(rows, random_state=0)
    str(compare(registry.get("table", path=frame, target="arr_delay")))


def cases() -> Iterator[Case]:
    if "RISKZOO_DATA" not in os.environ:
        return
    fit_boosted(divided(read("california-housing")[:200], "median_house_value"))
    for name in ("california", "wages", "flights", "rand"):
        table = load(name)
        yield Case(
            "boosted fit under CVaR",
            f"{name}, {len(table.train):,} rows",
            partial(fit_boosted, table),
            "default CatBoost",
            partial(fit_catboost, table),
            target=2,
            rounds=1,
        )
    yield prediction(load("california"))
    yield Case(
        "compare, default, at ten times the rows",
        "400,000 flights",
        partial(compare_flights, 400_000),
        "itself on 40,000",
        partial(compare_flights, 40_000),
        target=1 / 12,
        rounds=1,
    )
