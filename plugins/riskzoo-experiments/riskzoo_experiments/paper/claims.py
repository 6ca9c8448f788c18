"""The paper's claims that hold, as tests of our own results.

A tolerance must allow for the seed, and so may pass a model that ignored its risk. These compare
our models with one another instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

from riskzoo_experiments.paper.results import StudyResults

_NOISES = (0.2, 0.3, 0.4, 0.8)
_ROBUST = ("inverted_cvar", "trimmed")
_MILD = ("entropic", "human", "mean_variance")
_CVAR_METHODS = ("first_order", "trunc_cvar", "soft_cvar", "ada_cvar")


class Claim(NamedTuple):
    """A sentence about a study, and its test."""

    text: str
    holds: Callable[[StudyResults], bool]


def _values(
    found: StudyResults, metric: str, split: str = "test", noise: float | None = None
) -> dict[str, float]:
    """Return a metric for each model. That of a failed model is NaN, which satisfies nothing."""
    values = {row: found.value(noise, row, split, metric) for row in found.study.trained}
    return {row: math.nan if value is None else value for row, value in values.items()}


def _lowest(values: dict[str, float], *rows: str) -> bool:
    return all(values[row] < values[other] for row in rows for other in values.keys() - set(rows))


def _highest(values: dict[str, float], *rows: str) -> bool:
    return _lowest({row: -value for row, value in values.items()}, *rows)


def _beat_the_mean(values: dict[str, float], *rows: str) -> bool:
    return all(values[row] < values["expected"] for row in rows)


def _over_the_mean(values: dict[str, float], row: str) -> float:
    return values[row] / values["expected"]


def _steps(found: StudyResults) -> dict[str, float]:
    return {row: fmean(found.steps(row) or [math.nan]) for row in found.study.trained}


def _lie_between(values: dict[str, float]) -> bool:
    return all(
        (values[row] - values["cvar"]) * (values[row] - values["expected"]) < 0 for row in _MILD
    )


def _near_the_optimum(values: dict[str, float]) -> bool:
    return all(abs(values[row] / values["newton"] - 1) < 0.001 for row in _CVAR_METHODS)


def _best_as_printed(values: dict[str, float], row: str) -> bool:
    """Whether no model is ahead by as much as the last digit that the paper prints."""
    return all(values[row] < value + 0.01 for value in values.values())


_OWN_RISK = Claim(
    "Each model is the best under the risk that it was trained on",
    lambda f: all(_best_as_printed(_values(f, risk, "train"), risk) for risk in f.study.risks),
)

CLAIMS = {
    "noisy_labels_shift": [
        Claim(
            "Entropic risk gives a lower clean test loss than the mean",
            lambda f: all(
                _beat_the_mean(_values(f, "expected", noise=k), "entropic") for k in _NOISES
            ),
        ),
        Claim(
            "So do trimmed risk and inverted CVaR, up to noise 0.4",
            lambda f: all(
                _beat_the_mean(_values(f, "expected", noise=k), *_ROBUST) for k in _NOISES[:3]
            ),
        ),
        Claim(
            "CVaR predicts almost even odds",
            lambda f: all(
                abs(_values(f, "expected", noise=k)["cvar"] - math.log(2)) < 0.09 for k in _NOISES
            ),
        ),
        Claim(
            "CVaR is the least accurate at noise 0.3 and 0.4",
            lambda f: all(_lowest(_values(f, "accuracy", noise=k), "cvar") for k in (0.3, 0.4)),
        ),
        Claim(
            "Mean-variance stops first, and trimmed risk and inverted CVaR last",
            lambda f: _lowest(_steps(f), "mean_variance") and _highest(_steps(f), *_ROBUST),
        ),
    ],
    # The paper's factors are about 3, 2 and 2.75. Each varies by a third between seeds.
    "covariate_shift": [
        Claim(
            "CVaR has over twice the accuracy of the mean",
            lambda f: _over_the_mean(_values(f, "accuracy"), "cvar") > 2,
        ),
        Claim(
            "CVaR has under two thirds of the mean's loss",
            lambda f: _over_the_mean(_values(f, "expected"), "cvar") < 2 / 3,
        ),
        Claim(
            "CVaR has under half of the mean's CVaR",
            lambda f: _over_the_mean(_values(f, "cvar"), "cvar") < 1 / 2,
        ),
    ],
    "minority_group": [
        _OWN_RISK,
        Claim(
            "CVaR is the best for the minority and the worst for the majority",
            lambda f: (
                _lowest(_values(f, "minority"), "cvar") and _highest(_values(f, "majority"), "cvar")
            ),
        ),
        Claim(
            "Entropic, human-aligned and mean-variance lie between it and the mean",
            lambda f: _lie_between(_values(f, "minority")) and _lie_between(_values(f, "majority")),
        ),
        Claim(
            "Inverted CVaR and trimmed risk favour the majority, and stop last",
            lambda f: _lowest(_values(f, "majority"), *_ROBUST) and _highest(_steps(f), *_ROBUST),
        ),
    ],
    "label_shift_regression": [
        _OWN_RISK,
        Claim(
            "Entropic risk, inverted CVaR and trimmed risk beat the mean on the test rows",
            lambda f: all(
                _beat_the_mean(_values(f, metric), "entropic", *_ROBUST)
                for metric in f.study.risks.keys() - {"mean_variance"}
            ),
        ),
    ],
    "optimizers_minority_group": [
        Claim(
            "The four CVaR methods come within 0.1% of the exact solver",
            lambda f: _near_the_optimum(_values(f, "cvar", "train")),
        ),
    ],
}
"""The claims of each study."""
