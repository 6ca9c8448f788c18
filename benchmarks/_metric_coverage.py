"""How often weighted intervals and those of metrics are wrong.

Run ``python -m benchmarks._metric_coverage [weights] [metrics] [totals] [gaps] [held-out]``. Each
cell is the percentage of draws in which the second model's interval, and then the paired
difference's, excludes the value on two million rows. In brackets is the percentage with an open end
or no interval. No method was adjusted on the cases of ``held-out``.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, ndtri, softmax

from riskzoo_core import assess

Draw = Callable[[np.random.Generator, int], dict[str, Any]]

WEIGHTS = {
    "equal": lambda rng, z: None,
    "lognormal 1": lambda rng, z: rng.lognormal(0, 1, len(z)),
    "lognormal 1.5": lambda rng, z: rng.lognormal(0, 1.5, len(z)),
    "5% weigh 30": lambda rng, z: np.where(rng.random(len(z)) < 0.05, 30.0, 1.0),
    "rising": lambda rng, z: np.exp(0.7 * z + 0.3 * rng.normal(size=len(z))),
    "falling": lambda rng, z: np.exp(-z),
}
"""The last two depend on the normal number behind a row's loss or probability."""

LAWS = {"normal": lambda z: z, "lognormal": lambda z: np.exp(0.8 * z), "0/1": lambda z: z > 1.3}
METRICS = [
    "auc",
    "accuracy",
    "balanced_accuracy",
    "recall",
    "precision",
    "false_positive_rate",
    "brier",
]


def normals(rng: np.random.Generator, n: int, size: int) -> tuple[np.ndarray, Any]:
    """Draw normal numbers that have correlation 0.5 within clusters of this size."""
    if size == 1:
        return rng.normal(size=n), None
    clusters = np.arange(n) // size
    return (rng.normal(size=n) + rng.normal(size=n)[clusters]) / np.sqrt(2), clusters


def losses(law: str, weights: str, size: int, rng: np.random.Generator, n: int) -> dict[str, Any]:
    z, clusters = normals(rng, n, size)
    models = {"a": LAWS[law](z), "b": LAWS[law](0.1 + 0.9 * z + 0.44 * rng.normal(size=n))}
    return {"losses": models, "weights": WEIGHTS[weights](rng, z), "clusters": clusters}


def two_classes(
    offset: float, slope: float, weights: str, size: int, rng: np.random.Generator, n: int
) -> dict[str, Any]:
    z, clusters = normals(rng, n, size)
    true, noisy = offset + slope * z, offset + 0.3 + slope * (0.9 * z + 0.3 * rng.normal(size=n))
    return {
        "targets": rng.random(n) < expit(true),
        "probabilities": {"a": expit(true), "b": expit(noisy)},
        "threshold": float(expit(offset + 0.8 * slope)),
        "weights": WEIGHTS[weights](rng, z),
        "clusters": clusters,
    }


def four_classes(rng: np.random.Generator, n: int) -> dict[str, Any]:
    logits = 1.5 * rng.normal(size=(n, 4)) + [1, 0, 0, -1]
    models = {"a": softmax(logits, 1), "b": softmax(logits + 0.7 * rng.normal(size=(n, 4)), 1)}
    targets = (logits + rng.gumbel(size=(n, 4))).argmax(1)
    return {"targets": targets, "probabilities": models, "classes": range(4)}


def claims(deviation: float, rng: np.random.Generator, n: int) -> dict[str, Any]:
    rates = 0.1 * rng.lognormal(0, 0.5, n)
    amounts = rng.poisson(rates) * rng.lognormal(-(deviation**2) / 2, deviation, n)
    return {"targets": amounts, "predictions": {"a": rates, "b": np.full(n, 0.12)}}


def sampled_by_class(weight: float, rng: np.random.Generator, n: int) -> dict[str, Any]:
    """Draw a survey in which each row that the first model finds safe stands for several."""
    given = two_classes(-1.5, 2, "equal", 1, rng, n)
    return given | {"weights": np.where(given["probabilities"]["a"] < 0.05, weight, 1.0)}


def errors(rates: tuple[float, float], size: int, rng: np.random.Generator, n: int) -> Any:
    z, clusters = normals(rng, n, size)
    other = 0.8 * z + 0.6 * rng.normal(size=n)
    return {
        "losses": {"a": z < ndtri(rates[0]), "b": other < ndtri(rates[1])},
        "clusters": clusters,
    }


