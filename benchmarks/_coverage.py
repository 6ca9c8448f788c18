"""How often 95% statements are wrong: ``python -m benchmarks._coverage [PART]...``.

A statement is wrong if an end that it gives excludes the truth. An open end or a withheld interval
cannot be wrong, so their share stands beside each figure, with the median width. Only public
interface is used, so that any release can be measured.
"""

import argparse
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from benchmarks._losses import HELD_OUT, TABLES, TUNING, population
from riskzoo_core import assess, registry

RISKS = ("mean", "cvar:alpha=0.1")
INFINITE = {("entropic", "lognormal"), ("evar", "lognormal")}
GROUP_SCALES = np.array([1.0, 1.2, 2.0])


@dataclass(frozen=True)
class Score:
    """Shares of the draws, and the median width as a multiple of ``scale``.

    Attributes:
        unbounded: An end is open, or the interval is withheld.
        decided: The interval excludes zero.
    """

    wrong: float
    width: float
    unbounded: float
    decided: float

    @classmethod
    def of(cls, ends: np.ndarray, truths: np.ndarray | float, scale: float) -> "Score":
        low, high = np.where(np.isnan(ends), [-np.inf, np.inf], ends).T
        slack = 1e-9 * scale
        wrong, width = (low > truths + slack) | (high < truths - slack), high - low
        decided = (low > 0) | (high < 0)
        median = np.quantile(width, 0.5, method="lower") / (scale or 1)
        return cls(wrong.mean(), median, np.isinf(width).mean(), decided.mean())

    def __str__(self) -> str:
        return f"{100 * self.wrong:.1f} / {self.width:.3g} / {100 * self.unbounded:.0f}"


def true_values(risk: str, name: str, scales: Sequence[float] | None = None) -> np.ndarray:
    """Return each model's risk. With ``scales`` there is a group for each."""
    function, found = registry.get(risk), population(name)
    copies = np.reshape(scales if scales is not None else [1], (-1, 1))
    keywords = {"weights": torch.tensor(np.tile(found.weights, len(copies)))}
    if scales is not None:
        keywords["groups"] = torch.arange(len(copies)).repeat_interleave(len(found.weights))
    samples = (torch.tensor(copies * losses).ravel() for losses in found.losses)
    return np.array([float(function(losses, **keywords)) for losses in samples])


def coverage(
    name: str,
    n: int,
    draws: int,
    risks: Sequence[str] = RISKS,
    clusters: tuple[int, float] | None = None,
    seed: int = 0,
) -> dict[str, tuple[Score, Score]]:
    """Score, for each risk, the first model's interval and that of the paired difference.

    Args:
        clusters: Their number, and the deviation of the logarithms of their sizes. The normal
            numbers behind two rows of a cluster have correlation 0.5.
    """
    rng, ends = (
        np.random.default_rng([seed, n, *name.encode()]),
        np.empty((draws, 3, len(risks), 2)),
    )
    grouped = "needs_groups" in getattr(registry.get(risks[0]), "traits", ())
    groups = np.arange(n) % 3 if grouped else None
    for draw in range(draws):
        z, codes = rng.normal(size=(2, n)), None
        if clusters:
            sizes = rng.lognormal(0, clusters[1], clusters[0])
            sizes = 1 + rng.multinomial(n - len(sizes), sizes / sizes.sum())
            codes = np.arange(len(sizes)).repeat(sizes)
            z = (z + rng.normal(size=(2, len(sizes)))[:, codes]) / np.sqrt(2)
        a, b = population(name).draw(z) * (GROUP_SCALES[groups] if grouped else 1)
        rows = assess({"a": a, "b": b}, risks, groups, clusters=codes).records()
        ends[draw].flat = np.array([(r["low"], r["high"]) for r in rows if not r["group"]], float)
    scores = {}
    for place, risk in enumerate(risks):
        a, b = true_values(risk, name, GROUP_SCALES if grouped else None)
        one, paired = ends[:, 0, place], ends[:, 2, place]
        scores[risk] = Score.of(one, a, abs(a)), Score.of(paired, b - a, abs(a))
    return scores


