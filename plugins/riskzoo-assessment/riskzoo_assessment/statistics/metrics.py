"""A metric of the predictions as a measure."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import riskzoo_tables
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.statistics.grouping import Grouping
from riskzoo_assessment.statistics.measures import Codes, Measure, row_weights
from riskzoo_core import Predictions, RiskzooError, registry, traits_of, unknown
from riskzoo_functionals import numbered

PROVIDER = "riskzoo-assessment"


class MetricMeasure(Measure):
    """A component of the kind ``metrics``."""

    is_risk = False

    def __init__(self, spec: str) -> None:
        self.name = spec.removeprefix(f"{PROVIDER}/")
        self.metric: Any = registry.resolve(spec, "metrics")
        self.traits = traits_of(self.metric)
        self.needs_groups = "worst_group" in self.traits
        self.needs_probabilities = "needs_probabilities" in self.traits
        self.higher_is_better = "higher_is_better" in self.traits
        self.separate = getattr(self.metric, "separate", False)
        self.ideal = getattr(self.metric, "ideal", None)

    @classmethod
    def own(cls, spec: str) -> "MetricMeasure":
        """Return a built-in metric, even where a plugin provides the same name."""
        return cls(registry.provided_by(PROVIDER, spec))

    @property
    def phrase(self) -> str:
        words = getattr(self.metric, "description", None)
        if words is None:
            return f"the metric {self.name}"
        return f"the {words} ({self.name})" if ":" in self.name else f"the {words}"

    def rows(self, outcomes: Outcomes) -> Predictions:
        """Return what the metric is taken of, or say why these outcomes do not suit it."""
        weights, correct = row_weights(outcomes), outcomes.correct
        if "classification" in self.traits and correct is None:
            raise RiskzooError(f"{self.name} needs a target that holds classes.")
        if "ignores_classes" in self.traits and correct is not None:
            return Predictions(np.ones(len(correct), int), correct.astype(int), weights)
        if self.needs_probabilities and outcomes.probabilities is None:
            raise RiskzooError(
                f"{self.name} needs predicted probabilities, and there are only labels. For a run "
                "that did not keep them, score it on a table with --data."
            )
        if outcomes.targets is None or outcomes.predictions is None:
            raise RiskzooError(f"{self.name} needs targets and predictions, not only losses.")
        if correct is None:
            return Predictions(outcomes.targets, outcomes.predictions, weights)
        classes = classes_of(outcomes)
        targets, chosen = (places_in(x, classes) for x in (outcomes.targets, outcomes.predictions))
        shares = outcomes.probabilities
        shares = None if shares is None else np.asarray(shares, np.float64)
        positive = positive_of(outcomes, classes, getattr(self.metric, "positive", None))
        return Predictions(targets, chosen, weights, shares, classes, positive)

    def value(self, rows: Predictions) -> float:
        """Evaluate on rows that all have some weight."""
        if not len(rows.weights):
            return math.nan
        result = self.metric(rows)
        if np.size(result) != 1:
            raise RiskzooError(f"{self.name} must return one number, not {np.shape(result)}.")
        return float(result)

    def _of(self, outcomes: Outcomes) -> float:
        rows, sign = self.rows(outcomes), self.sign(outcomes)
        if not self.needs_groups:
            return self.value(rows if rows.weights.all() else subset(rows, rows.weights > 0))
        groups = Grouping.of(outcomes, self.separate).members
        values = [self.value(subset(rows, own[rows.weights[own] > 0])) for own in groups]
        return sign * float(np.fmax.reduce(sign * np.array(values)))


def subset(rows: Predictions, which: NDArray[Any] | slice) -> Predictions:
    """Return some of the rows."""
    columns: list[Any] = [x[which] if isinstance(x, np.ndarray) else x for x in rows]
    return Predictions(*columns)


def classes_of(outcomes: Outcomes) -> tuple[str, ...]:
    """Return the classes as they were stated, or else those that occur."""
    if outcomes.classes is not None:
        return tuple(outcomes.classes)
    columns = [x for x in (outcomes.targets, outcomes.predictions) if x is not None]
    return tuple(sorted({str(label) for column in columns for label in set(column.tolist())}))


def positive_of(outcomes: Outcomes, classes: tuple[str, ...], given: Any = None) -> int | None:
    """Find the given class, or else the outcomes' positive one, or else the second of two."""
    label = outcomes.positive if given is None else given
    if label is None:
        return 1 if len(classes) == 2 else None
    return class_named(label, classes)


def class_named(label: Any, classes: tuple[str, ...]) -> int:
    """Find a class by any spelling of its label, such as ``1.0`` or ``True`` for ``1``."""
    if str(label) in classes:
        return classes.index(str(label))
    spelt = [riskzoo_tables.columns.label_of(each).lower() for each in (label, *classes)]
    wanted, *known = ({"true": "1", "false": "0"}.get(each, each) for each in spelt)
    if wanted not in known:
        raise unknown("class", str(label), classes)
    return known.index(wanted)


def places_in(labels: NDArray[Any], classes: tuple[str, ...]) -> Codes:
    """Number the labels by their place among the classes."""
    if labels.dtype.kind == "U" and len(classes) == 2:
        second = labels == classes[1]
        if (second | (labels == classes[0])).all():
            return np.asarray(second, np.int64)
    codes = numbered(labels)
    examples = np.empty(codes.max() + 1, np.int64)
    examples[codes] = np.arange(len(codes))
    places = {label: place for place, label in enumerate(classes)}
    try:
        return np.array([places[str(label)] for label in labels[examples]])[codes]
    except KeyError as error:
        raise unknown("class", error.args[0], classes) from None
