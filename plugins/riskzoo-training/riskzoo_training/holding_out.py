"""Setting rows aside for validation or testing."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskzoo_core import Data, RiskzooError


def with_validation(data: Data, fraction: float, seed: int) -> Data:
    """Move some training rows to a ``validation`` split, whole clusters or the latest."""
    train = data.splits["train"]
    kept, held = split_rows(len(train), fraction, seed, train.clusters)
    if train.times is not None and len(later := np.unique(train.times)[1:]):
        late = train.times >= max(np.quantile(train.times, 1 - fraction, method="higher"), later[0])
        kept, held = np.flatnonzero(~late), np.flatnonzero(late)
    splits = {"train": train.take(kept), "validation": train.take(held)}
    others = {name: split for name, split in data.splits.items() if name not in splits}
    return replace(data, splits=splits | others)


def split_rows(
    count: int, fraction: float, seed: int, clusters: NDArray[Any] | None = None
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Hold out a random ``fraction`` of the rows, or of the clusters; return kept and held rows."""
    if not 0 < fraction < 1:
        raise RiskzooError(f"The share of rows to hold out must be in (0, 1), not {fraction}.")
    units = np.arange(count) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    total = int(units.max(initial=-1)) + 1
    if total < 2:
        raise RiskzooError(f"A split needs at least 2 independent rows, and there are {total}.")
    size = min(max(round(fraction * total), 1), total - 1)
    held = (np.random.default_rng(seed).permutation(total) < size)[units]
    return np.flatnonzero(~held), np.flatnonzero(held)
