"""Judging per-example losses under several risks."""

from collections.abc import Callable, Iterable, Sequence
from html import escape
from itertools import chain
from typing import Any

import numpy as np
from torch import Tensor, nn

from riskzoo_assessment.display.conclusions import conclusions
from riskzoo_assessment.display.layout import DisplayTable, tables_of
from riskzoo_assessment.display.text import as_lines
from riskzoo_assessment.inputs import align, as_columns, as_outcomes, is_mapping, with_features
from riskzoo_assessment.loader import score_models
from riskzoo_assessment.result import DEFAULT_TAIL, Results
from riskzoo_assessment.statistics.bounds import upper_bounds
from riskzoo_assessment.statistics.metrics import as_metrics, built_in
from riskzoo_assessment.statistics.tabulation import tabulate
from riskzoo_core import RiskFunctional, RiskzooError, unknown


class Assessment(Results):
    """Results that display as tables and conclusions."""

    def conclusions(self) -> list[str]:
        """Say in plain words which model's tail is better, and who is in that tail."""
        return conclusions(self)

    def tables(self, brief: bool = True) -> tuple[list[DisplayTable], list[DisplayTable]]:
        """Return the tables of all rows and those of the groups."""
        return tables_of(self._records, {m.name: m.label for m in self.metrics}, brief)

    def __repr__(self) -> str:
        lines = as_lines([*chain(*self.tables())], self.confidence, 80)
        return "\n".join(line.plain for line in lines)

    def _repr_html_(self) -> str:
        words = "".join(f"<p>{escape(sentence)}</p>" for sentence in self.conclusions())
        tables = "".join(table.to_html() for table in chain(*self.tables()))
        return f'<div class="tex2jax_ignore mathjax_ignore">{words}{tables}</div>'


def assess(
    losses: Any,
    risks: Sequence[RiskFunctional | str] | RiskFunctional | str | None = None,
    groups: Any = None,
    confidence: float | None = 0.95,
    *,
    model: str | None = None,
    split: str | None = None,
    baseline: str | None = None,
    clusters: Any = None,
    ids: Any = None,
    features: Any = None,
    max_loss: float | None = None,
    loader: Iterable[Any] | None = None,
    criterion: Callable[..., Tensor] | None = None,
) -> Assessment:
    """Evaluate risks with intervals, on all rows and by group, and compare models row by row.

    Args:
        losses: One loss a row, an ``Outcomes``, or a network to run on
            ``loader``. A dict or DataFrame of these holds several models.
        risks: Specs, callables, ``accuracy`` or ``worst_group_accuracy``. By default the mean, the
            mean of the worst 10% and, for classes, accuracy.
        groups: A label for each row, or a dict or DataFrame of such columns to intersect.
        confidence: The intervals' level. None skips them.
        model, split: Names for the records.
        baseline: The model that the others are compared with; by default the first.
        clusters: Equal for rows that are not independent, such as those of one person.
        ids: What identifies each row. A dict gives each model's own, to match rows by.
        features: A table of the rows' other columns.
        max_loss: The largest loss that is possible, known without looking at the data. It adds a
            distribution-free upper bound for each monotone risk; all of them hold at once.
        loader: Gives batches of ``(inputs, targets)``. Other columns follow its dataset's order.
        criterion: Maps outputs and targets to one loss a row.

    >>> result = assess({"old": range(200), "new": [100] * 100 + [110] * 100}, "cvar:alpha=0.1")
    >>> [(row["model"], row.get("versus"), row["value"]) for row in result.records()]
    [('old', None, 189.5), ('new', None, 110.0), ('new', 'old', -79.5)]
    """
    if confidence is not None and not 0 < confidence < 1:
        raise RiskzooError(f"confidence must lie between 0 and 1, as 0.95 does, not {confidence}.")
    losses, groups, ids = map(as_columns, (losses, groups, ids))
    several = is_mapping(losses)
    sources = {str(name): rows for name, rows in losses.items()} if several else {model: losses}
    if not sources:
        raise RiskzooError("losses holds no model.")
    if baseline is not None and str(baseline) not in sources:
        raise unknown("baseline", str(baseline), map(str, sources))
    if is_mapping(ids):
        ids = {str(name): column for name, column in ids.items()}
    if loader is not None or any(isinstance(source, nn.Module) for source in sources.values()):
        sources = _scored(sources, loader, criterion)
    _require_one_index([*sources.values(), groups, clusters, features])
    models = {
        name: as_outcomes(source, None, None, ids.get(name) if is_mapping(ids) else ids)
        for name, source in sources.items()
    }
    # Columns that are given once follow the first model's rows.
    first = next(iter(models))
    for name, rows in models.items():
        if name == first:
            models[name] = as_outcomes(rows, groups, clusters, None)
        elif groups is not None:
            models[name] = as_outcomes(rows, {}, None, None)
    if features is not None:
        models[first] = with_features(models[first], features)
    models = align(models)
    if risks is None:
        classes = all(rows.correct is not None for rows in models.values())
        risks = [built_in("mean"), built_in(DEFAULT_TAIL), *(["accuracy"] if classes else [])]
    metrics, reference = as_metrics(risks), first if baseline is None else str(baseline)
    # Overflow and NaN show in the results as a reason, so they need no warning.
    with np.errstate(all="ignore"):
        records, gaps = tabulate(models, metrics, confidence, split, reference, max_loss)
    if max_loss is not None:
        records += upper_bounds(models, metrics, max_loss, confidence, split)
    return Assessment(records, gaps, models, metrics, confidence, split, reference)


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
