"""Turning columns of labels into numbered groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskzoo_core.errors import RiskzooError

MAX_GROUPS = 10_000
"""The most groups that an assessment reports on."""

_FEW_LABELS = 5000


def intersect(
    columns: Mapping[str, NDArray[Any]], most: int | None = None
) -> tuple[NDArray[np.int64], list[str]]:
    """Number the combinations of labels that occur, in sorted order, and name each.

    One column's groups are named by its labels alone. More than ``most`` groups are refused.

    >>> intersect({"sex": np.array(["m", "f", "m"]), "site": np.array([1, 1, 2])})
    (array([1, 0, 2]), ['sex=f, site=1', 'sex=m, site=1', 'sex=m, site=2'])
    """
    codes, *others = map(numbered, columns.values())
    for other in others:
        codes = numbered(codes * (other.max(initial=0) + 1) + other)
    count = int(codes.max(initial=-1)) + 1
    if most is not None and count > most:
        raise RiskzooError(
            f"Grouping by {' and '.join(columns)} gives {count:,} groups, and the limit is "
            f"{most:,}. Use coarser labels; a column that names people belongs in --cluster."
        )
    example = np.empty(count, np.int64)
    example[codes] = np.arange(len(codes))
    prefixes = [f"{name}=" if len(columns) > 1 else "" for name in columns]
    rows = zip(*(labels[example] for labels in columns.values()), strict=True)
    return codes, [", ".join(map("{}{}".format, prefixes, row)) for row in rows]


def numbered(labels: NDArray[Any]) -> NDArray[np.int64]:
    """Number the distinct labels from 0, in sorted order."""
    if labels.dtype.kind in "biu" and len(labels) and 0 <= labels.min() <= labels.max() < 2**16:
        small = labels.astype(np.int64, copy=False)
        return np.asarray((np.bincount(small) > 0).cumsum()[small] - 1, np.int64)
    if labels.dtype.kind in "OU" and len(labels) > _FEW_LABELS:
        import pyarrow as pa
        from pyarrow import compute

        # Hashing leaves only the distinct labels to sort.
        try:
            coded = pa.array(labels, pa.large_string()).dictionary_encode()
        except (pa.ArrowException, UnicodeError):
            coded = None
        if isinstance(coded, pa.DictionaryArray) and not coded.null_count:
            ranks = np.argsort(compute.sort_indices(coded.dictionary).to_numpy())
            return ranks.take(np.asarray(coded.indices, np.int64))
    sortable = labels.astype(str) if labels.dtype == object else labels
    return np.unique(sortable, return_inverse=True)[1]


def members(codes: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """Return the rows of each group, in their order."""
    # NumPy sorts 16-bit integers by radix, in linear time.
    keys = codes.astype(np.uint16) if codes.max() < 2**16 else codes
    return np.split(np.argsort(keys, kind="stable"), np.bincount(codes).cumsum()[:-1])
