"""Turning columns of labels into numbered groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def intersect(columns: Mapping[str, NDArray[Any]]) -> tuple[NDArray[np.int64], list[str]]:
    """Number the combinations of labels that occur, in sorted order, and name each.

    One column's groups are named by its labels alone.

    >>> intersect({"sex": np.array(["m", "f", "m"]), "site": np.array([1, 1, 2])})
    (array([1, 0, 2]), ['sex=f, site=1', 'sex=m, site=1', 'sex=m, site=2'])
    """
    codes: NDArray[np.int64] = np.zeros(1, np.int64)
    for labels in columns.values():
        values, inverse = np.unique(_sortable(labels), return_inverse=True)
        _, first, codes = np.unique(
            codes * len(values) + inverse, return_index=True, return_inverse=True
        )
    prefixes = [f"{name}=" if len(columns) > 1 else "" for name in columns]
    rows = zip(*(labels[first] for labels in columns.values()), strict=True)
    return codes, [", ".join(map("{}{}".format, prefixes, row)) for row in rows]


def _sortable(labels: NDArray[Any]) -> NDArray[Any]:
    return labels.astype(str) if labels.dtype == object else labels
