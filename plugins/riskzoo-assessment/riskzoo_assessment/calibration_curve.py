"""The calibration curve: how often the rows that got a probability turned out positive."""

from dataclasses import replace

import numpy as np

from riskzoo_assessment.metrics.calibration import forecasts
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.records import Record
from riskzoo_assessment.statistics.metrics import MetricMeasure
from riskzoo_assessment.statistics.tabulation import tabulate
from riskzoo_core import RiskzooError
from riskzoo_functionals import numbered


def calibration_curve(
    outcomes: Outcomes, bins: int, confidence: float | None, split: str | None, model: str | None
) -> list[Record]:
    """Pool the rows by predicted probability, in bins of about equal size, from the lowest."""
    if not 1 <= bins <= 1000:
        raise RiskzooError(f"bins must be between 1 and 1000, not {bins}.")
    rows = MetricMeasure.own("calibration_error").rows(outcomes)
    predicted, actual = forecasts(rows)
    counted = rows.weights > 0
    edges = np.quantile(predicted[counted], np.linspace(0, 1, bins + 1)[1:-1])
    kept, predicted = outcomes.take(np.flatnonzero(counted)), predicted[counted]
    codes, weights = numbered(np.searchsorted(edges, predicted)), rows.weights[counted]
    # A bin's share of positive rows is the accuracy of always predicting that class.
    binned = replace(kept, correct=actual[counted] > 0, groups={"bin": codes}, min_group_size=1)
    found = tabulate({model: binned}, [MetricMeasure.own("accuracy")], confidence, split, model)[0]
    means = np.bincount(codes, weights * predicted) / np.bincount(codes, weights)
    return [
        {"model": model, "split": split, "predicted": float(mean), "observed": row["value"]}
        | {key: row[key] for key in ("low", "high", "n")}
        for mean, row in zip(means, found[1:], strict=True)
    ]
