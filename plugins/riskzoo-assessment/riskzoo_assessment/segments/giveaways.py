"""Columns that must not be conditions: those that give away the outcome, or name the rows."""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.segments.binning import BinnedColumn
from riskzoo_assessment.statistics.measures import Codes, Floats
from riskzoo_functionals import numbered
from riskzoo_tables import columns

_RESULT_NAME = re.compile(
    r"(?i)(y_)?(pred|predicted|prediction|proba|probability|logit)s?([_ .].*)?"
    r"|(.*[_ .])?(pred|prediction|proba|logit|residual)s?"
    r"|loss(es)?|target|y_true|y_hat|correct|Unnamed: \d+"
)
# An evaluation log holds several scores of the same answers, which need not agree.
_SCORE_NAME = re.compile(
    r"(?i)(.*_)?(acc|accuracy|exact_match|f1|reward|bleu|chrf|rouge\w*|perplexity)(_.*)?"
    r"|score|em|mcc|passed|pass@\d+|is_correct|success"
)
_SAMPLE = 3000
_MOST_NAMED_LEVELS = 50
_AGREEMENT = 0.99
_FEWEST_PAIRS = 30
_NEIGHBOURS = 10
_OF_TARGET = "the target in another form, or a part of it"
_LEAK_ADVICE = (
    " A model that reads such a column looks better than it is, so train with --drop for each."
)

_log = logging.getLogger(__name__)


class Giveaways:
    """Recognises the models' own columns among the features, by name and by value.

    Args:
        rows: Those that are searched, of which a few thousand are looked at.
    """

    def __init__(self, models: Sequence[Outcomes], rows: Codes) -> None:
        self.places = np.random.default_rng(0).permutation(len(rows))[:_SAMPLE]
        self.rows = rows[self.places]
        self.of_scores = models[0].higher_is_better
        self.losses = [each.sign * each.losses[self.rows] for each in models]
        self.labels = self._taken([each.ids for each in models] + [models[0].clusters])
        self.labels += self._taken([models[0].weights])
        self.classes: list[Codes] = []
        self.targets: list[Floats] = []
        self.predictions: list[Floats] = []
        for each in models:
            if each.correct is None:
                self.targets += self._taken([each.targets])
                self.predictions += self._taken([each.predictions])
            else:
                known = self._taken([each.targets, each.predictions, each.correct])
                self.classes += map(numbered, known)
            if each.probabilities is not None:
                shares = each.probabilities[self.rows]
                self.predictions += [*shares.T[:_MOST_NAMED_LEVELS], shares.max(1)]
        self.distinct = [np.unique(each, return_index=True) for each in self.predictions]

    def removed_from(self, candidates: Iterable[BinnedColumn]) -> list[BinnedColumn]:
        """Return the other columns, and name those that went for a mere likeness."""
        kept, alike = [], dict[str, list[str]]()
        for column in candidates:
            if self._is_known(column):
                continue
            if what := self._likeness(column):
                alike.setdefault(what, []).append(repr(column.cells.name))
            else:
                kept.append(column)
        for what, names in alike.items():
            advice = _LEAK_ADVICE if what == _OF_TARGET else ""
            listed = ", ".join(names)
            _log.warning(
                "The search for segments skips what looks like %s: %s.%s", what, listed, advice
            )
        return kept

    def _is_known(self, column: BinnedColumn) -> bool:
        """Tell whether a column is an id, or a copy of the target, a prediction or a loss."""
        name, bins = str(column.cells.name), column.bins[self.places]
        if _RESULT_NAME.fullmatch(name) or any(_same_classes(bins, c) for c in self.classes):
            return True
        if columns.ID_NAME.fullmatch(name) and (column.size > _MOST_NAMED_LEVELS):
            return True
        if column.values is None:
            return False
        values = column.values[self.places].astype(float)
        known = (*self.labels, *self.losses, *self.targets, *self.predictions)
        return any(_equal(values, other) for other in known) or _counts_rows(column)

    def _likeness(self, column: BinnedColumn) -> str | None:
        if self.of_scores and _SCORE_NAME.fullmatch(str(column.cells.name)):
            return "another score"
        levels = (column.bins if column.values is None else column.values)[self.places]
        if any(_are_cuts(levels[firsts], values) for values, firsts in self.distinct):
            return "bands of a prediction"
        if column.values is None:
            banded = any(_are_bands(column.bins[self.places], each) for each in self.targets)
            return _OF_TARGET if banded else None
        values = column.values[self.places].astype(np.float64)
        if any(_follows(values, each, 0.25) or _is_part(values, each) for each in self.targets):
            return _OF_TARGET
        if any(_is_near(values, losses) for losses in self.losses):
            return "another model's loss"
        if any(_follows(v, losses, 0.95) for losses in self.losses for v in (values, abs(values))):
            return "a form of the loss"
        # A whole number, such as the delay at departure, may be a fair guess but is no prediction.
        if not (np.floor(values) < values).any():
            return None
        if any(_is_near(values, predictions) for predictions in self.predictions):
            return "another model's prediction"
        return None

    def _taken(self, given: list[NDArray[Any] | None]) -> list[NDArray[Any]]:
        return [values[self.rows] for values in given if values is not None]


