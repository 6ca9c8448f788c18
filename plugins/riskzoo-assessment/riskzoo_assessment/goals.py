"""Goals: the one number by which an epoch or a candidate model is chosen."""

import math

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.statistics import metrics
from riskzoo_core import RiskFunctional, intersect

ACCURACIES = tuple(metrics.ACCURACIES)
"""The goals that are not risks, and for which higher is better."""


def goal_score(goal: RiskFunctional | str, outcomes: Outcomes) -> float:
    """Return a risk, or minus an accuracy, so that lower is better. NaN ranks last."""
    metric = metrics.Metric(goal)
    scores = metric.scores(outcomes)
    value = metric.value(scores, intersect(outcomes.groups)[0] if metric.needs_groups else None)
    return math.inf if math.isnan(value) else value