def coverage(draw: Draw, n: int, specs: Sequence[str], draws: int) -> dict[str, list[float]]:
    """Return, by measure, the shares that are wrong alone and paired, and the share unbounded."""
    rng, wrong, unbounded = np.random.default_rng([n, len(specs)]), Counter(), Counter()
    many = assess(risks=specs, confidence=None, **draw(rng, 2_000_000)).records()
    for _ in range(draws):
        for row, truth in zip(assess(risks=specs, **draw(rng, n)).records(), many, strict=True):
            low, high, key = row["low"], row["high"], (row["metric"], "versus" in row)
            if row["model"] == "b":
                above = low is not None and low > truth["value"] + 1e-9
                wrong[key] += above or (high is not None and high < truth["value"] - 1e-9)
                unbounded[key] += low is None or high is None
    return {
        spec: [x / draws for x in (wrong[spec, False], wrong[spec, True], unbounded[spec, False])]
        for spec in specs
    }


def cases(part: str) -> Iterator[tuple[str, Draw, int, Sequence[str]]]:
    if part == "weights":
        for law in LAWS:
            for weights, size, n in [
                ("lognormal 1", 1, 200),
                ("lognormal 1.5", 1, 2000),
                ("5% weigh 30", 1, 2000),
                ("rising", 1, 2000),
                ("falling", 1, 500),
                ("lognormal 1", 20, 1000),
            ]:
                name = f"{law}; {weights}" + f"; clusters of {size}" * (size > 1)
                specs = ["mean", "cvar:alpha=0.1", "value_at_risk"][: 2 if law == "0/1" else 3]
                yield name, partial(losses, law, weights, size), n, specs
    if part == "metrics":
        for name, offset, slope, weights, size, n in [
            ("50% positive", 0, 1.5, "equal", 1, 40),
            ("1% positive", -5, 1, "equal", 1, 2000),
            ("AUC 0.98", -6, 5, "equal", 1, 150),
            ("19% positive", -2, 1.5, "lognormal 1", 1, 400),
            ("19% positive", -2, 1.5, "5% weigh 30", 1, 500),
            ("19% positive", -2, 1.5, "falling", 1, 1000),
            ("19% positive", -2, 1.5, "lognormal 1", 20, 1000),
        ]:
            name += f"; {weights}" * (weights != "equal") + f"; clusters of {size}" * (size > 1)
            draw = partial(two_classes, offset, slope, weights, size)
            yield name, draw, n, [*METRICS, "calibration_error", "bias"]
        yield "four classes", four_classes, 300, [*METRICS, "calibration_error"]
    if part == "totals":
        for name, deviation, n in [("counts", 0, 100), ("counts", 0, 2000), ("amounts", 1.5, 2000)]:
            yield name, partial(claims, deviation), n, ["bias"]
    if part == "held-out":
        for name, draw, n in [
            ("8% positive; falling", partial(two_classes, -3, 1.2, "falling", 1), 2500),
            (
                "35% positive; falling; clusters of 5",
                partial(two_classes, -1, 2, "falling", 5),
                800,
            ),
            ("safe rows weigh 5", partial(sampled_by_class, 5), 700),
            ("safe rows weigh 20", partial(sampled_by_class, 20), 3000),
        ]:
            yield name, draw, n, ["auc"]
        for rates, size, n in [
            ((0.19, 0.23), 1, 400),
            ((0.19, 0.23), 10, 1500),
            ((0.22, 0.195), 25, 2000),
        ]:
            name = f"error rates {rates[0]} and {rates[1]}" + f"; clusters of {size}" * (size > 1)
            yield name, partial(errors, rates, size), n, ["cvar:alpha=0.2"]


def claimed_gaps(weights: str, spec: str, draws: int) -> float:
    """Return how often six groups that differ only in their weights are said to differ."""
    rng, claimed = np.random.default_rng(0), 0
    for _ in range(draws):
        given = two_classes(-1, 1.5, "equal", 1, rng, 1200)
        groups, given["probabilities"] = rng.integers(6, size=1200), given["probabilities"]["b"]
        scale, power = 3.0**groups, groups / 5
        given["weights"] = scale * WEIGHTS[weights](rng, groups) ** power
        claimed += "more than chance" in " ".join(assess(None, spec, groups, **given).conclusions())
    return claimed / draws


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["weights", "metrics", "totals", "gaps", "held-out"]
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    for part in options.parts:
        header: Sequence[str] = ()
        for name, draw, n, specs in cases(part):
            if not set(specs) <= set(header):
                header = ["Case", "n", *specs]
                print("\n|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
            cells = [
                f"{100 * one:.1f}, {100 * paired:.1f}" + f" ({100 * rest:.0f})" * (rest > 0.005)
                for one, paired, rest in coverage(draw, n, specs, options.draws).values()
            ]
            print("|", " | ".join([name, f"{n:,}", *cells]), "|", flush=True)
        for spec in ["mean", "auc", "recall"] if part == "gaps" else []:
            share = claimed_gaps("lognormal 1.5", spec, options.draws // 2)
            print(f"A gap in {spec} is claimed in {100 * share:.1f}% of draws.", flush=True)


if __name__ == "__main__":
    main()