def _equal(values: Floats, other: NDArray[Any]) -> bool:
    try:
        # The first few tell most columns apart, and ids may be text.
        return all(np.allclose(values[:k], other[:k].astype(float), 1e-6, 0) for k in (5, None))
    except (TypeError, ValueError):
        return False


def _counts_rows(column: BinnedColumn) -> bool:
    """Whether the cells are consecutive whole numbers, in any order."""
    cells = column.cells
    return (
        cells.dtype.kind in "iu" and cells.max() - cells.min() + 1 == len(cells) and cells.is_unique
    )


def _same_classes(bins: Codes, classes: Codes) -> bool:
    """Whether pairs of rows differ in one column just where they differ in the other."""
    first, second = np.diff(bins) != 0, np.diff(classes) != 0
    return bool(np.count_nonzero(first & second) > _AGREEMENT * np.count_nonzero(first | second))


def _follows(values: Floats, other: Floats, untied: float) -> bool:
    """Whether two columns order pairs of rows alike, and ``untied`` of the pairs show it."""
    first, second = np.sign(np.diff(values)), np.sign(np.diff(other))
    signs = (first * second)[known := ~np.isnan(first * second)]
    telling, least = np.count_nonzero(signs), untied * np.count_nonzero(second[known])
    return bool(telling >= max(least, _FEWEST_PAIRS) and abs(signs.sum()) > _AGREEMENT * telling)


def _are_bands(levels: Codes, values: Floats) -> bool:
    """Whether each level holds its own range of the values, and enough rows show it."""
    sizes = np.unique(levels, return_counts=True)[1]
    changes = np.count_nonzero(np.diff(levels[values.argsort()]))
    return bool(changes < len(sizes) and len(levels) - sizes.max() >= _FEWEST_PAIRS)


def _are_cuts(levels: NDArray[Any], ordered: Floats) -> bool:
    """Whether the levels cut sorted, distinct values into ranges, as deciles or rounding do.

    A feature with a strong effect can part the predictions too, but it leaves a wide gap.
    """
    known = ~np.isnan(levels)
    levels, ordered = levels[known], ordered[known]
    starts, n = np.flatnonzero(np.diff(levels)) + 1, len(levels)
    if not 0 < 2 * len(starts) < n - _FEWEST_PAIRS or len(starts) >= len(np.unique(levels)):
        return False
    around = ordered.take([starts - _NEIGHBOURS, starts + _NEIGHBOURS], mode="clip")
    gaps = ordered[starts] - ordered[starts - 1]
    return bool(np.mean(2 * gaps < around[1] - around[0]) > 0.5)


def _is_part(values: Floats, totals: Floats) -> bool:
    """Whether values start at 0 and never exceed their row's total, though they exceed others'."""
    by_chance = np.count_nonzero(values > np.roll(totals, 1))
    return bool(values.min() == 0 and (values <= totals).all() and by_chance >= _FEWEST_PAIRS)


def _is_near(values: Floats, other: Floats) -> bool:
    """Whether the values are twice as close to the others as any constant is."""
    return bool(2 * np.mean(abs(values - other)) < np.mean(abs(other - np.median(other))))
