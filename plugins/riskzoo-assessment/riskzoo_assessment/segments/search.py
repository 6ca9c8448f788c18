"""The search for short rules whose rows have a high mean of some terms.

A rule scores ``total**2 / rows`` for the total by which its rows exceed what is expected of them.
Each condition costs what the best of as many arbitrary conditions would gain by chance. One
histogram of the rows that meet the other conditions scores every condition on every column.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from riskzoo_assessment.segments.binning import BinnedColumn
from riskzoo_assessment.statistics.measures import Codes, Floats

MOST_CONDITIONS = 3

_BEAM = 4
_ROUNDS, _NARROWINGS, _NARROWED_STARTS = 3, 2, 2
_MOST_STEPS = 6
_MOST_LISTED = 5
_DISTINCT_CUTS = 6

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Choice:
    """Some bins of one column. ``cost`` is the log of the number of such choices."""

    column: int
    bins: frozenset[int]
    cost: float = field(compare=False)


Rule = frozenset[Choice]


class Search:
    """The rows to search, as bins.

    Args:
        weights: Of the rows, with a mean of 1.
        fewest: The least number of rows in a segment.
    """

    def __init__(
        self, columns: Sequence[BinnedColumn], weights: Floats | None, fewest: int
    ) -> None:
        self.columns, self.weights, self.fewest = columns, weights, fewest
        sizes = [column.size for column in columns]
        self.offsets = np.append(0, np.cumsum(sizes))
        self.bins = np.stack([column.bins for column in columns], 1) + self.offsets[:-1]
        self.owner = np.repeat(np.arange(len(columns)), sizes)
        self.unordered = np.repeat([column.values is None for column in columns], sizes)
        self.rarer = self.offsets[1:][[column.open for column in columns]] - 1
        runs = [_runs(column) for column in columns]
        self.first_run = np.append(0, np.cumsum([len(starts) for starts, _, _ in runs]))
        starts, stops, costs = map(np.concatenate, zip(*runs, strict=True))
        shift = self.offsets[:-1].repeat(np.diff(self.first_run))
        self.starts, self.stops = starts + shift, stops + shift
        self.costs = costs + math.log(len(columns))
        self._masks: dict[Choice, Mask] = {}
        self._sizes: dict[Rule, tuple[Floats, Floats]] = {}

    def rules(self, terms: Floats, guide: Floats | None, inflation: float) -> Iterator[Rule]:
        """Give the strongest rule, narrower ones that are worse still, and then those for the rest.

        Args:
            guide: Less noisy numbers that rise with the terms, as all the losses do with their
                tail. They settle a rule's details where the terms cannot tell.
            inflation: How many times clusters enlarge the variance of a mean.
        """
        both = np.stack([terms, terms if guide is None else guide])
        expected = np.average(both, 1, self.weights, keepdims=True).repeat(len(terms), 1)
        for turn in range(_ROUNDS):
            scores, guided = (_Scores(self, excess, inflation) for excess in both - expected)
            if not (starts := scores.beam()):
                return
            rule: Rule | None = (best := scores.improved(starts[0]))
            if scores.of(best, scores.noise(frozenset())) <= 0:
                return
            if guide is not None:
                other, noise = guided.improved(best), scores.noise(best)
                if scores.of(other, 0) > scores.of(best, 0) - noise * _cost(best) / 2:
                    rule = other
            for left in reversed(range(1 + _NARROWINGS * (turn == 0))):
                if rule is None:
                    break
                yield rule
                rows = self.mask(rule)
                counted = None if self.weights is None else self.weights[rows]
                levels = np.average(both[:, rows], 1, counted, keepdims=True)
                expected[:, rows] = np.maximum(expected[:, rows], levels)
                rule = self._narrowed(terms - levels[0], inflation, rule, starts) if left else None

    def mask(self, rule: Rule) -> Mask:
        """Mark the rows that meet a rule."""
        rows = np.ones(len(self.bins), bool)
        for choice in rule:
            if choice not in self._masks:
                column = self.columns[choice.column]
                chosen = np.bincount([*choice.bins], minlength=column.size) > 0
                self._masks[choice] = chosen[column.bins]
            rows &= self._masks[choice]
        return rows

    def histograms(self, rule: Rule, values: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each bin's total, its rows and their squared weights, within a rule."""
        rows = np.flatnonzero(self.mask(rule))
        bins = self.bins.take(rows, 0).ravel()

        def added(values: Floats) -> Floats:
            repeated = values[rows].repeat(len(self.columns))
            return np.asarray(np.bincount(bins, repeated, self.offsets[-1]), np.float64)

        if rule not in self._sizes:
            counts = np.bincount(bins, minlength=self.offsets[-1]).astype(float)
            self._sizes[rule] = counts, counts if self.weights is None else added(self.weights**2)
        return added(values), *self._sizes[rule]

    def _narrowed(
        self, excess: Floats, inflation: float, rule: Rule, starts: Sequence[Rule]
    ) -> Rule | None:
        scores = _Scores(self, excess, inflation)
        noise = scores.noise(rule)
        found = [scores.improved(start) for start in [rule, *starts[1:_NARROWED_STARTS]]]
        best = max(found, key=lambda other: scores.of(other, noise))
        # The conditions that it shares with the wider rule are paid for.
        paid = noise * min(_cost(rule), _cost(best) - min(choice.cost for choice in best))
        return best if scores.of(best, noise) + paid > 0 else None


