"""Whether the models meet their requirements, by one-sided bounds that all hold together."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from riskzoo_assessment.gates.margins import beyond_margin, beyond_own_margin
from riskzoo_assessment.gates.requirement import Requirement
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.records import HEAVY_TAIL, Record, defined, record
from riskzoo_assessment.statistics.bounds import upper_bounds
from riskzoo_assessment.statistics.estimates import FEWEST_ROWS
from riskzoo_assessment.statistics.intervals import Interval, critical_value
from riskzoo_assessment.statistics.measures import Measure
from riskzoo_assessment.statistics.risks import RiskMeasure
from riskzoo_assessment.statistics.tabulation import Tabulation
from riskzoo_core import RiskzooError

REQUIREMENT = "requirement "
"""Starts the ``metric`` of a gate's record."""

_STATUSES = ("passes", "undecided", "fails")
_CHANCE_OF_DECIDING = 0.8
# Upper bounds on skewed losses miss up to a quarter more often than they should.
_SPENT = 0.8


@dataclass(frozen=True)
class _Check:
    """One requirement on all rows or on one group. Lower is better, whichever way it faces.

    Attributes:
        excess: The value minus the limit.
        ends: The bounds on the excess.
    """

    group: str | None
    n: int
    value: float
    baseline_value: float | None
    excess: float
    ends: Interval
    reason: str | None

    @property
    def status(self) -> str:
        return "passes" if self.ends[1] <= 0 else "fails" if self.ends[0] > 0 else "undecided"

    @property
    def severity(self) -> tuple[int, float]:
        """Order checks by status, and then by how near they are to a worse one."""
        margin = self.ends[0 if self.status == "fails" else 1]
        return _STATUSES.index(self.status), margin


def judge(
    requirements: Sequence[Requirement],
    models: Mapping[Any, Outcomes],
    baseline: str | None,
    confidence: float,
    split: str | None,
    max_loss: float | None,
    is_own_baseline: bool,
) -> list[Record]:
    """Return a record for each requirement and each model but the baseline, unless that is alone.

    The records share the significance level. Within one, no group can pass it for the others, but
    any can fail it, so the groups share the level of a failure.
    """
    for requirement in requirements:
        requirement.check_suits(models[baseline], len(models))
    judged = [name for name in models if name != baseline] or [baseline]
    significance = _SPENT * (1 - confidence) / max(len(requirements) * len(judged), 1)
    found = []
    for name in judged:
        against = None if is_own_baseline else models[baseline]
        for requirement in requirements:
            with np.errstate(all="ignore"):
                checks = _checks(requirement, models[name], against, significance, max_loss)
            row = _as_record(requirement, checks, significance, name, split)
            found.append(row | {"baseline": baseline if requirement.against_baseline else None})
    return found


def _checks(
    requirement: Requirement,
    outcomes: Outcomes,
    baseline: Outcomes | None,
    significance: float,
    max_loss: float | None,
) -> list[_Check]:
    measure, side = requirement.measure, requirement.side
    if not (requirement.every_group or measure.needs_groups):
        outcomes = replace(outcomes, groups={})
    table = Tabulation(outcomes, 1 - 2 * significance, None, max_loss)
    own = against = table.estimates(outcomes, [measure])[0]
    sign, bases = measure.sign(outcomes), None
    if requirement.against_baseline and baseline is None:
        bases, against = own, beyond_own_margin(own, sign * requirement.share)
    elif requirement.against_baseline and baseline is not None:
        bases = table.estimates(baseline, [measure])[0]
        against = beyond_margin(measure, own, bases, sign * requirement.share)
    places = range(1, len(own)) if requirement.every_group else [0]
    turn, limit, checks = side * sign, side * requirement.amount, []
    for place in places:
        one = against[place]
        low = min(turn * end for end in one.bounds(significance / len(places)))
        high = max(turn * end for end in one.bounds(significance))
        if max_loss is not None and bases is None and high >= max_loss:
            rows = outcomes.take(table.groups.members[place - 1]) if place else outcomes
            high = min(high, _distribution_free(measure, rows, max_loss, significance))
        checks.append(
            _Check(
                table.groups.names[place - 1] if place else None,
                table.sizes[place],
                turn * own[place].value,
                None if bases is None else turn * bases[place].value,
                turn * one.value - limit,
                (low - limit, high - limit),
                None if math.isfinite(high) else one.reason or HEAVY_TAIL,
            )
        )
    return checks


def _distribution_free(measure: Measure, rows: Outcomes, largest: float, level: float) -> float:
    """Return the bound that needs only the largest loss, or infinity where it does not apply."""
    if isinstance(measure, RiskMeasure):
        with suppress(RiskzooError):
            return float(
                upper_bounds({None: rows}, [measure], largest, 1 - level, None)[0]["value"]
            )
    return math.inf


def _as_record(
    requirement: Requirement,
    checks: Sequence[_Check],
    significance: float,
    model: str | None,
    split: str | None,
) -> Record:
    """Describe the check that decides, in the user's sign."""
    deciding, side = max(checks, key=lambda check: check.severity), requirement.side
    limit = side * requirement.amount
    if deciding.baseline_value is not None:
        limit += deciding.baseline_value + side * requirement.share * abs(deciding.baseline_value)
    low, high = sorted(side * (limit + end) + 0.0 for end in deciding.ends)
    name, undecided = REQUIREMENT + requirement.text, deciding.status == "undecided"
    row = record(
        model, split, deciding.group, name, side * deciding.value + 0.0, low, high, n=deciding.n
    )
    fraction = requirement.measure.tail_fraction
    return row | {
        "requirement": requirement.text,
        "measure": requirement.measure.name,
        "status": deciding.status,
        "limit": defined(side * limit + 0.0),
        "baseline_value": None
        if deciding.baseline_value is None
        else defined(side * deciding.baseline_value + 0.0),
        "rows_needed": _rows_needed(deciding, significance, fraction) if undecided else None,
        "reason": deciding.reason if undecided else None,
        "groups": len(checks) if requirement.every_group else None,
        "groups_passed": sum(c.status == "passes" for c in checks)
        if requirement.every_group
        else None,
    }


def _rows_needed(check: _Check, significance: float, tail_fraction: float) -> int | None:
    """Estimate the rows that would decide a check in four samples of five, if its value is right.

    Where there is no interval to go by, give the fewest rows that allow one.
    """
    half_width = abs(check.ends[1 if check.excess < 0 else 0] - check.excess)
    if math.isfinite(half_width) and check.excess and not check.reason:
        caution = 1 + critical_value(1 - _CHANCE_OF_DECIDING) / critical_value(significance)
        narrowing = caution * half_width / check.excess
        rows = check.n * narrowing * narrowing
    elif re.fullmatch("too few rows( in tail)?", check.reason or ""):
        # If there are that many, too few of them count, as only positive rows do for recall.
        if (rows := FEWEST_ROWS / tail_fraction) < check.n + 1e-6:
            return None
    else:
        return None
    if not rows < 1e15:
        return None
    step = 10 ** max(math.floor(math.log10(rows)) - 1, 0)
    return int(math.ceil(rows / step - 1e-9) * step)
