"""One risk on one set of losses, with an interval or the reason for none."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from riskzoo_assessment.statistics.influence import influence_curve
from riskzoo_assessment.statistics.intervals import (
    WHOLE_LINE,
    Interval,
    critical_value,
    share_interval,
)
from riskzoo_assessment.statistics.measures import Floats, effective_size
from riskzoo_assessment.statistics.risks import RiskMeasure
from riskzoo_assessment.statistics.sample import Sample
from riskzoo_assessment.statistics.spread import Spread

FEWEST_ROWS = 10
"""An interval needs this many independent rows, and this many rows in the risk's tail."""

_FEWEST_CLUSTERS_IN_TAIL = 5
_FEWEST_EFFECTIVE_ROWS = 3


@dataclass(frozen=True)
class Influence:
    """What each row adds to an estimate's error.

    Attributes:
        terms: Gives one number a row.
        slopes: Of a term in its loss, at the least and the largest. 0 where the risk ignores it.
        stepwise: The losses take few values, so the error is not near the mean of the terms.
        freedom: The most degrees of freedom that the error has, as when one class is rare.
    """

    sample: Sample
    terms: Callable[[], Floats]
    slopes: Interval = (0.0, 0.0)
    stepwise: bool = False
    freedom: float = math.inf

    def has_own_tail(self, risk: RiskMeasure) -> bool:
        """Whether the terms may have a far heavier tail than the losses, as their squares do."""
        return not risk.is_spectral and any(self.slopes) and self.sample.tail.heavy


@dataclass(frozen=True)
class Estimate:
    """A value and what is known of its error.

    Attributes:
        interval: Maps the significance level on each side to bounds. None if there is a ``reason``.
        limits: The range in which the true value can lie.
        direction: For a difference in a metric that has an ideal value: 1 if the higher value is
            the better, -1 if the lower is, and 0 if that is not known.
        constant: All the losses are equal, so the value adds no error to a difference.
    """

    value: float
    interval: Callable[[float], Interval] | None = None
    reason: str | None = None
    influence: Influence | None = None
    limits: Interval = WHOLE_LINE
    direction: int = 0
    constant: bool = False

    def bounds(self, significance: float) -> Interval:
        """Return the interval within the limits, or the whole line where there is none."""
        low, high = self.interval(significance) if self.interval else WHOLE_LINE
        least, most = self.limits
        return max(low, min(least, self.value)), min(high, max(most, self.value))


def estimate(risk: RiskMeasure, sample: Sample) -> Estimate:
    """Evaluate a risk, and prepare the kind of interval that suits it and the losses."""
    value = risk.value(sample.values, None, sample.weights)
    if reason := obstacle(risk, sample, value):
        return Estimate(value, reason=reason)
    if sample.support is not None:
        return _of_two_values(risk, sample, sample.support, value)
    if risk.quantile_level is not None:
        return _of_quantile(risk.quantile_level, sample, value)
    curve = influence_curve(risk, sample.ordered, sample.ordered_weights)
    if (rows := curve.effective_rows()) < _FEWEST_EFFECTIVE_ROWS:
        return Estimate(value, reason="rests on a few rows")
    losses = sample.ordered if sample.clusters is None and sample.weights is None else sample.values
    influence = Influence(sample, partial(curve, sample.values), curve.end_slopes())
    spread = sample.spread(curve(losses))
    if not (risk.is_spectral or any(influence.slopes)):
        # A risk that ignores both ends may be a quantile, whose error comes from a few gaps.
        spread = replace(spread, freedom=min(spread.freedom, rows / 3))
    return from_spread(risk, value, spread, influence)