class _Scores:
    """Scores rules by how far their rows exceed what is expected."""

    def __init__(self, search: Search, excess: Floats, inflation: float) -> None:
        self.search, self.excess, self.inflation = search, excess, inflation
        self.weighted = excess if search.weights is None else excess * search.weights
        self._gains: dict[Rule, tuple[Floats, Codes]] = {}

    def noise(self, rule: Rule) -> float:
        """Return the price of a unit of cost, which grows with the variance of a rule's rows."""
        return 2 * self.inflation * float(self.excess[self.search.mask(rule)].var())

    def of(self, rule: Rule, noise: float) -> float:
        rows, weights = self.search.mask(rule), self.search.weights
        total = float(self.weighted[rows].sum())
        size = np.count_nonzero(rows) if weights is None else np.sum(weights[rows] ** 2)
        return total * abs(total) / float(size or 1) - noise * _cost(rule)

    def beam(self) -> list[Rule]:
        """Extend the few best rules by one condition at a time, and return all, the best first."""
        beam: list[Rule] = [frozenset()]
        noise, kept = self.noise(beam[0]), dict[Rule, float]()
        for _ in range(MOST_CONDITIONS):
            found: dict[Rule, float] = {}
            for rule in beam:
                found |= self.extensions(rule, noise, _BEAM)
            beam = sorted(found, key=lambda rule: -found[rule])[:_BEAM]
            kept |= {rule: found[rule] for rule in beam}
        return sorted(kept, key=lambda rule: -kept[rule])

    def improved(self, rule: Rule) -> Rule:
        """Add, drop or replace one condition at a time, while that gains more than chance would."""
        for _ in range(_MOST_STEPS):
            noise = max(self.noise(rule), self.noise(frozenset()))
            shorter = [rule - {choice} for choice in sorted(rule, key=lambda c: c.column)]
            found = {other: self.of(other, noise) for other in [rule, *shorter] if other}
            for other in shorter + [rule] * (len(rule) < MOST_CONDITIONS):
                found = self.extensions(other, noise, 1) | found
            if found[best := max(found, key=found.__getitem__)] <= found[rule]:
                break
            rule = best
        return rule

    def extensions(self, rule: Rule, noise: float, count: int) -> dict[Rule, float]:
        """Score the best further condition on each of the ``count`` best columns."""
        search, found = self.search, {}
        gains, order = self._gains_within(rule)
        scores = gains - noise * search.costs
        best = np.maximum.reduceat(scores, search.first_run[:-1])
        best[[choice.column for choice in rule]] = -np.inf
        for column in np.argsort(-best, kind="stable")[:count].tolist():
            if best[column] > -np.inf:
                first, last = search.first_run[column : column + 2]
                run = first + scores[first:last].argmax()
                bins = order[search.starts[run] : search.stops[run]] - search.offsets[column]
                choice = Choice(column, frozenset(bins.tolist()), float(search.costs[run]))
                found[rule | {choice}] = float(best[column]) - noise * _cost(rule)
        return found

    def _gains_within(self, rule: Rule) -> tuple[Floats, Codes]:
        if rule not in self._gains:
            search = self.search
            histograms = search.histograms(rule, self.weighted)
            # Levels are ranked by their mean, shrunk so that rare ones do not lead by chance.
            rank = np.where(search.unordered, -histograms[0] / (histograms[2] + search.fewest), 0)
            rank[search.rarer] = np.inf
            order = np.lexsort((rank, search.owner))
            running = (np.append(0, each[order].cumsum()) for each in histograms)
            totals, counts, sizes = (each[search.stops] - each[search.starts] for each in running)
            gains = totals * np.abs(totals) / np.maximum(sizes, 1e-9)
            self._gains[rule] = np.where(counts >= search.fewest, gains, -np.inf), order
        return self._gains[rule]


def _cost(rule: Rule) -> float:
    return math.fsum(choice.cost for choice in rule)


def _runs(column: BinnedColumn) -> tuple[Codes, Codes, Floats]:
    """List a column's conditions as runs of its bins, which for a category are first ranked.

    Returns:
        Where each run starts and stops, and its cost.
    """
    size = column.size
    if column.values is None:
        stops = np.arange(1, size)
        stops = stops[
            (stops <= _MOST_LISTED) | ((size - stops <= _MOST_LISTED) & (not column.open))
        ]
        return 0 * stops, stops, np.log([float(math.comb(size, k)) for k in stops.tolist()])
    starts, stops = np.triu_indices(size, 1)
    # Neighbouring cuts give nearly the same rows, so only a few count as different.
    ends = np.maximum((starts > 0) * 1 + (stops < size - 1), 1)
    costs = math.log(2) + ends * math.log(max(min(size - 2, _DISTINCT_CUTS), 1))
    blanks = size - 1, size, math.log(2)
    return np.append(starts, blanks[0]), np.append(stops, blanks[1]), np.append(costs, blanks[2])
