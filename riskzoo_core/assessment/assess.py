"""Judging per-example losses under several risks."""

from collections.abc import Sequence

import numpy as np

from riskzoo_core import registry
from riskzoo_core.assessment.result import Assessment
from riskzoo_core.goals import goal_score
from riskzoo_core.groups import intersect
from riskzoo_core.outcomes import Outcomes
from riskzoo_core.protocols import RiskFunctional
from riskzoo_core.records import record


def assess(
    losses: Outcomes,
    risks: Sequence[RiskFunctional | str],
    confidence: float | None = 0.95,
    *,
    model: str | None = None,
    split: str | None = None,
) -> Assessment:
    """Evaluate each risk on all rows and on each group."""
    parts: dict[str | None, Outcomes] = {None: losses}
    if losses.groups:
        codes, names = intersect(losses.groups)
        for code, name in enumerate(names):
            rows = np.flatnonzero(codes == code)
            correct = None if losses.correct is None else losses.correct[rows]
            parts[name] = Outcomes(losses.losses[rows], correct, groups={"": codes[rows]})
    return Assessment(
        [
            record(
                model,
                split,
                group,
                registry.spec_of(risk),
                goal_score(risk, part) * (-1 if risk == "accuracy" else 1),
                n=len(part.losses),
            )
            for group, part in parts.items()
            for risk in risks
        ]
    )