def gap_coverage(
    name: str, n: int, groups: int, draws: int, factor: float = 1, risk: str = RISKS[1]
) -> tuple[Score, float]:
    """Score the gap between random groups, one of which has losses ``factor`` times larger.

    Returns:
        The score, and the share of draws whose conclusions put the gap down to more than chance.
    """
    rng, ends, truths, claims = np.random.default_rng([n, groups]), [], [], 0
    truth, scales = true_values(risk, name)[0], np.append(factor, np.ones(groups - 1))
    for _ in range(draws):
        labels = rng.integers(groups, size=n)
        losses = population(name).draw(rng.normal(size=(2, n)))[0] * scales[labels]
        result = assess(losses, risk, labels)
        (gap,) = result.gaps()
        ends.append((gap["low"], gap["high"]))
        truths.append(truth * (scales[int(gap["group"])] - scales[int(gap["versus"])]))
        claims += "more than chance" in result.conclusions()[-1]
    return Score.of(np.array(ends, float), np.array(truths), truth), claims / draws


def available(names: Sequence[str]) -> list[str]:
    return [name for name in names if name not in TABLES or "RISKZOO_DATA" in os.environ]


def tails(draws: int, names: Sequence[str] = tuple(HELD_OUT)) -> Iterator[Sequence[object]]:
    yield "Losses", "n", "Mean", "CVaR", "Difference of means", "of CVaRs", "Verdicts"
    for name in available(names):
        for n in (200, 2000):
            (mean, means), (cvar, cvars) = coverage(name, n, draws).values()
            verdicts = f"{100 * means.decided:.0f}, {100 * cvars.decided:.0f}"
            yield name, n, mean, cvar, means, cvars, verdicts


def tuning(draws: int) -> Iterator[Sequence[object]]:
    return tails(draws, tuple(TUNING))


def clusters(draws: int) -> Iterator[Sequence[object]]:
    yield "Losses", "Clusters", "Spread of sizes", "Mean", "CVaR", "Difference of means", "of CVaRs"
    for name, count, spread in [
        ("normal", 500, 0),
        ("normal", 15, 1),
        ("normal", 15, 2),
        ("normal", 100, 1),
        ("normal", 100, 2),
        ("0/1", 50, 1.5),
        ("lognormal", 50, 1.5),
    ]:
        (mean, means), (cvar, cvars) = coverage(name, 2000, draws, RISKS, (count, spread)).values()
        yield name, count, spread, mean, cvar, means, cvars


def gaps(draws: int) -> Iterator[Sequence[object]]:
    yield "Losses", "Groups", "Gap", "Claimed", "Gap, one group 3 times worse", "Claimed"
    for name in available(["half-normal", "rand-health", "nyc-flights"]):
        for groups in (2, 6, 20, 50):
            # Of 4,000 rows, 50 groups have too few each for a tail.
            risk = RISKS[groups < 50]
            found = [gap_coverage(name, 4000, groups, draws // 3, f, risk) for f in (1, 3)]
            yield (
                name,
                groups,
                *(x for gap, claimed in found for x in (gap, f"{100 * claimed:.1f}")),
            )


def risks(draws: int) -> Iterator[Sequence[object]]:
    names = ["half-normal", "lognormal", "0/1"]
    yield "Risk", "n", *(f"{name}{kind}" for name in names for kind in ("", ", difference"))
    for risk in registry.names("functionals"):
        for n in (200, 2000):
            cells: list[object] = []
            for name in names:
                finite = (risk, name) not in INFINITE
                cells += coverage(name, n, draws // 2, [risk])[risk] if finite else ["infinite"] * 2
            yield f"`{risk}`", n, *cells


def main() -> None:
    parts = {part.__name__: part for part in (tails, clusters, gaps, risks, tuning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("Each cell: % wrong / median width, over the first model's risk / % open or withheld")
    for part in options.parts or parts:
        rows = parts[part](options.draws)
        header = next(rows)
        print(f"\n| {' | '.join(map(str, header))} |\n{'|---' * len(header)}|")
        for row in rows:
            print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
