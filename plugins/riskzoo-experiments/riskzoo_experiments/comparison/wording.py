"""The names and numbers of a comparison, as they are written."""

from riskzoo_assessment import ACCURACIES, verdict_of, write_number
from riskzoo_experiments.comparison.findings import Findings
from riskzoo_experiments.comparison.goal import BALANCED, MEAN
from riskzoo_experiments.comparison.standing import Standing

_REFERENCES = {"constant": "the best constant", "base": "the existing model"}
_BASELINES = {MEAN: "mean-loss", BALANCED: "group-balanced"}


def number(value: float | None) -> str:
    """Write three significant digits, which is all that a ranking needs."""
    return write_number(value or (None if value is None else 0.0), 3)


def in_words(standing: Standing) -> str:
    """Name a model within a sentence."""
    if not standing.runs:
        return _REFERENCES[standing.name]
    if standing.label in _BASELINES:
        return f"the {standing.family.name} {_BASELINES[standing.label]} model"
    return f"the {standing.family.name} model ({standing.label})"


def goal_in_words(findings: Findings) -> str:
    """Name the goal, with what its parameters mean, which way is better, and its limit."""
    goal, description = findings.aim, getattr(findings.goal, "description", None)
    description = "classes count apart" if goal.by_class else description
    name = f"{goal.name} ({description})" if description else goal.name
    limit = "" if goal.limit is None else f", at most {100 * goal.limit:g}% more mean loss"
    return f"{name}, {'lower' if goal.sign > 0 else 'higher'} is better{limit}"


def change(findings: Findings, model: str, metric: str, baseline: str) -> tuple[str, str, str]:
    """Write a paired difference and its bounds: for a loss, as a share of the baseline's.

    Without an interval both bounds are empty.
    """
    difference = findings.on_test(model, metric, baseline)
    level = findings.on_test(baseline, metric)["value"]

    def written(value: float | None, missing: str = "") -> str:
        if value is None:
            return missing
        if metric in ACCURACIES:
            return f"{value:+.3f}"
        if level is None or level <= 0:
            return f"{value:+.2g}"
        share = value / level
        if abs(difference["value"] or 0) >= 10 * level:
            return f"{share:+.0f}x" if abs(share) < 1e4 else f"{share:+.1g}x"
        # No interval reaches below a loss of zero.
        share = max(share, min(-1, (difference["value"] or 0) / level))
        # A bound that just excludes zero decides the verdict, so it must not round to zero.
        if 1e-5 <= abs(share) < 5e-4 and verdict_of(difference):
            return f"{100 * share:+.1g}%"
        return f"{share:+.{int(abs(share) < 0.1)}%}"

    low, high = difference["low"], difference["high"]
    if low is None and high is None:
        return written(difference["value"]), "", ""
    return written(difference["value"]), written(low, "-inf"), written(high, "inf")
