"""Goals: the one number by which an epoch or a candidate model is chosen."""

import math

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.statistics import metrics
from riskzoo_core import RiskFunctional

ACCURACIES = tuple(metrics.ACCURACIES)
"""The goals that are not risks, and for which higher is better."""


def goal_score(goal: RiskFunctional | str, outcomes: Outcomes) -> float:
    """Return a risk, or minus an accuracy, so that lower is better. NaN ranks last."""
    metric = metrics.as_metric(goal)
    value = metric.value(metric.scores(outcomes), metric.groups(outcomes))
    return math.inf if math.isnan(value) else value
