"""Features made of two columns, such as a ratio, which trees would need many splits to imitate."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_MOST_PAIRS = 4
_BINS = 32
_ROWS_A_LEVEL = 20
_PRIOR_ROWS = 10
_RECURRING = 0.9
# About a hundred pairs are tried, so one must stand far above chance, and matter.
_LEAST_DEVIATIONS = 4
_LEAST_SHARE = 0.003


@dataclass(frozen=True)
class Pair:
    """``first + factor * second``, ``first / second``, or a category for each pair of levels."""

    kind: str
    first: int
    second: int
    factor: float = 1.0
    levels: Sequence[Sequence[float]] = ()

    def values(self, features: Array) -> Array:
        first, second = features[:, self.first], features[:, self.second]
        if self.kind == "category":
            rows, columns = _codes(first, self.levels[0]), _codes(second, self.levels[1])
            return rows * (len(self.levels[1]) + 1) + columns
        with np.errstate(all="ignore"):
            values = first / second if self.kind == "ratio" else first + self.factor * second
        return values.clip(-1e300, 1e300)

    def recurs(self, features: Array, train: NDArray[np.int64], held: NDArray[np.int64]) -> bool:
        """Whether held-out rows have known levels, which a date or a person's traits would not."""
        values = self.values(features)
        return self.kind != "category" or np.isin(values[held], values[train]).mean() > _RECURRING


def _codes(column: Array, levels: Sequence[float]) -> Array:
    """Number the levels. A missing or unseen value gets the next number."""
    codes = np.searchsorted(levels, column).clip(max=len(levels) - 1)
    return np.where(np.take(levels, codes) == column, codes, len(levels)).astype(float)


def with_pairs(features: Array, pairs: Sequence[Pair]) -> Array:
    """Append a column for each pair."""
    return np.column_stack([features, *(pair.values(features) for pair in pairs)])


def find_pairs(
    features: Array, columns: Sequence[int], categorical: Collection[int], gradients: Array
) -> list[Pair]:
    """Return the few pairs of these columns that best explain the gradients a model has left."""
    known = {column: features[np.isfinite(features[:, column]), column] for column in columns}
    levels = {column: np.unique(values) for column, values in known.items()}
    spreads = {column: np.ptp(np.quantile(values, [0.1, 0.9])) for column, values in known.items()}

    def forms(first: int, second: int) -> Iterator[Pair]:
        if len(levels[first]) * len(levels[second]) * _ROWS_A_LEVEL <= len(features):
            both = [levels[first].tolist(), levels[second].tolist()]
            yield Pair("category", first, second, levels=both)
        if first in categorical or second in categorical or not spreads[first] * spreads[second]:
            return
        factor = float(spreads[first] / spreads[second])
        yield from (Pair("sum", first, second, sign * factor) for sign in (1, -1))
        if min(levels[first][0], levels[second][0]) >= 0:
            yield Pair("ratio", first, second)

    found = []
    for first, second in combinations(columns, 2):
        rated = [(_explained(pair, features, gradients), pair) for pair in forms(first, second)]
        found += sorted(rated, key=lambda each: -each[0])[:1]
    found.sort(key=lambda each: -each[0])
    return [pair for share, pair in found[:_MOST_PAIRS] if share > _LEAST_SHARE]


def _explained(pair: Pair, features: Array, gradients: Array) -> float:
    """Return the share of the gradients' squares that the pair explains, and its columns do not."""
    values = pair.values(features)
    if pair.kind == "category":
        alone = map(_codes, features[:, [pair.first, pair.second]].T, pair.levels)
        return _share(values, gradients) - sum(_share(codes, gradients) for codes in alone)
    sample = np.sort(values[:: max(len(values) // 2000, 1)])
    return _share(
        np.searchsorted(sample[np.arange(1, _BINS) * len(sample) // _BINS], values), gradients
    )


def _share(codes: NDArray[Any], gradients: Array) -> float:
    """Return the share that the bins' means explain beyond chance, or 0 if it may be chance."""
    bins = codes.astype(np.int64)
    sizes = np.bincount(bins) + _PRIOR_ROWS
    gains = np.array([np.bincount(bins, column) ** 2 / sizes for column in gradients.T])
    chance = np.array([np.bincount(bins, column**2) / sizes for column in gradients.T])
    excess, deviation = (gains - chance).sum(), np.sqrt(2 * (chance**2).sum())
    return float(excess / (chance * sizes).sum()) if excess > _LEAST_DEVIATIONS * deviation else 0
