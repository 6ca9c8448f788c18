"""Copies of a row, which must not lie on both sides of a split."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import combinations

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from riskzoo_core import RiskzooError
from riskzoo_datasets.tables.identifiers import SAVED_INDEX
from riskzoo_tables import columns
from riskzoo_training import find_copies

_MOST_DISAGREEMENT = 0.05
_MANY_COPIES = 0.05
_MOST_SHARED = 0.01

_log = logging.getLogger(__name__)


def as_clusters(
    frame: pd.DataFrame, target: str, features: Collection[str]
) -> tuple[NDArray[np.int64] | None, NDArray[np.int64] | None]:
    """Return the clusters that a random split must keep whole, and those that intervals need.

    A few copies hardly narrow an interval, and clusters would rule out the bound on the risk.
    """
    if (firsts := _first_copies([frame], target, features)) is None:
        return None, None
    repeats = np.flatnonzero(firsts != np.arange(len(frame)))
    _log.warning(
        "%s of the %s rows repeat an earlier row (%s). The split keeps copies together.",
        f"{len(repeats):,}",
        f"{len(frame):,}",
        columns.place(frame, repeats[0]),
    )
    return firsts, firsts if len(repeats) > _MANY_COPIES * len(frame) else None


def check_overlap(
    frames: Mapping[str, pd.DataFrame],
    splits: Mapping[str, tuple[str, NDArray[np.int64]]],
    target: str,
    features: Collection[str],
) -> None:
    """Warn of rows that two files give to different splits, and refuse to validate on test rows.

    Args:
        splits: For each split, the key of its frame and its rows there.
    """
    tables = list(frames.values())
    if len(tables) < 2 or (firsts := _first_copies(tables, target, features)) is None:
        return
    by_file = dict(zip(frames, _by_frame(firsts, tables), strict=True))
    for earlier, later in combinations(splits, 2):
        (other_file, other_rows), (file, rows) = splits[earlier], splits[later]
        shared = rows[np.isin(by_file[file][rows], by_file[other_file][other_rows])]
        if file == other_file or not len(shared):
            continue
        found = (
            f"{len(shared):,} of the {len(rows):,} {later} rows are also {earlier} rows "
            f"({columns.place(frames[file], shared[0])})"
        )
        if earlier == "validation" and len(shared) > _MOST_SHARED * len(rows):
            raise validates_on_test_rows(f"{found}. ")
        _log.warning("%s, so the %s results may be too good. Remove the copies.", found, later)


def validates_on_test_rows(evidence: str = "") -> RiskzooError:
    """Build the error for a validation file that holds test rows."""
    return RiskzooError(
        f"{evidence}--validation-file holds the test rows, which must take no part in any choice. "
        "Give it other rows, or leave it out."
    )


def _first_copies(
    frames: Sequence[pd.DataFrame], target: str, features: Collection[str]
) -> NDArray[np.int64] | None:
    """Number the rows of all the frames in turn, and return each row's first copy, if any has one.

    Columns that are not ``features`` count too, so that dropping one does not change the split.
    Only those that name the rows are ignored.
    """
    target = columns.find_column(frames[0], target)
    keys, by_column = np.zeros(sum(map(len, frames)), np.int64), []
    for name in frames[0].columns:
        if name in (target, SAVED_INDEX) or (codes := _codes(frames, name)) is None:
            continue
        may_be_id = name not in features or columns.ID_NAME.fullmatch(name)
        if may_be_id and all(pd.Index(part).is_unique for part in _by_frame(codes, frames)):
            continue
        by_column.append(codes)
        keys, distinct = pd.factorize(keys * (codes.max() + 1) + codes)
        # In most tables the first few columns tell all the rows apart.
        if len(distinct) == len(keys):
            return None
    if not by_column or (targets := _codes(frames, target)) is None:
        return None
    cells = torch.from_numpy(np.stack(by_column, 1, dtype=np.float64))
    if (firsts := find_copies(cells, torch.from_numpy(targets))) is None:
        return None
    # Rows that merely look alike, as those of one shop do, belong in a fair test.
    differ = (targets != targets[firsts])[firsts != np.arange(len(firsts))]
    return firsts if differ.mean() <= _MOST_DISAGREEMENT else None


def _codes(frames: Sequence[pd.DataFrame], name: str) -> NDArray[np.int64] | None:
    """Number a column's values alike in all frames, unless one lacks it or it holds lists."""
    if not all(columns.has_column(frame, name) for frame in frames):
        return None
    parts = [frame[[columns.find_column(frame, name)]] for frame in frames]
    if len(parts) > 1:
        # One file may hold as text the numbers that another holds as numbers.
        parts = list(map(columns.with_numbers, parts))
    with suppress(TypeError, NotImplementedError):
        cells = pd.concat([part.iloc[:, 0] for part in parts], ignore_index=True)
        return np.asarray(pd.factorize(cells)[0] + 1, np.int64)
    return None


def _by_frame(values: NDArray[np.int64], frames: Sequence[pd.DataFrame]) -> list[NDArray[np.int64]]:
    return np.split(values, np.cumsum(list(map(len, frames)))[:-1])
