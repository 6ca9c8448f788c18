"""A rough first fit, which shows what the trees should be given beside the features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from riskzoo_models.boosting.objectives import Mean, Rows
from riskzoo_models.boosting.pairs import Pair, find_pairs
from riskzoo_models.boosting.rounds import Booster, Grower
from riskzoo_models.boosting.trees import Array
from riskzoo_models.boosting.trend import Trend

_PARAMETERS = {"learning_rate": 0.25, "num_leaves": 16, "feature_fraction": 1.0}
_ROUNDS, _MOST_ROWS, _PAIRED_COLUMNS = 40, 50_000, 8
_ROWS_A_SLOPE, _MOST_SLOPES = 20, 50
_MOSTLY_LINEAR = 0.9


def explore(
    features: Array,
    categorical: Sequence[int],
    rows: Rows,
    objective: type[Mean],
    parameters: Mapping[str, Any],
) -> tuple[Trend | None, bool, list[Pair]]:
    """Return a trend in the main columns, whether it rivals trees, and pairs that trees miss."""
    sample = np.sort(np.random.default_rng(0).permutation(len(features))[:_MOST_ROWS])
    features, rows = features[sample], rows.take(sample)
    grower = Grower(features, categorical, rows, objective, {**parameters, **_PARAMETERS})

    def grown(booster: Booster) -> tuple[Array, list[int]]:
        """Return a few trees' scores, and the columns that they use, the most useful first."""
        scores = booster.grow(_ROUNDS).train
        gains = booster.native.feature_importance("gain") if booster.native else np.zeros(0)
        return scores, [int(column) for column in np.argsort(-gains) if gains[column] > 0]

    scores, columns = grown(Booster(grower, np.arange(len(sample))))
    numeric = [column for column in columns if column not in categorical]
    numeric = numeric[: min(len(sample) // _ROWS_A_SLOPE, _MOST_SLOPES)]
    trend, judge, rivals = (
        Trend.over(features, numeric) if numeric else None,
        objective(rows),
        False,
    )
    if trend:
        booster = Booster(grower, np.arange(len(sample)), design=trend.design(features))
        booster.fit_trend()
        losses = [rows.losses(each) for each in (0 * scores, booster.state().train, scores)]
        plain, linear, trees = (judge.score(each, losses[0]) for each in losses)
        if rivals := plain - linear > _MOSTLY_LINEAR * (plain - trees) > 0:
            scores, columns = grown(booster)
    gradients = judge.derivatives(scores)[0].reshape(len(sample), -1)
    return trend, rivals, find_pairs(features, columns[:_PAIRED_COLUMNS], categorical, gradients)
