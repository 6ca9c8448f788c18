"""Finding rows that are copies of one another, so that cross-validation keeps them together."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riskzoo_core import Rows, is_matrix
from riskzoo_tables import SparseRows

_CELLS_A_PASS = 2**17
_SAMPLE_ROWS = 4096
_COLUMNS_AT_A_GLANCE = 16
_BY_CHANCE = 0.05
_MOST_DISAGREEMENT = 0.5


def find_copies(inputs: Rows, targets: Tensor) -> NDArray[np.int64] | None:
    """Return a cluster for each row, which its copies share, or None if no row is copied.

    Rows with equal features need not be copies: in a table of a few coarse columns they recur by
    chance, in new rows too. So their values must be too unusual for that, and such rows must agree
    in their targets far more often than others do.

    >>> rows = torch.arange(600.0).view(200, 3)[[*range(200), 7]]
    >>> find_copies(rows, rows[:, 0])[-3:].tolist(), find_copies(rows % 2, rows[:, 0] % 2)
    ([198, 199, 7], None)
    """
    if not is_matrix(inputs):
        return None
    numbers = np.arange(len(inputs))
    if isinstance(inputs, SparseRows):
        inputs = replace(inputs, packed=True)[torch.from_numpy(numbers)]
    if isinstance(inputs, Tensor) and _differ_at_a_glance(inputs):
        return None
    _, firsts, codes = np.unique(_hashes(inputs), return_index=True, return_inverse=True)
    originals = firsts[codes]
    if not len(later := np.flatnonzero(originals != numbers)):
        return None
    shuffled = np.random.default_rng(0).permutation(numbers)
    sample = np.sort(_values(inputs, shuffled[:_SAMPLE_ROWS]), axis=0).T
    parts = np.array_split(later, len(later) // _SAMPLE_ROWS + 1)
    chances = np.concatenate([_chance(_values(inputs, part), sample) for part in parts])
    if not len(later := later[len(numbers) * chances < _BY_CHANCE]):
        return None
    given = targets.cpu().numpy()
    disagreement = np.mean(given[later] != given[originals[later]])
    if disagreement > _MOST_DISAGREEMENT * np.mean(given != given[shuffled]):
        return None
    numbers[later] = originals[later]
    return numbers


def _differ_at_a_glance(inputs: Tensor) -> bool:
    """A few of many columns usually tell all the rows apart."""
    step = inputs.shape[1] // _COLUMNS_AT_A_GLANCE
    return step > 1 and len(np.unique(_hashes(inputs[:, ::step]))) == len(inputs)


def _values(inputs: Rows, rows: NDArray[np.int64]) -> NDArray[np.float64]:
    return inputs[torch.from_numpy(rows)].cpu().double().nan_to_num(torch.inf).numpy()


def _hashes(inputs: Rows) -> NDArray[np.uint64]:
    """Hash each row to 64 bits, by multiplying and folding the bits of its values."""
    numbers = np.arange(len(inputs))
    width = _values(inputs, numbers[:1]).shape[1]
    factors = np.random.default_rng(0).integers(2**64, size=(2, width), dtype=np.uint64) | 1
    hashes = []
    for part in np.array_split(numbers, len(numbers) * width // _CELLS_A_PASS + 1):
        bits = _values(inputs, part).view(np.uint64)
        for odd in factors:
            bits = (bits ^ (bits >> 32)) * odd
        hashes.append(bits.sum(1))
    return np.concatenate(hashes)


def _chance(rows: NDArray[np.float64], sample: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the chance of drawing each row, were the sample's sorted columns independent."""
    chances = np.ones(len(rows))
    for values, known in zip(rows.T, sample, strict=True):
        equal = known.searchsorted(values, "right") - known.searchsorted(values)
        chances *= equal.clip(min=1) / len(known)
    return chances
