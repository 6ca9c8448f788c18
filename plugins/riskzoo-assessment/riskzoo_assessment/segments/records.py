"""The confirmed segments of an assessment, as records."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.records import HEAVY_TAIL, Record, defined, record
from riskzoo_assessment.segments.finder import Finder, Segment
from riskzoo_assessment.statistics.estimates import FEWEST_ROWS, Estimate
from riskzoo_assessment.statistics.measures import Codes, Floats, Measure, row_weights
from riskzoo_assessment.statistics.risks import RiskMeasure
from riskzoo_assessment.statistics.tabulation import Tabulation

SEGMENT = "segment by "
"""Starts the ``metric`` of a segment's record."""

_ROOM_FOR_CHANCE = 1.3


@dataclass(frozen=True)
class _Question:
    """Where are the terms high?

    Attributes:
        paired: They are the model's minus the baseline's.
        side: -1 if they are negated, as for a metric that is bad on both sides of its ideal.
    """

    terms: Floats
    guide: Floats | None
    paired: bool = False
    side: int = 1


def segment_records(
    measure: Measure,
    features: pd.DataFrame,
    models: Mapping[Any, Outcomes],
    model: str | None,
    baseline: str | None,
    confidence: float,
    split: str | None,
) -> list[Record]:
    """Return where a model does worst, and then where it is worse than another, the baseline."""
    models = {name: replace(rows, groups={}, features=None) for name, rows in models.items()}
    if not (counted := row_weights(models[model]) > 0).all():
        rows = np.flatnonzero(counted)
        models, features = {n: each.take(rows) for n, each in models.items()}, features.iloc[rows]
    pair = [models[name] for name in dict.fromkeys([model, baseline])]
    wanted = math.ceil(_ROOM_FOR_CHANCE * FEWEST_ROWS / measure.tail_fraction)
    finder = Finder(features, list(models.values()), wanted)
    if finder.search is None:
        return []
    wholes = [_estimate(measure, each)[0] for each in pair]
    questions = _questions(measure, pair, wholes)
    proposals = [finder.proposed(question.terms, question.guide) for question in questions]
    # Each claim is one-sided, at the level of one end of an interval.
    significance = (1 - confidence) / 2 / max(sum(map(len, proposals)), 1)
    found = []
    for question, proposed in zip(questions, proposals, strict=True):
        judge = _Judge(measure, pair, wholes, question, finder.confirming, significance)
        for segment in finder.confirmed(proposed, question.terms, significance, judge.badness):
            found.append(judge.record(segment, model, split, baseline if question.paired else None))
    if (ideal := measure.ideal) is not None:
        found.sort(key=lambda row: -abs(row["value"] - ideal))
    return found


def _estimate(measure: Measure, *pair: Outcomes) -> list[Estimate]:
    """Return the estimate for each model and, for two, their difference."""
    table = Tabulation(pair[0], 0.95, None, None)
    found = [table.estimates(outcomes, [measure])[0] for outcomes in pair]
    if len(pair) > 1:
        found.append(table.differences(measure, *found))
    return [each[0] for each in found]


def _questions(measure: Measure, pair: list[Outcomes], wholes: list[Estimate]) -> list[_Question]:
    """A row's term is its influence on the measure or, where that is not known, its loss."""
    known = measure.is_risk or hasattr(getattr(measure, "metric", None), "influence")
    if known and all(whole.influence for whole in wholes):
        terms = [whole.influence.terms() for whole in wholes if whole.influence]
    else:
        terms = [outcomes.losses for outcomes in pair]
    guides = [each.losses if measure.tail_fraction < 1 else None for each in pair]
    own = _Question(terms[0], guides[0])
    if measure.ideal is not None:
        return [own, _Question(-terms[0], None, side=-1)]
    if len(pair) == 1:
        return [own]
    guide = None if guides[0] is None else pair[0].losses - pair[1].losses
    return [own, _Question(terms[0] - terms[1], guide, paired=True)]


class _Judge:
    """Takes the measure itself on a segment's confirming rows."""

    def __init__(
        self,
        measure: Measure,
        pair: list[Outcomes],
        wholes: list[Estimate],
        question: _Question,
        confirming: Codes,
        significance: float,
    ) -> None:
        self.measure, self.question, self.significance = measure, question, significance
        self.pair, self.confirming = pair[: 1 + question.paired], confirming
        self.overall = wholes[0].value - (wholes[1].value if question.paired else 0)
        self.estimates: dict[Segment, list[Estimate]] = {}

    def badness(self, segment: Segment) -> float | None:
        """Return the segment's value, if that bears out what the terms suggest."""
        rows, measure = self._rows(segment), self.measure
        self.estimates[segment] = _estimate(measure, *(each.take(rows) for each in self.pair))
        one, side = self.estimates[segment][-1], self.question.side
        least = min(side * end for end in one.bounds(self.significance))
        if self.question.paired:
            holds = least > 0
        elif measure.ideal is not None:
            holds = least > side * measure.ideal + abs(self.overall - measure.ideal)
        else:
            # High terms are what makes a risk high, whereas a metric must show it by its bound.
            holds = (one.value if measure.is_risk else least) >= self.overall
        return side * one.value if holds else None

    def record(
        self, segment: Segment, model: str | None, split: str | None, versus: str | None
    ) -> Record:
        outcomes, estimates = self.pair[0], self.estimates[segment]
        one, sign, weights = estimates[-1], self.measure.sign(outcomes), row_weights(outcomes)
        low, high = sorted(sign * end + 0.0 for end in one.bounds(self.significance))
        made = partial(record, model, split, None, SEGMENT + self.measure.name, versus=versus)
        share_of, parts = _parts_of_risk(self.measure, outcomes)
        bounded = math.isfinite(high - low)
        return made(sign * one.value + 0.0, low, high, n=int(segment.rows.sum())) | {
            "rule": " and ".join(each.rule for each in segment.conditions),
            "description": " and ".join(each.description for each in segment.conditions),
            "measure": self.measure.name,
            "overall": defined(sign * self.overall),
            "baseline_value": defined(sign * estimates[1].value) if self.question.paired else None,
            "confirmed_on": len(self._rows(segment)),
            "share_of_rows": float(np.average(segment.rows, weights=weights)),
            "share_of_risk": defined(np.average(segment.rows, weights=parts)) if share_of else None,
            "share_of": share_of,
            "reason": None if bounded else one.reason or HEAVY_TAIL,
        }

    def _rows(self, segment: Segment) -> Codes:
        return self.confirming[segment.rows[self.confirming]]


def _parts_of_risk(measure: Measure, outcomes: Outcomes) -> tuple[str | None, Floats]:
    """Return what the rows share among them, if anything, and each row's part of it."""
    weights, losses = row_weights(outcomes), outcomes.losses
    if isinstance(measure, RiskMeasure):
        name, parts = "the loss", measure.weights(outcomes) * losses
        if measure.tail_fraction < 1 and "convex" in measure.traits:
            name, parts = f"the worst {100 * measure.tail_fraction:g}%", measure.weights(outcomes)
    elif outcomes.correct is not None and not measure.needs_probabilities:
        name, parts = "the errors", weights * (outcomes.correct == 0)
    else:
        name, parts = "the loss", weights * losses
    return name if parts.min() >= 0 and parts.sum() > 0 else None, parts
