"""Intervals against SciPy's bootstrap, groups against fairlearn, and very many losses."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy import stats

from benchmarks.harness import Case
from riskzoo_core import assess, registry

PAPER_RISKS = [
    "mean",
    "cvar:alpha=0.1",
    "inverted_cvar:alpha=0.9",
    "trimmed:alpha=0.05",
    "entropic:t=0.5",
    "mean_variance:c=1",
    "human_aligned:a=0.4,b=0.3",
]
BOOTSTRAP = "scipy.stats.bootstrap, percentile, 1,000 resamples"


def seven_risks(losses: np.ndarray, axis: int = -1) -> np.ndarray:
    """The same risks in NumPy, for a multiple of 20 losses. All share one sort."""
    ordered, n = np.sort(losses, axis), losses.shape[axis]
    levels = np.arange(n + 1) / n
    human = np.diff(levels + 2.1 / 0.76 * levels * (levels - 0.4) * (levels - 1))
    mean = ordered.mean(-1)
    return np.stack(
        [
            mean,
            ordered[..., n - n // 10 :].mean(-1),
            ordered[..., : n - n // 10].mean(-1),
            ordered[..., n // 20 : n - n // 20].mean(-1),
            2 * np.log(np.exp(ordered / 2).mean(-1)),
            mean + ordered.var(-1),
            ordered @ human,
        ]
    )


def bootstrap(*samples: np.ndarray) -> object:
    def statistic(first: np.ndarray, *second: np.ndarray, axis: int = -1) -> np.ndarray:
        return seven_risks(first, axis) - sum(seven_risks(other, axis) for other in second)

    options = {"n_resamples": 1000, "batch": 20, "method": "percentile", "vectorized": True}
    return stats.bootstrap(samples, statistic, paired=len(samples) > 1, **options)


def own_risk(losses: torch.Tensor) -> torch.Tensor:
    return losses.mean() + losses.std()


def interval_cases(rng: np.random.Generator) -> Iterator[Case]:
    laws = {
        "exponential": lambda n: rng.exponential(0.5, n),
        "heavy ties": lambda n: rng.poisson(1.0, n) / 2,
        "0/1": lambda n: (rng.random(n) < 0.07).astype(float),
    }
    for law, n in [("exponential", 2000), *((law, 50_000) for law in laws)]:
        losses = laws[law](n)
        ours = partial(assess, losses, PAPER_RISKS)
        np.testing.assert_allclose(
            [row["value"] for row in ours().records()], seven_risks(losses), atol=1e-12
        )
        theirs, size = partial(bootstrap, losses), f"{n:,} losses, {law}"
        target = 10 if n == 50_000 else 2
        yield Case("seven risks with intervals", size, ours, BOOTSTRAP, theirs, target)
    a = laws["exponential"](50_000)
    b = a * rng.lognormal(0, 0.2, len(a))
    yield Case(
        "seven paired differences with intervals",
        "2 x 50,000 losses",
        partial(assess, {"a": a, "b": b}, PAPER_RISKS),
        BOOTSTRAP,
        partial(bootstrap, b, a),
        target=10,
        rounds=2,
    )
    yield Case(
        "a plain function as the risk, with its interval",
        "50,000 losses",
        partial(assess, a, own_risk),
        BOOTSTRAP,
        lambda: stats.bootstrap(
            (a,),
            lambda x, axis: x.mean(axis) + x.std(axis, ddof=1),
            n_resamples=1000,
            batch=20,
            method="percentile",
        ),
        target=10,
    )


def group_cases(rng: np.random.Generator) -> Iterator[Case]:
    try:
        from fairlearn.metrics import MetricFrame
    except ImportError:
        return
    cvar = registry.get("cvar:alpha=0.1")
    metrics = {
        "mean": lambda losses, _: np.mean(losses),
        "cvar": lambda losses, _: float(cvar(np.asarray(losses))),
    }

    def frame(losses: np.ndarray, groups: dict[str, np.ndarray], **options: object) -> object:
        return MetricFrame(
            metrics=metrics, y_true=losses, y_pred=losses, sensitive_features=groups, **options
        ).by_group

    for n, levels in [(2000, (2,)), (50_000, (2, 5)), (50_000, (40, 25)), (1_000_000, (2, 5))]:
        losses = rng.exponential(size=n)
        groups = {
            f"column {place}": rng.choice([f"label {i}" for i in range(count)], n)
            for place, count in enumerate(levels)
        }
        size = f"{n:,} losses, {np.prod(levels):,} groups"
        ours, theirs = partial(assess, losses, groups=groups), partial(frame, losses, groups)
        plain = partial(ours, confidence=None)
        rounds = 3 if n < 1_000_000 else 1
        yield Case(
            "mean and CVaR by group", size, plain, "fairlearn MetricFrame", theirs, 2, rounds
        )
        if n <= 2000:
            resampled = partial(theirs, n_boot=100, ci_quantiles=[0.025, 0.975])
            peer = "fairlearn MetricFrame, 100 resamples"
            yield Case("the same with intervals", size, ours, peer, resampled, 2, rounds=1)


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    yield from interval_cases(rng)
    yield from group_cases(rng)
    for n in (100_000, 1_000_000, 10_000_000):
        ours = partial(assess, rng.exponential(0.5, n), PAPER_RISKS)
        yield Case("seven risks with intervals", f"{n:,} losses", ours, rounds=2)
