"""Setting rows aside for validation or testing."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskzoo_core import Data, RiskzooError
from riskzoo_training.copies import find_copies


def with_validation(data: Data, fraction: float, seed: int, format_1: bool = False) -> Data:
    """Move some training rows to a ``validation`` split: the latest, or else random ones.

    A cluster stays on one side, as do the copies of a row.

    Args:
        format_1: Draw as a run of that format did, without regard to copies or classes.
    """
    train = data.splits["train"]
    classes = train.targets.cpu().numpy() if data.classes and not format_1 else None
    clusters = train.clusters
    if clusters is None and not format_1:
        clusters = find_copies(train.inputs, train.targets)
    kept, held = split_rows(len(train), fraction, seed, clusters, classes)
    if train.times is not None and len(later := np.unique(train.times)[1:]):
        late = train.times >= max(np.quantile(train.times, 1 - fraction, method="higher"), later[0])
        kept, held = np.flatnonzero(~late), np.flatnonzero(late)
    splits = {"train": train.take(kept), "validation": train.take(held)}
    others = {name: split for name, split in data.splits.items() if name not in splits}
    return replace(data, splits=splits | others)


def split_rows(
    count: int,
    fraction: float,
    seed: int,
    clusters: NDArray[Any] | None = None,
    classes: NDArray[Any] | None = None,
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Hold out a random ``fraction`` of the rows, or of the clusters; return kept and held rows.

    Each of the rows' ``classes`` keeps a row, unless then none would be held out.
    """
    if not 0 < fraction < 1:
        raise RiskzooError(f"The share of rows to hold out must be in (0, 1), not {fraction}.")
    units = np.arange(count) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    total = int(units.max(initial=-1)) + 1
    if total < 2:
        raise RiskzooError(f"A split needs at least 2 independent rows, and there are {total}.")
    size = min(max(round(fraction * total), 1), total - 1)
    held = (np.random.default_rng(seed).permutation(total) < size)[units]
    if classes is not None:
        present, firsts = np.unique(classes, return_index=True)
        returned = np.isin(units, units[firsts[~np.isin(present, classes[~held])]])
        held = held & ~returned if (held & ~returned).any() else held
    return np.flatnonzero(~held), np.flatnonzero(held)
