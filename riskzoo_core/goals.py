"""Goals: the one number by which an epoch or a candidate model is chosen."""

import math

import numpy as np
import torch

from riskzoo_core import registry
from riskzoo_core.errors import RiskzooError
from riskzoo_core.groups import intersect
from riskzoo_core.outcomes import Outcomes
from riskzoo_core.protocols import RiskFunctional, traits_of

ACCURACIES = ("accuracy", "worst_group_accuracy")
"""The goals that are not risks, and for which higher is better."""


def goal_score(goal: RiskFunctional | str, outcomes: Outcomes) -> float:
    """Return a risk, or minus an accuracy, so that lower is better. NaN ranks last."""
    if goal in ACCURACIES:
        if outcomes.correct is None:
            raise RiskzooError(f"{goal} needs a target that holds classes.")
        if goal == "accuracy":
            return -float(outcomes.correct.mean())
        codes = _group_codes(goal, outcomes)
        return -float(np.min(np.bincount(codes, outcomes.correct) / np.bincount(codes)))
    risk = registry.as_risk(goal)
    keywords = {}
    if "needs_groups" in traits_of(risk):
        keywords["groups"] = torch.from_numpy(_group_codes(goal, outcomes))
    value = float(risk(torch.tensor(outcomes.losses), **keywords))
    return math.inf if math.isnan(value) else value


def _group_codes(goal: RiskFunctional | str, outcomes: Outcomes) -> np.typing.NDArray[np.int64]:
    if not outcomes.groups:
        raise RiskzooError(f"{registry.spec_of(goal)} needs groups. Name a column with --group.")
    return intersect(outcomes.groups)[0]
