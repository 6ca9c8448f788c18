"""Finding a risk or a metric by its spec, and the one number by which a model is chosen."""

from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from functools import lru_cache

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.statistics.measures import Measure
from riskzoo_assessment.statistics.metrics import PROVIDER, MetricMeasure
from riskzoo_assessment.statistics.risks import RiskMeasure
from riskzoo_core import Metric, RiskFunctional, RiskzooError, parse_spec, registry, unknown

Goal = RiskFunctional | Metric | str


def as_measure(goal: Goal) -> Measure:
    """Return a measure of one's own for a risk or a registered metric, building a spec only once.

    >>> as_measure("auc").higher_is_better, as_measure("cvar:alpha=0.2").phrase
    (True, 'the mean loss of the worst 20%')
    """
    if not isinstance(goal, str):
        kinds = [entry.target for entry in registry.entries("metrics")]
        if not {type(goal), f"{type(goal).__module__}:{type(goal).__qualname__}"} & {*kinds}:
            return RiskMeasure(goal)  # type: ignore[arg-type]
        goal = registry.spec_of(goal)
    return copy(_of_spec(goal, tuple((entry, entry.target) for entry in registry.entries())))


def metric_named(name: str) -> Measure | None:
    """Return the metric that records know by this name, or None if it is a risk's."""
    plain = name.partition(":")[0].rpartition("/")[2]
    if any(entry.name == plain for entry in registry.entries("metrics")):
        with suppress(RiskzooError):
            return None if (measure := as_measure(name)).is_risk else measure
    return None


def goal_score(goal: Goal, outcomes: Outcomes) -> float:
    """Return a number for which lower is better: a risk, minus an accuracy, and so on."""
    return as_measure(goal).score(outcomes)


def as_measures(goals: Iterable[Goal] | Goal) -> list[Measure]:
    """Drop repeats, and number different risks that share a name, as two lambdas do."""
    listed = [goals] if isinstance(goals, str) or not isinstance(goals, Iterable) else goals
    measures: dict[str, Measure] = {}
    for each in map(as_measure, {g if isinstance(g, str) else id(g): g for g in listed}.values()):
        unnamed = isinstance(each, RiskMeasure) and "<" in getattr(each.risk, "spec", "<")
        if each.name in measures and unnamed:
            each.name += f" #{len(measures) + 1}"
        measures.setdefault(each.name, each)
    if not measures:
        raise RiskzooError("risks is empty. Name at least one, such as 'cvar:alpha=0.1'.")
    return list(measures.values())


@lru_cache(maxsize=64)
def _of_spec(spec: str, _providers: object) -> Measure:
    name = parse_spec(spec)[0]
    metrics, risks = registry.entries("metrics"), registry.entries("risks")
    if providers := {e.distribution for e in metrics if name in (e.name, e.full_name)}:
        own = PROVIDER in providers and "/" not in name
        return MetricMeasure.own(spec) if own else MetricMeasure(spec)
    if not any(name in (e.name, e.full_name) for e in risks) and not registry.problems():
        raise unknown("risk or metric", name, [entry.name for entry in risks + metrics])
    return RiskMeasure(spec)
