"""The search for segments against sliceline on Adult, and on a million rows.

``python -m benchmarks.segments [held-out] [planted] [gates] [bound]`` prints how bad the segments
are on held-out rows, how often planted ones are found, how often a gate passes that should not, and
how tight the distribution-free bound is.
"""

import os
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks import _real_tables
from benchmarks.harness import Case
from riskzoo_core import assess

LAWS = {
    "exponential": stats.expon(),
    "squared normal": stats.chi2(1),
    "lognormal": stats.lognorm(1),
    "Pareto 3": stats.pareto(3),
    "Pareto 1.5": stats.pareto(1.5),
}


def segments(losses: np.ndarray, features: pd.DataFrame, risk: str | None = None) -> list[dict]:
    return assess(losses, risk, features=features).segments()


def adult() -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame, np.ndarray]:
    """Return the training and the test features, with LightGBM's out-of-fold log losses."""
    from lightgbm import LGBMClassifier
    from sklearn.model_selection import cross_val_predict

    table = _real_tables.load("adult")
    rows, n = pd.concat([table.train, table.test], ignore_index=True), len(table.train)
    features, truth = table.features(rows), pd.factorize(rows[table.target])[0]
    model = LGBMClassifier(verbose=-1, n_jobs=1)
    shares = cross_val_predict(model, features, truth, cv=3, method="predict_proba")
    losses = -np.log(shares[np.arange(len(rows)), truth])
    return features[:n], losses[:n], features[n:], losses[n:]


def deciles(frame: pd.DataFrame, like: pd.DataFrame) -> np.ndarray:
    """Sliceline takes only categories, so numbers are binned for it, outside the timing."""
    return np.column_stack(
        [
            frame[name].cat.codes
            if frame[name].dtype == "category"
            else np.unique(np.quantile(like[name], np.arange(1, 10) / 10)).searchsorted(frame[name])
            for name in frame
        ]
    )


def slices(codes: np.ndarray, losses: np.ndarray, alpha: float = 0.95):
    from sliceline.slicefinder import Slicefinder

    return Slicefinder(alpha, k=3, max_l=3, min_sup=0.01, verbose=False).fit(codes, losses)


def mixed_table(rng: np.random.Generator, n: int, width: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return numbers, whole numbers and text, and 5% of the rows that meet three conditions."""
    levels = pd.array([f"level {k}" for k in range(8)])
    draws = (lambda: rng.normal(size=n), lambda: rng.integers(18, 90, n))
    draws += (lambda: levels.take(rng.integers(8, size=n)),)
    frame = pd.DataFrame({f"c{k}": draws[k % 3]() for k in range(width)}, copy=False)
    truth = (frame.c0 > 0.06) & frame.c1.between(40, 69) & frame.c2.isin(levels[:2])
    return frame, truth.to_numpy()


def cases() -> Iterator[Case]:
    if "RISKZOO_DATA" in os.environ and find_spec("sliceline"):
        features, losses, *_ = adult()
        theirs = partial(slices, deciles(features, features), losses)
        ours = partial(segments, losses, features, "mean")
        yield Case("segments of three conditions", "Adult", ours, "sliceline", theirs, 10, rounds=1)
    rng = np.random.default_rng(0)
    frame, truth = mixed_table(rng, 1_000_000, 50)
    ours = partial(segments, rng.exponential(1 + 2 * truth), frame)
    yield Case("segments of three conditions", "1,000,000 rows of 50 columns", ours, rounds=1)


def print_held_out() -> None:
    features, losses, others, held = adult()
    first = {"riskzoo": others.eval(segments(losses, features, "mean")[0]["rule"])}
    for alpha in (0.95, 0.99, 1):
        found = slices(deciles(features, features), losses, alpha)
        first[f"sliceline, alpha {alpha}"] = found.transform(deciles(others, features))[:, 0] > 0
    for name, rows in first.items():
        loss = f"{held[rows].mean():.3f} +- {stats.sem(held[rows]):.3f}"
        print(f"{name}: {rows.mean():.1%} of the held-out rows, loss {loss}")


def print_planted(rng: np.random.Generator) -> None:
    for name, law in LAWS.items():
        overlaps = []
        for _ in range(100):
            frame, truth = mixed_table(rng, 15_000, 10)
            found = segments(law.rvs(15_000, random_state=rng) * (1 + 2 * truth), frame)
            rows = frame.eval(found[0]["rule"]) if found else ~truth
            overlaps.append((rows & truth).sum() / (rows | truth).sum())
        false = [bool(segments(law.rvs(15_000, random_state=rng), frame)) for _ in range(200)]
        print(
            f"{name}: overlap of 80% in {np.mean(np.array(overlaps) >= 0.8):.0%} of draws (median "
            f"{np.median(overlaps):.0%}); any segment in shuffled losses in {np.mean(false):.1%}"
        )


def print_gates(rng: np.random.Generator, draws: int = 1000) -> None:
    for name, law in LAWS.items():
        truths = {"mean": law.mean(), "cvar:alpha=0.1": 10 * law.expect(lb=law.isf(0.1))}
        for n in (200, 2000):
            passed = dict.fromkeys(truths, 0)
            for losses in law.rvs((draws, n), random_state=rng):
                result = assess(losses, "mean")
                for risk, truth in truths.items():
                    (gate,) = result.gates(f"{risk}<={truth * (1 - 1e-6)}")
                    passed[risk] += gate["status"] == "passes"
            rates = ", ".join(f"{risk} {count / draws:.1%}" for risk, count in passed.items())
            print(f"{name}, {n} rows: a gate just under the truth passes for {rates}")


def print_bound(rng: np.random.Generator, draws: int = 300) -> None:
    risk = "cvar:alpha=0.1"
    for name, law in {"Beta(1, 9)": stats.beta(1, 9), "uniform": stats.uniform()}.items():
        truth = 10 * law.expect(lb=law.isf(0.1))
        for n in (500, 2000):
            samples = law.rvs((draws, n), random_state=rng)
            bounds = np.array([assess(x, risk, max_loss=1).records()[-1]["value"] for x in samples])
            wrong = np.mean(bounds < truth)
            print(
                f"{name}, {n} rows: truth {truth:.3f}, bound {bounds.mean():.3f}, wrong {wrong:.1%}"
            )


if __name__ == "__main__":
    parts = {"held-out": print_held_out}
    parts |= {"planted": partial(print_planted, np.random.default_rng(0))}
    parts |= {"gates": partial(print_gates, np.random.default_rng(0))}
    parts |= {"bound": partial(print_bound, np.random.default_rng(0))}
    for part in sys.argv[1:] or parts:
        parts[part]()
