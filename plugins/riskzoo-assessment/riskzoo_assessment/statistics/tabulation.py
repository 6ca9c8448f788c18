"""Working out every record of an assessment: each model, group and metric, then differences."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.records import Record, record
from riskzoo_assessment.statistics import across_groups
from riskzoo_assessment.statistics.estimates import (
    Estimate,
    ScoreSet,
    difference,
    estimate,
    two_values,
)
from riskzoo_assessment.statistics.intervals import subtract
from riskzoo_assessment.statistics.metrics import Codes, Metric
from riskzoo_core import MAX_GROUPS, intersect, members, numbered


def tabulate(
    models: Mapping[Any, Outcomes],
    metrics: Sequence[Metric],
    confidence: float | None,
    split: str | None,
    baseline: str | None,
) -> tuple[list[Record], list[Record]]:
    """Return the records, and the gap between groups, of models whose rows line up."""
    table = _Tabulation(next(iter(models.values())), confidence, split)
    reference = table.estimates(models[baseline], metrics)
    levels, differences, gaps = [], [], []
    for name, outcomes in models.items():
        found = reference if name == baseline else table.estimates(outcomes, metrics)
        levels += table.records(name, metrics, found)
        if len(table.names) > 1:
            gaps += [table.gap(name, *pair) for pair in zip(metrics, found, strict=True)]
        if name != baseline:
            paired = list(map(table.differences, metrics, found, reference))
            differences += table.records(name, metrics, paired, baseline)
    return levels + differences, [gap for gap in gaps if gap]


class _Tabulation:
    """The rows' groups and clusters. A list of estimates holds all rows, then each group."""

    def __init__(self, outcomes: Outcomes, confidence: float | None, split: str | None) -> None:
        self.significance = None if confidence is None else (1 - confidence) / 2
        self.split = split
        self.codes: Codes | None = None
        self.names: list[str] = []
        self.members: list[Codes] = []
        if outcomes.groups:
            self.codes, self.names = intersect(outcomes.groups, MAX_GROUPS)
            self.members = members(self.codes)
        self.sizes = [len(outcomes.losses), *map(len, self.members)]
        self.clusters: list[Codes | None] = [None] * len(self.sizes)
        if outcomes.clusters is not None and confidence is not None:
            whole = numbered(outcomes.clusters)
            self.clusters = [whole, *(numbered(whole[rows]) for rows in self.members)]

    def estimates(self, outcomes: Outcomes, metrics: Sequence[Metric]) -> list[list[Estimate]]:
        samples: dict[bool, list[ScoreSet]] = {}
        found = []
        for metric in metrics:
            if metric.is_accuracy not in samples or metric.needs_groups:
                samples[metric.is_accuracy] = self._samples(metric, outcomes)
            whole, *groups = samples[metric.is_accuracy]
            parts = [self._estimate(metric, sample) for sample in groups]
            if self.significance is None:
                overall = Estimate(metric.value(whole.scores, self.codes))
            elif metric.needs_groups and self.codes is not None:
                overall = across_groups.estimate_across(metric, whole, self.codes, parts)
            else:
                overall = estimate(metric, whole)
            found.append([overall, *parts])
        return found

    def differences(self, metric: Metric, a: list[Estimate], b: list[Estimate]) -> list[Estimate]:
        paired = [difference(metric, *part) for part in zip(a, b, self.clusters, strict=True)]
        if metric.needs_groups and a[0].interval and b[0].interval and not paired[0].interval:
            parts = paired[1:]
            paired[0] = Estimate(
                paired[0].value,
                lambda significance: across_groups.difference_of_largest(
                    a[1:], b[1:], parts, significance
                ),
            )
        return paired

    def records(
        self,
        model: str | None,
        metrics: Sequence[Metric],
        found: list[list[Estimate]],
        versus: str | None = None,
    ) -> list[Record]:
        rows = []
        for place, (group, n) in enumerate(zip([None, *self.names], self.sizes, strict=True)):
            for metric, estimates in zip(metrics, found, strict=True):
                one, low, high = estimates[place], None, None
                if self.significance is not None and one.interval is not None:
                    low, high = sorted(
                        metric.sign * end + 0.0 for end in one.interval(self.significance)
                    )
                value = metric.sign * one.value + 0.0
                key = model, self.split, group, metric.name
                rows.append(record(*key, value, low, high, n=n, versus=versus, reason=one.reason))
        return rows

    def gap(self, model: str | None, metric: Metric, found: list[Estimate]) -> Record:
        parts = found[1:]
        if any(math.isnan(part.value) for part in parts):
            return {}
        order = sorted(range(len(parts)), key=lambda place: parts[place].value)
        best, worst = parts[order[0]], parts[order[-1]]
        low, high = None, None
        if self.significance is not None and worst.interval and best.interval:
            # Any pair could have come out on top, so the pairs share the significance level.
            pairs = math.comb(sum(part.interval is not None for part in parts), 2)
            significance = self.significance / pairs
            low, high = subtract(
                worst.value, worst.interval(significance), best.value, best.interval(significance)
            )
        key = model, self.split, self.names[order[-1]], metric.name
        return record(
            *key,
            worst.value - best.value,
            low,
            high,
            n=self.sizes[1 + order[-1]],
            versus=self.names[order[0]],
            reason=worst.reason or best.reason,
        )

    def _samples(self, metric: Metric, outcomes: Outcomes) -> list[ScoreSet]:
        scores = metric.scores(outcomes)
        support = None if self.significance is None else two_values(scores, metric.is_accuracy)
        parts = [scores, *(scores[rows] for rows in self.members)]
        return [ScoreSet(*pair, support) for pair in zip(parts, self.clusters, strict=True)]

    def _estimate(self, metric: Metric, sample: ScoreSet) -> Estimate:
        return (
            Estimate(metric.value(sample.scores))
            if self.significance is None
            else estimate(metric, sample)
        )
