"""Turning columns of labels into numbered groups."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskzoo_core import RiskzooError

MAX_GROUPS = 10_000
"""The most groups that an assessment reports on."""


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
    rows = zip(*(map(_name, labels[example]) for labels in columns.values()), strict=True)
    return codes, [", ".join(map("{}{}".format, prefixes, row)) for row in rows]


def separate(columns: Mapping[str, NDArray[Any]]) -> tuple[NDArray[np.int64], list[str]]:
    """Number the groups of each column by itself, in a row of codes for each column."""
    codes, names = [], list[str]()
    for column, labels in columns.items():
        own, found = intersect({column: labels}, MAX_GROUPS)
        codes.append(own + len(names))
        names += [f"{column}={name}" for name in found]
    return np.stack(codes), names


def numbered(labels: NDArray[Any]) -> NDArray[np.int64]:
    """Number the distinct labels from 0, in sorted order."""
    if labels.dtype.kind in "biu" and len(labels) and 0 <= labels.min() <= labels.max() < 2**16:
        small = labels.astype(np.int64, copy=False)
        return np.asarray((np.bincount(small) > 0).cumsum()[small] - 1, np.int64)
    if labels.dtype.kind in "OU":
        # Hashing leaves only the distinct labels to sort.
        seen: dict[Any, int] = defaultdict(lambda: len(seen))
        codes = np.fromiter(map(seen.__getitem__, labels.tolist()), np.int64, len(labels))
        return np.unique(list(map(_name, seen)), return_inverse=True)[1].take(codes)
    return np.unique(labels, return_inverse=True)[1]


def _name(label: Any) -> str:
    """Give every library's missing value the name that a blank cell of a table has."""
    missing = not isinstance(label, str) and str(label) in ("None", "nan", "<NA>", "NaT")
    return "(missing)" if missing else str(label)


def members(codes: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """Return the rows of each group, in their order."""
    # NumPy sorts 16-bit integers by radix, in linear time.
    keys = codes.astype(np.uint16) if codes.max() < 2**16 else codes
    return np.split(np.argsort(keys, kind="stable"), np.bincount(codes).cumsum()[:-1])
