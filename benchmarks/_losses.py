"""Populations of two models' losses, for measuring how often intervals hold the truth.

The constants of the intervals were set on ``TUNING``. The manual gives coverage on the others.
"""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

LEAKS = """outpdol drugdol suppdol mentdol inpdol totadm inpmis mentvis mdvis notmdvis lnmeddol
binexp"""
TABLES = {
    "california-housing": ("median_house_value", []),
    "motor-claims": ("amount", ["nclaims"]),
    "rand-health": ("meddol", ["zper", *LEAKS.split()]),
    "gss-wages": ("realrinc", []),
    "adult-train": ("hours_per_week", []),
    "nyc-flights": ("arr_delay", ["tailnum"]),
}
MOST_ROWS = 40_000


@dataclass(frozen=True)
class Population:
    """How to draw two models' losses, and their distributions.

    Attributes:
        draw: Maps standard normal numbers of shape (2, n) to losses of that shape.
        losses, weights: Each model's distribution, as a weighted sample.
    """

    draw: Callable[[np.ndarray], np.ndarray]
    losses: np.ndarray
    weights: np.ndarray


def law(loss: Callable[[np.ndarray, np.ndarray], np.ndarray], differing: float = 1) -> Population:
    """Each loss is a function of a normal number and a scale, which is 1.2 for the second model.

    The two models' numbers have correlation 0.8. If ``differing`` is below 1, the second model has
    a loss of its own, with scale 3, on that share of the rows only.
    """
    scales = np.array([[1], [1.2 if differing == 1 else 3]])
    grid = np.linspace(-12, 12, 48_001)
    losses, weights = loss(grid, scales), np.exp(-grid * grid / 2)

    def draw(z: np.ndarray) -> np.ndarray:
        if differing == 1:
            return loss(np.stack([z[0], 0.8 * z[0] + 0.6 * z[1]]), scales)
        # The far digits of a number are as good as independent of it.
        first, own = loss(z, scales)
        return np.stack([first, np.where(1e6 * z[1] % 1 < differing, own, first)])

    if differing < 1:
        losses = np.hstack([losses[[0, 0]], losses])
        weights = np.append((1 - differing) * weights, differing * weights)
    return Population(draw, losses, weights)


def resampled(losses: np.ndarray) -> Population:
    """Rows are drawn with replacement, so the truth is the risk of all of them."""
    losses = losses[:, losses[0].argsort()]
    n = losses.shape[1]
    return Population(lambda z: losses[:, (special.ndtr(z[0]) * n).astype(int)], losses, np.ones(n))


def table(name: str) -> Population:
    """Out-of-fold squared errors of a linear model and of boosted trees."""
    stored = Path(tempfile.gettempdir()) / f"riskzoo-squared-errors-{name}.npy"
    if not stored.exists():
        from sklearn import ensemble, linear_model, model_selection

        target, dropped = TABLES[name]
        rows = pd.read_csv(Path(os.environ["RISKZOO_DATA"]) / f"{name}.csv.gz")
        rows = rows.dropna(subset=target).sample(frac=1, random_state=0).head(MOST_ROWS)
        x = pd.get_dummies(rows.drop(columns=[target, *dropped]), dtype=float)
        x, y = x.fillna(x.median()).to_numpy(), rows[target].to_numpy()
        trees = ensemble.HistGradientBoostingRegressor(early_stopping=True, random_state=0)
        predictions = [
            model_selection.cross_val_predict(model, x, y, cv=2)
            for model in (linear_model.Ridge(solver="svd"), trees)
        ]
        np.save(stored, (predictions - y) ** 2)
    return resampled(np.load(stored))


def lognormal_target(sigma: float) -> Population:
    """Squared errors of the true mean of a lognormal target, and of a prediction 30% above it."""
    feature, noise = np.random.default_rng(0).normal(size=(2, 400_000))
    mean = np.exp(0.5 * feature + sigma**2 / 2)
    return resampled((np.exp(0.5 * feature + sigma * noise) - [mean, 1.3 * mean]) ** 2)


def contaminated(share: float, factor: float) -> Population:
    """Exponential losses, of which a share are larger by a factor."""
    rng = np.random.default_rng(0)
    first = rng.normal(size=400_000)
    z = np.stack([first, 0.8 * first + 0.6 * rng.normal(size=len(first))])
    wild = np.where(np.arange(len(first)) < share * len(first), factor, 1)
    return resampled(wild * exponential(z, np.array([[1], [1.2]])))


def half_normal(z: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return -scale * special.ndtri(special.ndtr(-z) / 2)


def exponential(z: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return -0.2 * scale * special.log_ndtr(-z)


def squared_student(z: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """With 4 degrees of freedom, whose quantiles have a closed form."""
    root = np.sqrt(special.ndtr(-z) * (2 - special.ndtr(-z)))
    return 4 * scale * (np.cos(np.arccos(root) / 3) / root - 1)


def pareto(index: float, contrast: float = 1) -> Population:
    return law(lambda z, scale: (1 + contrast * (scale - 1)) * special.ndtr(-z) ** (-1 / index))


def zero_one(share: float, differing: float = 1) -> Population:
    return law(lambda z, scale: (special.ndtr(-z) < share * scale).astype(float), differing)


TUNING = {
    "exponential": partial(law, exponential),
    "squared normal": partial(law, lambda z, scale: half_normal(z, scale) ** 2),
    "lognormal 1.5": partial(law, lambda z, scale: scale * np.exp(1.5 * z)),
    "Pareto 1.3": partial(pareto, 1.3),
    "Pareto 2": partial(pareto, 2),
    "lognormal target 0.5": partial(lognormal_target, 0.5),
    "2% are 20 times larger": partial(contaminated, 0.02, 20),
    "Pareto 1.3, three times larger": partial(pareto, 1.3, 10),
    "cross-entropy": partial(law, lambda z, scale: np.logaddexp(0, scale * (3 * z - 4.5))),
    "97% are zero": partial(law, lambda z, scale: scale * np.expm1(z - 1.88).clip(0)),
    "differ on 2%": partial(law, exponential, 0.02),
    "california-housing": partial(table, "california-housing"),
    "motor-claims": partial(table, "motor-claims"),
    "gss-wages": partial(table, "gss-wages"),
}
HELD_OUT = {
    "normal": partial(law, lambda z, scale: scale * (z + 1)),
    "half-normal": partial(law, half_normal),
    "0/1": partial(zero_one, 0.06),
    "lognormal": partial(law, lambda z, scale: scale * np.exp(z)),
    "Pareto 3": partial(pareto, 3),
    "Pareto 1.5": partial(pareto, 1.5),
    "Weibull 0.4": partial(law, lambda z, scale: exponential(z, scale) ** 2.5),
    "squared Student 4": partial(law, squared_student),
    "lognormal target": partial(lognormal_target, 1),
    "1% are 50 times larger": partial(contaminated, 0.01, 50),
    "differ on 0.5%": partial(law, half_normal, 0.005),
    "0/1, differ on 0.5%": partial(zero_one, 0.06, 0.005),
    "rand-health": partial(table, "rand-health"),
    "adult-train": partial(table, "adult-train"),
    "nyc-flights": partial(table, "nyc-flights"),
}


@cache
def population(name: str) -> Population:
    return (TUNING | HELD_OUT)[name]()
