"""Working out every record of an assessment: each model, group and metric, then differences."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.records import Record, record
from riskzoo_assessment.statistics import across_groups
from riskzoo_assessment.statistics.differences import combined, difference
from riskzoo_assessment.statistics.estimates import Estimate, estimate
from riskzoo_assessment.statistics.intervals import WHOLE_LINE, Interval
from riskzoo_assessment.statistics.metrics import Codes, Metric
from riskzoo_assessment.statistics.score_set import ScoreSet, possible_range, two_values
from riskzoo_assessment.statistics.tails import is_light_tailed
from riskzoo_core import MAX_GROUPS, intersect, members, numbered


def tabulate(
    models: Mapping[Any, Outcomes],
    metrics: Sequence[Metric],
    confidence: float | None,
    split: str | None,
    baseline: str | None,
    max_loss: float | None = None,
) -> tuple[list[Record], list[Record]]:
    """Return the records, and the gap between groups, of models whose rows line up."""
    table = _Tabulation(next(iter(models.values())), confidence, split, max_loss)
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

    def __init__(
        self,
        outcomes: Outcomes,
        confidence: float | None,
        split: str | None,
        max_loss: float | None,
    ) -> None:
        self.significance = None if confidence is None else (1 - confidence) / 2
        self.split, self.max_loss = split, max_loss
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
        paired = [difference(metric, *pair) for pair in zip(a, b, strict=True)]
        if a[0].interval and b[0].interval and not (a[0].influence and b[0].influence):
            interval = partial(across_groups.difference_of_largest, a[1:], b[1:], paired[1:])
            paired[0] = Estimate(paired[0].value, interval)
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
                one, key = estimates[place], (model, self.split, group, metric.name)
                ends = one.bounds(self.significance) if self.significance else WHOLE_LINE
                low, high = sorted(metric.sign * end + 0.0 for end in ends)
                value, reason = metric.sign * one.value + 0.0, self._reason(ends, one)
                rows.append(record(*key, value, low, high, n=n, versus=versus, reason=reason))
        return rows

    def gap(self, model: str | None, metric: Metric, found: list[Estimate]) -> Record:
        parts = found[1:]
        if any(math.isnan(part.value) for part in parts):
            return {}
        order = sorted(range(len(parts)), key=lambda place: parts[place].value)
        best, worst = parts[order[0]], parts[order[-1]]
        ends = WHOLE_LINE
        if self.significance and worst.interval and best.interval:
            # Any pair could have come out on top, so the pairs share the significance level.
            pairs = math.comb(sum(part.interval is not None for part in parts), 2)
            ends = combined(worst, best, self.significance / pairs)
        key = model, self.split, self.names[order[-1]], metric.name
        return record(
            *key,
            worst.value - best.value,
            *ends,
            n=self.sizes[1 + order[-1]],
            versus=self.names[order[0]],
            reason=self._reason(ends, worst, best),
        )

    def _reason(self, ends: Interval, *estimates: Estimate) -> str | None:
        """Say why an end is missing, if one is."""
        if self.significance is None or all(map(math.isfinite, ends)):
            return None
        return next((each.reason for each in estimates if each.reason), "tail too heavy")

    def _samples(self, metric: Metric, outcomes: Outcomes) -> list[ScoreSet]:
        scores = metric.scores(outcomes)
        parts = [scores, *(scores[rows] for rows in self.members)]
        if self.significance is None:
            return list(map(ScoreSet, parts))
        support = two_values(scores, metric.is_accuracy)
        known = support, possible_range(scores, self.max_loss), is_light_tailed(outcomes)
        return [ScoreSet(x, c, *known) for x, c in zip(parts, self.clusters, strict=True)]

    def _estimate(self, metric: Metric, sample: ScoreSet) -> Estimate:
        if self.significance is None:
            return Estimate(metric.value(sample.scores))
        return estimate(metric, sample)