def from_spread(risk: RiskMeasure, value: float, spread: Spread, influence: Influence) -> Estimate:
    """Build the estimate whose error is the mean of its rows' influences."""
    sample = influence.sample
    if not math.isfinite(spread.error):
        return Estimate(value, reason="error is not finite")
    n, ordered = len(sample.values), sample.ordered
    if (constant := bool(ordered[0] == ordered[-1])) or spread.error <= 1e-14 * abs(value):
        return Estimate(value, reason="losses are tied", constant=constant)
    if is_rare(np.count_nonzero(ordered != ordered[n // 2]), n):
        return Estimate(value, reason="rests on a few rows")
    tail, floor = sample.tail.through(influence.slopes), float(ordered[0])
    if influence.has_own_tail(risk):
        tail = sample.tail_of(influence.terms())
    interval = partial(spread.around, value, linear=risk.is_spectral, tail=tail, limit=floor)
    return Estimate(value, interval, None, influence, _limits(risk, value, influence))


def is_rare(rows: int | np.integer, among: int | np.integer) -> bool:
    """Whether so few rows stand out that the sample says little about their kind."""
    return int(rows) < min(FEWEST_ROWS, int(among) / 2)


def _limits(risk: RiskMeasure, value: float, influence: Influence) -> Interval:
    """A risk that rises with the losses is least when all are least, and most when all are most."""
    (least, most), n = influence.sample.limits, len(influence.sample.values)
    monotone = "monotone" in risk.traits

    def constant(loss: float) -> float:
        if math.isinf(loss) or "translation_equivariant" in risk.traits:
            return loss
        return risk.value(np.full(n, float(loss)))

    low = constant(least) if monotone or influence.slopes[1] > 0 else -math.inf
    high = constant(most) if monotone else math.inf
    return low if low <= value else -math.inf, high if high >= value else math.inf


def shortage(sample: Sample) -> str | None:
    """Say why these rows are too few for any interval, if they are."""
    if len(sample.values) < FEWEST_ROWS:
        return "too few rows"
    if sample.clusters is not None and sample.clusters.max() + 1 < FEWEST_ROWS:
        return "too few clusters"
    return "rests on a few rows" if sample.size < FEWEST_ROWS else None


def obstacle(risk: RiskMeasure, sample: Sample, value: float) -> str | None:
    """Say why these rows allow no honest interval, if they do not."""
    n = len(sample.values)
    if not np.isfinite(sample.values).all():
        return "a loss is missing" if np.isnan(sample.values).any() else "a loss is infinite"
    if n and not math.isfinite(value):
        return "value is not finite"
    if reason := shortage(sample):
        return reason
    level = risk.quantile_level
    tail = risk.tail_fraction if level is None else min(level, 1 - level)
    weights = sample.weights
    if weights is None and n * tail < FEWEST_ROWS - 1e-6:
        return "too few rows in tail"
    if tail == 1 or (sample.clusters is None and weights is None):
        return None
    side = -1 if "risk_seeking" in risk.traits else 1
    ordered_weights = np.ones(n) if sample.ordered_weights is None else sample.ordered_weights
    edge = np.searchsorted(ordered_weights[::-side].cumsum(), tail * n - 1e-6)
    inside = side * sample.values >= side * sample.ordered[::-side][min(int(edge), n - 1)]
    if weights is not None and (
        np.count_nonzero(inside) < FEWEST_ROWS
        or effective_size(weights[inside]) < _FEWEST_CLUSTERS_IN_TAIL
    ):
        return "too few rows in tail"
    clusters = sample.clusters
    if clusters is not None and len(np.unique(clusters[inside])) < _FEWEST_CLUSTERS_IN_TAIL:
        return "too few clusters in tail"
    return None


def _of_two_values(risk: RiskMeasure, sample: Sample, support: Interval, value: float) -> Estimate:
    """The risk is a function of one share, so it inherits that share's interval, kinks and all."""
    (low, high), n = support, len(sample.values)
    share = sample.mean((sample.values > low).astype(float))
    size, freedom = sample.independent_rows(low)

    def along_interval(significance: float) -> Floats:
        least, most = share_interval(share, size, critical_value(significance, freedom))
        shares = least + (most - least) * np.arange(9) / 8
        if risk.is_spectral:
            return high - (high - low) * risk.spectrum(1 - shares)
        return risk.reweighted(np.array(support), n * np.stack([1 - shares, shares], 1))

    def interval(significance: float) -> Interval:
        values = along_interval(significance)
        return min(value, float(values.min())), max(value, float(values.max()))

    def terms() -> Floats:
        values = along_interval(0.025)
        return sample.values if values[-1] >= values[0] else -sample.values

    return Estimate(value, interval, None, Influence(sample, terms, stepwise=True))


def _of_quantile(level: float, sample: Sample, value: float) -> Estimate:
    """The bounds are order statistics, which holds for any distribution."""
    n, ordered, weights = len(sample.values), sample.ordered, sample.ordered_weights
    middles = np.arange(n) + 0.5 if weights is None else weights.cumsum() - weights / 2
    size, freedom = sample.independent_rows(value)
    error = math.sqrt(level * (1 - level) / size)

    def interval(significance: float) -> Interval:
        half_width = critical_value(significance, freedom) * error
        low, high = np.interp(
            [(level - half_width) * n, (level + half_width) * n], middles, ordered
        )
        return min(value, float(low)), max(value, float(high))

    low, high = interval(0.025)
    slope = (high - low) / (2 * critical_value(0.025, freedom) * error)
    influence = Influence(sample, lambda: np.where(sample.values > value, slope, 0), stepwise=True)
    return Estimate(value, interval, None, influence)
