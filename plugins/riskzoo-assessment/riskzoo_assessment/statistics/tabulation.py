"""Working out every record of an assessment: each model, group and measure, then differences."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.records import HEAVY_TAIL, Record, record
from riskzoo_assessment.statistics import across_groups
from riskzoo_assessment.statistics.differences import combined, difference
from riskzoo_assessment.statistics.estimates import Estimate, estimate
from riskzoo_assessment.statistics.grouping import Grouping
from riskzoo_assessment.statistics.intervals import WHOLE_LINE, Interval
from riskzoo_assessment.statistics.measures import Codes, Measure
from riskzoo_assessment.statistics.metric_estimates import estimate_metric, metric_difference
from riskzoo_assessment.statistics.metrics import MetricMeasure, subset
from riskzoo_assessment.statistics.risks import RiskMeasure
from riskzoo_assessment.statistics.sample import Sample, possible_range, two_values
from riskzoo_assessment.statistics.tails import is_light_tailed
from riskzoo_core import missing_groups
from riskzoo_functionals import numbered
from riskzoo_gradients import progress_bar


def tabulate(
    models: Mapping[Any, Outcomes],
    measures: Sequence[Measure],
    confidence: float | None,
    split: str | None,
    baseline: str | None,
    max_loss: float | None = None,
) -> tuple[list[Record], list[Record]]:
    """Return the records, and the gap between groups, of models whose rows line up."""
    table = Tabulation(models[baseline], confidence, split, max_loss)
    levels, differences, gaps = [], [], []
    with progress_bar("Assessing") as advance:
        reference = table.estimates(models[baseline], measures)
        for done, (name, outcomes) in enumerate(models.items(), 1):
            found = reference if name == baseline else table.estimates(outcomes, measures)
            levels += table.records(name, measures, found)
            if len(table.groups.names) > 1:
                gaps += [table.gap(name, *pair) for pair in zip(measures, found, strict=True)]
            if name != baseline:
                paired = list(map(table.differences, measures, found, reference))
                differences += table.records(name, measures, paired, baseline)
            advance(done, len(models))
    records, shared = levels + differences, table.shared
    apart = [each for each in measures if each.separate]
    if apart and len(shared.groups) > 1 and not shared.separate_groups:
        # Such a measure has groups of its own, and only its value on all rows depends on them.
        split_up = {name: replace(rows, separate_groups=True) for name, rows in models.items()}
        own = tabulate(split_up, apart, confidence, split, baseline, max_loss)[0]
        whole, names = (row for row in own if row["group"] is None), {each.name for each in apart}
        records = [
            next(whole) if r["group"] is None and r["metric"] in names else r for r in records
        ]
    return records, [gap for gap in gaps if gap]


def difference_in(measure: Measure, a: Estimate, b: Estimate) -> Estimate:
    """Estimate ``a - b`` for a risk or a metric, from two estimates on the same rows."""
    subtract: Any = difference if measure.is_risk else metric_difference
    found: Estimate = subtract(measure, a, b)
    return found


class Tabulation:
    """The rows' groups, clusters and weights. A list of estimates holds all rows, then each group.

    In an estimate, lower is better. Rows of no weight count only in ``n``.
    """

    def __init__(
        self,
        outcomes: Outcomes,
        confidence: float | None,
        split: str | None,
        max_loss: float | None,
    ) -> None:
        self.significance = None if confidence is None else (1 - confidence) / 2
        self.shared, self.split, self.max_loss = outcomes, split, max_loss
        self.groups = Grouping.of(outcomes)
        self.sizes = [len(outcomes.losses), *map(len, self.groups.members)]
        self.parts: list[Codes | slice] = [slice(None), *self.groups.members]
        if outcomes.weights is not None and not (counts := outcomes.weights > 0).all():
            self.parts = [np.flatnonzero(counts), *(x[counts[x]] for x in self.groups.members)]
        self.clusters: list[Codes | None] = [None] * len(self.sizes)
        if outcomes.clusters is not None and confidence is not None:
            whole = numbered(outcomes.clusters)
            self.clusters = [numbered(whole[rows]) for rows in self.parts]

    def estimates(self, outcomes: Outcomes, measures: Sequence[Measure]) -> list[list[Estimate]]:
        samples: list[Sample] = []
        found = []
        for measure in measures:
            if measure.needs_groups and not outcomes.groups:
                raise missing_groups(measure.name)
            if isinstance(measure, RiskMeasure):
                samples = samples or self._samples(outcomes)
                found.append(self._of_risk(measure, samples, outcomes))
            elif isinstance(measure, MetricMeasure):
                found.append(self._of_metric(measure, outcomes))
        return found

    def differences(self, measure: Measure, a: list[Estimate], b: list[Estimate]) -> list[Estimate]:
        paired = [difference_in(measure, *pair) for pair in zip(a, b, strict=True)]
        paired = across_groups.with_worst_group(paired, a, b)
        if measure.ideal is not None:
            paired = list(map(partial(self._towards, measure.ideal), paired, a, b))
        return paired

    def records(
        self,
        model: str | None,
        measures: Sequence[Measure],
        found: list[list[Estimate]],
        versus: str | None = None,
    ) -> list[Record]:
        rows, columns = [], list(self.shared.groups)
        for place, (group, n) in enumerate(
            zip([None, *self.groups.names], self.sizes, strict=True)
        ):
            for measure, estimates in zip(measures, found, strict=True):
                one, sign = estimates[place], measure.sign(self.shared)
                ends = one.bounds(self.significance) if self.significance else WHOLE_LINE
                low, high = sorted(sign * end + 0.0 for end in ends)
                row = record(
                    *(model, self.split, group, measure.name, sign * one.value + 0.0, low, high),
                    n=n,
                    versus=versus,
                    reason=self._reason(ends, one),
                    column=columns[0] if len(columns) == 1 else None,
                    direction=-int(sign) if measure.ideal is None else one.direction,
                )
                rows.append(row)
                if measure.is_risk and self.shared.higher_is_better:
                    row["higher_is_better"] = True
        return rows

    def gap(self, model: str | None, measure: Measure, found: list[Estimate]) -> Record:
        parts, names = found[1:], self.groups.names
        order = [place for place, part in enumerate(parts) if not math.isnan(part.value)]
        if len(order) < (len(parts) if measure.is_risk else 2):
            return {}
        order.sort(key=lambda place: parts[place].value)
        best, worst = parts[order[0]], parts[order[-1]]
        ends = WHOLE_LINE
        if self.significance and worst.interval and best.interval:
            # Any pair could have come out on top, so the pairs share the significance level.
            pairs = math.comb(sum(part.interval is not None for part in parts), 2)
            ends = combined(worst, best, self.significance / pairs)
        return record(
            *(model, self.split, names[order[-1]], measure.name, worst.value - best.value, *ends),
            n=self.sizes[1 + order[-1]],
            versus=names[order[0]],
            reason=self._reason(ends, worst, best),
        )

    def _towards(self, ideal: float, paired: Estimate, a: Estimate, b: Estimate) -> Estimate:
        """The higher of two values is the nearer to the ideal if their midpoint lies below it."""
        ends = [each.bounds(self.significance or 0.5) for each in (a, b)]
        low, high = (sum(pair) / 2 for pair in zip(*ends, strict=True))
        return replace(paired, direction=1 if high < ideal else -1 if low > ideal else 0)

    def _reason(self, ends: Interval, *estimates: Estimate) -> str | None:
        """Say why an end is missing, if one is."""
        if self.significance is None or all(map(math.isfinite, ends)):
            return None
        return next((each.reason for each in estimates if each.reason), HEAVY_TAIL)

    def _samples(self, outcomes: Outcomes) -> list[Sample]:
        losses, weights = RiskMeasure.losses(outcomes), outcomes.weights
        known: tuple[Interval | None, Interval, bool] = None, WHOLE_LINE, False
        if self.significance is not None:
            counted = losses[self.parts[0]]
            limits = possible_range(counted, self.max_loss)
            # A score of 1 on every row is a share of right answers that has no wrong one.
            perfect = outcomes.higher_is_better and (counted == -1).all()
            support = (-1.0, 0.0) if perfect else two_values(counted)
            known = support, limits, is_light_tailed(outcomes)
        return [
            Sample(losses[rows], clusters, *known, None if weights is None else weights[rows])
            for rows, clusters in zip(self.parts, self.clusters, strict=True)
        ]

    def _of_risk(
        self, risk: RiskMeasure, samples: list[Sample], outcomes: Outcomes
    ) -> list[Estimate]:
        def of(sample: Sample) -> Estimate:
            if self.significance is None:
                return Estimate(risk.value(sample.values, None, sample.weights))
            return estimate(risk, sample)

        parts = list(map(of, samples[1:]))
        if not risk.needs_groups:
            return [of(samples[0]), *parts]
        if self.significance is None:
            return [Estimate(outcomes.sign * risk.of(outcomes)), *parts]
        rows, codes = self.groups.counted(outcomes.weights)
        # A row that is in several groups is still one draw.
        units = outcomes.clusters if outcomes.clusters is not None else np.arange(self.sizes[0])
        overlap = outcomes.clusters is not None or np.bincount(rows).max() > 1
        stacked = replace(
            samples[0],
            values=RiskMeasure.losses(outcomes)[rows],
            clusters=numbered(units[rows]) if overlap else None,
            weights=None if outcomes.weights is None else outcomes.weights[rows],
        )
        return [across_groups.estimate_across(risk, stacked, codes, parts), *parts]

    def _of_metric(self, metric: MetricMeasure, outcomes: Outcomes) -> list[Estimate]:
        rows, found = metric.rows(outcomes), []
        for part, clusters in zip(self.parts, self.clusters, strict=True):
            if self.significance is None:
                found.append(Estimate(metric.sign(outcomes) * metric.value(subset(rows, part))))
            else:
                found.append(estimate_metric(metric, subset(rows, part), clusters))
        if metric.needs_groups:
            found[0] = across_groups.worst_of(found[1:])
        return found
