"""An effect for each level of a large category, of which a tree can split off only a few."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Codes = NDArray[np.int64]
Effects = Mapping[int, Array]
"""By column: a row for each level and a last of zeros, with a value for each tree of a round."""

_MANY_LEVELS = 32
_RECURRING = 0.5
_DAMPING = 0.5


def large_categories(
    features: Array, categorical: Sequence[int], train: Codes, held: Codes
) -> dict[int, Codes]:
    """Return the codes of the columns with many levels, if held-out rows mostly have known ones."""
    found = {column: codes_of(features[:, column]) for column in categorical}
    return {
        column: codes
        for column, codes in found.items()
        if _MANY_LEVELS < len(np.unique(codes[train])) < len(train) / 2
        if np.isin(codes[held], codes[train]).mean() > _RECURRING
    }


def codes_of(column: Array, levels: float = np.inf) -> Codes:
    """A missing or unknown level gets -1."""
    return np.where((column >= 0) & (column < levels), column, -1).astype(np.int64)


def effect_scores(effects: Effects, features: Array, width: int) -> Array:
    """Add up the effects of each row's levels."""
    scores = np.zeros((len(features), width))
    for column, each in effects.items():
        scores += each[codes_of(features[:, column], len(each) - 1)]
    return scores


def updated_effects(effects: Array, codes: Codes, first: Array, second: Array) -> Array:
    """Take a Newton step for each level, shrunk by as much as the levels' spread is noise.

    This is the estimate of a random effect, with both variances from their moments.

    Args:
        first, second: Each row's derivatives at the present effects.
    """
    codes, new = codes % len(effects), effects.copy()
    counts = np.bincount(codes, minlength=len(effects))
    seen = np.flatnonzero(counts[:-1])
    for old, slopes, curvatures in zip(new.T, first.T, second.T, strict=True):
        sums, sizes = (np.bincount(codes, x, len(effects)) for x in (slopes, curvatures))
        within = slopes @ slopes - sums**2 @ (1 / counts.clip(min=1))
        noise = within / max(len(codes) - len(seen), 1) / curvatures.mean()
        sums, sizes = sums[seen], sizes[seen]
        unshrunk = old[seen] - sums / sizes
        unshrunk -= np.average(unshrunk, weights=sizes)
        spread = max((sizes @ unshrunk**2 - noise * len(seen)) / sizes.sum(), 0)
        wanted = unshrunk * spread * sizes / (spread * sizes + noise + 1e-300)
        old[seen] += _DAMPING * (wanted - old[seen])
    return new
