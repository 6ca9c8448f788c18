"""A rough first fit, which shows what the trees should be given beside the features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from riskzoo_models.boosting.booster import Booster, TrainingSet
from riskzoo_models.boosting.objectives import Mean, Targets
from riskzoo_models.boosting.pairs import Pair, find_pairs
from riskzoo_models.boosting.trees import Array, has_many_classes
from riskzoo_models.boosting.trend import Design, Trend

_PARAMETERS = {"learning_rate": 0.25, "num_leaves": 16, "feature_fraction": 1.0}
_ROUNDS, _ROUNDS_FOR_MANY_CLASSES = 40, 4
_MOST_ROWS, _PAIRED_COLUMNS = 50_000, 8
_ROWS_A_SLOPE = 20
# Every fold holds a copy of the trend's columns, and each step on it costs their square.
_ALWAYS_AFFORDABLE, _MOST_SLOPES, _MOST_TREND_CELLS = 50, 500, 20_000_000
_MOSTLY_LINEAR, _MOSTLY_LINEAR_IF_WIDE = 0.9, 0.65


class Pilot(NamedTuple):
    """What the rough fit found.

    Attributes:
        trend: In the main columns, without slopes.
        use_trend: Whether the trees should start from it.
        pairs: Features of two columns that explain what the fit missed.
    """

    trend: Trend | None
    use_trend: bool
    pairs: list[Pair]


def fit_pilot(
    features: Array,
    categorical: Sequence[int],
    rows: Targets,
    objective: type[Mean],
    parameters: Mapping[str, Any],
) -> Pilot:
    """Grow a few trees on a sample of the rows, and set a linear trend against them."""
    affordable = np.clip(_MOST_TREND_CELLS // len(features), _ALWAYS_AFFORDABLE, _MOST_SLOPES)
    sample = np.sort(np.random.default_rng(0).permutation(len(features))[:_MOST_ROWS])
    features, rows, every_row = features[sample], rows.take(sample), np.arange(len(sample))
    data = TrainingSet(features, categorical, rows, objective, {**parameters, **_PARAMETERS})
    rounds = _ROUNDS_FOR_MANY_CLASSES if has_many_classes(len(data.directions)) else _ROUNDS

    def grow(booster: Booster) -> tuple[Array, list[int]]:
        """Return a few trees' scores, and the columns that they use, the most useful first."""
        scores = booster.grow(rounds).train
        gains = booster.native.feature_importance("gain") if booster.native else np.zeros(0)
        return scores, [int(column) for column in np.argsort(-gains) if gains[column] > 0]

    scores, columns = grow(Booster(data, every_row))
    numeric = [column for column in columns if column not in categorical]
    if is_wide := len(numeric) > _ALWAYS_AFFORDABLE:
        # These few trees cannot have reached every column that matters.
        numeric += sorted(set(range(features.shape[1])) - {*columns, *categorical})
    numeric = numeric[: min(len(sample) // _ROWS_A_SLOPE, affordable)]
    trend = Trend.over(features, numeric) if numeric else None
    training, use_trend = objective(rows), False
    if trend:
        booster = Booster(data, every_row, design=Design(trend.values(features)))
        booster.fit_trend()
        losses = [rows.losses(each) for each in (0 * scores, booster.snapshot().train, scores)]
        constant, linear, trees = (training.score(each, losses[0]) for each in losses)
        # With many columns to choose from, more of the trees' gain is fitted noise.
        share = _MOSTLY_LINEAR_IF_WIDE if is_wide else _MOSTLY_LINEAR
        if use_trend := constant - linear > share * (constant - trees) > 0:
            scores, columns = grow(booster)
    gradients = training.derivatives(scores)[0].reshape(len(sample), -1)
    pairs = find_pairs(features, columns[:_PAIRED_COLUMNS], categorical, gradients)
    return Pilot(trend, use_trend, pairs)
