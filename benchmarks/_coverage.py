"""How often 95% intervals hold the true value: ``python -m benchmarks._coverage [RISK]...``.

Two models' losses are increasing functions of normal variables with correlation 0.8. The true risks
come from quadrature over the normal density.
"""

import sys
from collections.abc import Callable

import numpy as np
import torch
from scipy.special import ndtr, ndtri

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.statistics.metrics import Metric
from riskzoo_assessment.statistics.tabulation import tabulate
from riskzoo_core import assess, registry

Law = Callable[[np.ndarray, np.ndarray | float], np.ndarray]

LAWS: dict[str, Law] = {
    "half-normal": lambda z, scale: -scale * ndtri(ndtr(-z) / 2),
    "exponential": lambda z, scale: -0.2 * scale * np.log(ndtr(-z)),
    "lognormal": lambda z, scale: scale * np.exp(z),
    "0/1": lambda z, scale: (ndtr(-z) < 0.06 * scale).astype(float),
}
SCALES = {"a": 1.0, "b": 1.2}
GROUP_SCALES = np.array([1.0, 1.2, 2.0])
INFINITE = {("entropic", "lognormal"), ("evar", "lognormal")}
SAMPLES = 1000
FEWER_SAMPLES = dict.fromkeys(
    ["cressie_read", "evar", "group_balanced", "smooth_cvar", "worst_group"], 500
)


def true_value(metric: Metric, law: Law, scale: float) -> float:
    z = np.linspace(-8, 8, 160_001)
    groups = np.arange(len(z)) % 3
    losses = law(z, scale * (GROUP_SCALES[groups] if metric.needs_groups else 1))
    weights, keywords = torch.tensor(np.exp(-z * z / 2)), metric.keywords(z, groups)
    return float(metric.risk(torch.tensor(losses), weights=weights, **keywords))


def coverage(
    risk: str, law: str, n: int, samples: int, cluster_size: int = 1, seed: int = 0
) -> tuple[float, float, float]:
    """Return the coverage for one model and for the difference, and the share that were given."""
    metric, rng = Metric(risk), np.random.default_rng([seed, n])
    a, b = (true_value(metric, LAWS[law], scale) for scale in SCALES.values())
    truths = np.array([a, b, b - a])
    groups = {"group": np.arange(n) % 3} if metric.needs_groups else {}
    by_group = GROUP_SCALES[groups["group"]] if groups else 1.0
    clusters = np.arange(n) // cluster_size if cluster_size > 1 else None
    bounds = np.empty((samples, 3, 2))
    for sample in range(samples):
        z = rng.normal(size=(2, n))
        if clusters is not None:
            z = (z + rng.normal(size=(2, n))[:, clusters]) / np.sqrt(2)
        z[1] = 0.8 * z[0] + 0.6 * z[1]
        models = {
            name: Outcomes(LAWS[law](row, scale * by_group), groups=groups, clusters=clusters)
            for (name, scale), row in zip(SCALES.items(), z, strict=True)
        }
        rows = tabulate(models, [metric], 0.95, None, "a")[0]
        bounds[sample] = [(row["low"], row["high"]) for row in rows if row["group"] is None]
    given = ~np.isnan(bounds[..., 0])
    held = (bounds[..., 0] <= truths + 1e-9) & (truths - 1e-9 <= bounds[..., 1])
    single = held[:, :2].sum() / max(given[:, :2].sum(), 1)
    return single, held[:, 2].sum() / max(given[:, 2].sum(), 1), given[:, :2].mean()


def cell(risk: str, law: str, n: int, cluster_size: int = 1) -> str:
    if (risk, law) in INFINITE:
        return "infinite"
    # All risks of 0/1 losses err on the same samples, so that column's noise does not average out.
    samples = FEWER_SAMPLES.get(risk, SAMPLES) * (4 if (law, n) == ("0/1", 2000) else 1)
    single, paired, given = coverage(risk, law, n, samples, cluster_size)
    share = f" ({given:.0%} given)" if given < 0.995 else ""
    return f"{100 * single:.1f} / {100 * paired:.1f}{share}" if given else "withheld"


def methods(n: int = 200, resamples: int = 500) -> dict[str, tuple[float, float]]:
    """Set riskzoo's interval for CVaR 0.1 of lognormal losses beside the usual ones."""

    def value_and_error(losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        threshold = np.sort(losses)[..., -(n // 10) - 1, None]
        terms = threshold + 10 * np.maximum(losses - threshold, 0)
        return terms.mean(-1), terms.std(-1, ddof=1) / np.sqrt(n)

    truth = true_value(Metric("cvar:alpha=0.1"), LAWS["lognormal"], 1)
    rng, held = np.random.default_rng(0), {}
    for _ in range(2 * SAMPLES):
        losses = rng.lognormal(size=n)
        value, error = value_and_error(losses)
        values, errors = value_and_error(rng.choice(losses, (resamples, n)))
        ours = assess(losses, "cvar:alpha=0.1").records()[0]
        intervals = {
            "normal": (value - 1.96 * error, value + 1.96 * error),
            "percentile bootstrap": np.quantile(values, [0.025, 0.975]),
            "studentised bootstrap": value
            - error * np.quantile((values - value) / errors, [0.975, 0.025]),
            "riskzoo": (ours["low"], ours["high"]),
        }
        for name, (low, high) in intervals.items():
            held.setdefault(name, []).append((low <= truth <= high, high - low))
    return {name: (np.mean(rows, 0)[0], np.median(rows, 0)[1]) for name, rows in held.items()}


def main(risks: list[str]) -> None:
    torch.set_num_threads(1)
    for n in (2000, 200):
        print(f"\n| n = {n:,} | {' | '.join(LAWS)} |\n|---|{'---|' * len(LAWS)}")
        for risk in risks or registry.names("functionals"):
            print(f"| `{risk}` | {' | '.join(cell(risk, law, n) for law in LAWS)} |", flush=True)
        if not risks or "cvar" in risks:
            cells = " | ".join(cell("cvar", law, n, cluster_size=4) for law in LAWS)
            print(f"| `cvar`, clusters of 4 | {cells} |", flush=True)
    if not risks or "cvar" in risks:
        print("\n| Method | Coverage | Median width |\n|---|---|---|")
        for name, (held, width) in methods().items():
            print(f"| {name} | {100 * held:.1f} | {width:.2f} |")


if __name__ == "__main__":
    main(sys.argv[1:])
