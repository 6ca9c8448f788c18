"""Dividing rows for cross-fitting, so that each is predicted by a model that has not seen it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskzoo_core import RiskzooError

FOLDS = 5


class Fold(NamedTuple):
    """The numbers of the rows to fit on, and of the rows to predict."""

    train: NDArray[np.int64]
    held: NDArray[np.int64]


def make_folds(
    count: int,
    seed: int = 0,
    *,
    clusters: NDArray[Any] | None = None,
    times: NDArray[Any] | None = None,
    classes: NDArray[np.int64] | None = None,
) -> list[Fold]:
    """Return up to five folds. No row is held out twice, and no cluster is on both sides of one.

    Args:
        times: Each fold then fits on the past and predicts what follows, so the earliest rows are
            never held out.
        classes: Class numbers, which are spread evenly over the folds.

    >>> [(fold.train.tolist(), fold.held.tolist()) for fold in make_folds(3, times=np.arange(3))]
    [([0], [1]), ([0, 1], [2])]
    """
    units = np.arange(count) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    total = int(units.max(initial=-1)) + 1
    if total < 2:
        raise RiskzooError(f"Cross-fitting needs at least 2 independent rows, not {total}.")
    order = np.random.default_rng(seed).permutation(total)
    if classes is not None:
        # Each cluster is dealt by its rarest class, and those of one class in a row.
        rarest = np.full(total, np.inf)
        np.minimum.at(rarest, units, np.bincount(classes)[classes] + classes / (classes.max() + 1))
        order = order[np.argsort(rarest[order], kind="stable")]
    turns = np.argsort(order)[units]
    if times is not None and (folds := _forward_folds(times, turns, clusters is not None)):
        return folds
    return [_fold(turns % FOLDS != k, turns % FOLDS == k) for k in range(min(FOLDS, total))]


def _forward_folds(times: NDArray[Any], units: NDArray[np.intp], clustered: bool) -> list[Fold]:
    """Cut time into periods of about equal size. Rows of one time stay together."""
    ordered = np.sort(times)
    later = np.unique(ordered)[1:2]
    starts = np.unique(ordered[np.arange(1, FOLDS + 1) * len(times) // (FOLDS + 1)])
    starts = starts[starts > ordered[0]] if starts[-1] > ordered[0] else later
    periods, folds = np.searchsorted(starts, times, side="right"), []
    for period in range(1, len(starts) + 1):
        train, held = periods < period, periods == period
        if clustered:
            # Clusters that last would leave nothing to fit on, so only half are held out.
            lasting = np.isin(units, np.intersect1d(units[train], units[held]))
            leaving = lasting & (units % 2 == period % 2)
            train, held = train & ~leaving, held & (leaving | ~lasting)
        if train.any() and held.any():
            folds.append(_fold(train, held))
    return folds


def _fold(train: NDArray[np.bool_], held: NDArray[np.bool_]) -> Fold:
    return Fold(np.flatnonzero(train), np.flatnonzero(held))
