"""Judging per-example losses under several risks."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from riskzoo_assessment.assessment import Assessment
from riskzoo_assessment.goals import Goal, as_measures
from riskzoo_assessment.inputs import align, as_columns, as_outcomes, is_mapping, with_features
from riskzoo_assessment.loader import score_models
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.result import DEFAULT_TAIL
from riskzoo_assessment.scoring import at_threshold, of_predictions, of_probabilities
from riskzoo_assessment.statistics.bounds import upper_bounds
from riskzoo_assessment.statistics.metrics import class_named, classes_of
from riskzoo_assessment.statistics.risks import RiskMeasure, built_in
from riskzoo_assessment.statistics.sample import two_values
from riskzoo_assessment.statistics.tabulation import tabulate
from riskzoo_core import RiskzooError, unknown


def assess(
    losses: Any = None,
    risks: Sequence[Goal] | Goal | None = None,
    groups: Any = None,
    confidence: float | None = 0.95,
    *,
    model: str | None = None,
    split: str | None = None,
    baseline: str | None = None,
    clusters: Any = None,
    ids: Any = None,
    weights: Any = None,
    higher_is_better: bool = False,
    targets: Any = None,
    probabilities: Any = None,
    predictions: Any = None,
    classes: Sequence[Any] | None = None,
    positive: Any = None,
    threshold: float | None = None,
    separate_groups: bool = False,
    min_group_size: int = 1,
    features: Any = None,
    max_loss: float | None = None,
    loader: Iterable[Any] | None = None,
    criterion: Callable[..., Tensor] | None = None,
) -> Assessment:
    """Evaluate risks and metrics with intervals, overall and by group, and compare models.

    Args:
        losses: One loss a row, an ``Outcomes``, or a network to run on
            ``loader``. A dict or DataFrame of these holds several models.
        risks: Risks, as specs or callables, and metrics such as ``auc``. By default the mean, the
            mean of the worst 10% and, for classes, accuracy; with ``targets``, the usual metrics.
        groups: A label for each row, or a dict or DataFrame of such columns to intersect.
        confidence: The intervals' level. None skips them.
        model, split: Names for the records.
        baseline: The model that the others are compared with; by default the first.
        clusters: Equal for rows that are not independent, such as those of one person.
        ids: What identifies each row. A dict gives each model's own, to match rows by.
        weights: How much each row counts, on any scale. Each row is still one draw.
        higher_is_better: ``losses`` holds scores. The worst are the lowest, and keep their sign.
        targets: True labels or numbers. In place of ``losses``, give one of the next two.
        probabilities: Of the positive class, or a column for each class. A dict holds several
            models.
        predictions: Labels or numbers. A dict or DataFrame holds several models.
        classes: The class of each column of ``probabilities``; by default the sorted targets.
        positive: The class that recall and the like are about; by default the second of two.
        threshold: Predict the positive class from this probability on.
        separate_groups: Take each column of ``groups`` by itself, so that groups overlap.
        min_group_size: Groups of fewer rows get no results, and cannot be the worst group.
        features: A table of the rows' other columns.
        max_loss: The largest loss that is possible, known without looking at the data. It adds a
            distribution-free upper bound for each monotone risk; all of them hold at once.
        loader: Gives batches of ``(inputs, targets)``. Other columns follow its dataset's order.
        criterion: Maps outputs and targets to one loss a row.

    >>> result = assess({"old": range(200), "new": [100] * 100 + [110] * 100}, "cvar:alpha=0.1")
    >>> [(row["model"], row.get("versus"), row["value"]) for row in result.records()]
    [('old', None, 189.5), ('new', None, 110.0), ('new', 'old', -79.5)]
    >>> result = assess(targets=[0, 0, 1, 1], probabilities=[0.1, 0.4, 0.3, 0.8], risks="auc")
    >>> result.records()[0]["value"]
    0.75
    """
    if confidence is not None and not 0 < confidence < 1:
        raise RiskzooError(f"confidence must lie between 0 and 1, as 0.95 does, not {confidence}.")
    given = [each for each in (losses, probabilities, predictions) if each is not None]
    if len(given) != 1 or (losses is None) == (targets is None):
        raise RiskzooError("Give losses, or else targets with probabilities or with predictions.")
    source, groups, ids = map(as_columns, (given[0], groups, ids))
    several = is_mapping(source) if probabilities is None else isinstance(source, Mapping)
    sources = {str(name): rows for name, rows in source.items()} if several else {model: source}
    if not sources:
        raise RiskzooError("losses holds no model.")
    if baseline is not None and str(baseline) not in sources:
        raise unknown("baseline", str(baseline), map(str, sources))
    if is_mapping(ids):
        ids = {str(name): column for name, column in ids.items()}
    if loader is not None or any(isinstance(source, nn.Module) for source in sources.values()):
        sources = _scored(sources, loader, criterion)
    _require_one_index([*sources.values(), groups, clusters, weights, targets, features])
    models, first = {}, next(iter(sources))
    for name, rows in sources.items():
        if probabilities is not None:
            rows = of_probabilities(targets, rows, classes, positive)
        elif predictions is not None:
            rows = of_predictions(targets, rows)
        if isinstance(column := getattr(targets, "name", None), str):
            rows = rows.described(target=column)
        # Columns that are given once follow the first model's rows.
        own_ids = ids.get(name) if is_mapping(ids) else ids
        if name == first:
            rows = as_outcomes(rows, groups, clusters, own_ids, weights)
        else:
            rows = as_outcomes(rows, None if groups is None else {}, None, own_ids)
            rows = rows if weights is None else replace(rows, weights=None)
        models[name] = _as_scores(rows) if higher_is_better else rows
    if features is not None:
        models[first] = with_features(models[first], features)
    wanted = _usual(models.values(), targets is not None, threshold) if risks is None else risks
    measures, rows = as_measures(wanted), models[first]
    apart = {each.separate for each in measures if each.needs_groups} == {True}
    models[first] = replace(
        rows,
        separate_groups=separate_groups or rows.separate_groups or apart,
        min_group_size=max(min_group_size, rows.min_group_size),
        positive=rows.positive if positive is None else _class(positive, rows),
    )
    models, reference = align(models), first if baseline is None else str(baseline)
    if threshold is not None:
        models = {name: at_threshold(rows, threshold) for name, rows in models.items()}
    if max_loss is not None and rows.higher_is_better:
        raise RiskzooError("max_loss bounds losses, and these are scores.")
    # Overflow and NaN show in the results as a reason, so they need no warning.
    with np.errstate(all="ignore"):
        records, gaps = tabulate(models, measures, confidence, split, reference, max_loss)
    if max_loss is not None:
        bounded = [each for each in measures if isinstance(each, RiskMeasure)]
        records += upper_bounds(models, bounded, max_loss, confidence, split)
    settings = confidence, split, reference, threshold, max_loss
    return Assessment(records, gaps, models, measures, *settings)


def _usual(models: Collection[Outcomes], predicted: bool, threshold: float | None) -> list[str]:
    """Choose what to report where the user named nothing."""
    first, risks = next(iter(models)), [built_in("mean"), built_in(DEFAULT_TAIL)]
    if any(rows.correct is None for rows in models):
        # The worst rows of a test that is passed or failed have all failed.
        passed_or_failed = first.higher_is_better and all(two_values(x.losses) for x in models)
        if passed_or_failed:
            return risks[:1]
        return [*risks, "bias"] if predicted else risks
    if not predicted and threshold is None:
        return [*risks, "accuracy"]
    metrics = ["accuracy", "balanced_accuracy", "recall", "precision", "false_positive_rate"]
    if all(rows.probabilities is not None for rows in models):
        return ["auc", *metrics, "brier", "calibration_error"]
    return metrics


def _as_scores(rows: Outcomes) -> Outcomes:
    if rows.targets is not None or rows.correct is not None:
        raise RiskzooError("higher_is_better is for scores that you give in place of losses.")
    if rows.higher_is_better:
        return rows
    return replace(rows, losses=0.0 - rows.losses, higher_is_better=True)


def _class(label: Any, rows: Outcomes) -> str:
    if rows.correct is None:
        raise RiskzooError("A positive class needs a target that holds classes.")
    classes = classes_of(rows)
    return classes[class_named(label, classes)]


def _scored(
    networks: dict[Any, Any], loader: Iterable[Any] | None, criterion: Callable[..., Tensor] | None
) -> dict[Any, Any]:
    modules = all(isinstance(network, nn.Module) for network in networks.values())
    if loader is None or criterion is None or not modules:
        raise RiskzooError("Give all three together: assess(network, loader=..., criterion=...).")
    return score_models(networks, loader, criterion)


def _require_one_index(columns: Iterable[Any]) -> None:
    """Rows are matched by position, which pandas users would not expect of shuffled Series."""
    indexes = [column.index for column in columns if hasattr(column, "iloc")]
    for index in indexes[1:]:
        first = indexes[0]
        if not index.equals(first) and len(index) == len(first) and index.isin(first).all():
            raise RiskzooError(
                "Two pandas columns hold the same rows in a different order. Put them in one "
                "order first, for example with sort_index()."
            )
