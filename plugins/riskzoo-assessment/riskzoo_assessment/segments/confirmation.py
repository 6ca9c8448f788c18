"""Dividing the rows into those to search and those to confirm on, and the test that confirms."""

import math

import numpy as np

from riskzoo_assessment.segments.search import Mask
from riskzoo_assessment.statistics.estimates import FEWEST_ROWS
from riskzoo_assessment.statistics.intervals import critical_value
from riskzoo_assessment.statistics.measures import Codes, Floats
from riskzoo_functionals import numbered

# Not a seed that users pick, or the division could follow their own random draws.
_SEED = 20_220_627


def divide(n: int, clusters: Codes | None, most: int) -> tuple[Codes, Codes]:
    """Return the rows to search, half or about ``most``, and the others. Clusters stay whole."""
    rng, wanted = np.random.default_rng(_SEED), min(n // 2, most)
    if clusters is None:
        searched = rng.permutation(n) < wanted
    else:
        places = rng.permutation(clusters.max() + 1)
        searched = (places < len(places) * wanted / n)[clusters]
    return np.flatnonzero(searched), np.flatnonzero(~searched)


def clipped(terms: Floats) -> Floats:
    """Clip the most extreme hundredth on each side, so that no outlier makes or hides a segment.

    Where few rows differ from the usual value, only a tenth of those are clipped.
    """
    ordered, n = np.sort(terms), len(terms)
    middle = ordered[n // 2]
    below, above = (
        min(n // 100, int(np.sum(side)) // 10) for side in (terms < middle, terms > middle)
    )
    return np.asarray(terms.clip(ordered[below], ordered[n - 1 - above]))


def stands_out(
    terms: Floats,
    inside: Mask,
    strata: Codes,
    weights: Floats,
    clusters: Codes | None,
    significance: float,
) -> bool:
    """Test whether the terms are higher inside a segment than outside it, within the same strata.

    The variance is the segment's own or the pooled one, whichever is larger. Skewed terms make
    either too small, but not both.
    """

    def means(values: Floats, parts: Codes) -> Floats:
        sizes = np.bincount(parts, weights)
        return np.asarray((np.bincount(parts, weights * values) / np.where(sizes, sizes, 1))[parts])

    contrast = weights * (inside - means(inside.astype(float), strata))
    centred = terms - means(terms, strata)
    own = contrast * (terms - means(terms, 2 * strata + inside))
    variance = float(max(np.sum(own**2), np.sum(contrast**2 * means(centred**2, strata))))
    sizes = np.abs(contrast)
    if clusters is not None:
        if numbered(clusters[inside]).max(initial=0) + 1 < FEWEST_ROWS:
            return False
        totals, sizes = np.bincount(clusters, contrast * centred), np.bincount(clusters, sizes)
        # Each cluster's part of the effect is no error.
        totals = totals - np.sum(totals) * sizes**2 / np.sum(sizes**2)
        variance = max(variance, float(np.sum(totals**2)))
    if not variance > 0:
        return False
    # Few units that count leave the variance itself uncertain.
    units = float(np.sum(sizes**2) ** 2 / np.sum(sizes**4))
    if units < 2:
        return False
    error = math.sqrt(variance * units / (units - 1))
    return bool(np.sum(contrast * centred) > critical_value(significance, units - 1) * error)
