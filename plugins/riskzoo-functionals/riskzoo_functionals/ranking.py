"""Weighing every loss by its rank."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from riskzoo_functionals.batch import Batch, needs_gradient, widest_float
from riskzoo_functionals.selection import weighted_sum

Cumulative = Callable[[Tensor], Tensor]
_CHUNK = 1 << 16
_SHORTEST_PACKED = 1 << 10
_LONGEST_CACHED = 1 << 20


def rank_weighted_sum(batch: Batch, cumulative: Cumulative) -> Tensor:
    """Give each loss the rise of ``cumulative`` over its slice of [0, 1], and sum."""
    if not batch.on_host or (batch.weights is not None and needs_gradient(batch.weights)):
        return weighted_sum(batch, _weights_on_device(batch, cumulative))
    losses = batch.losses.numpy(force=True)
    masses = None
    if batch.weights is None:
        n = losses.shape[-1]
        compute = _spectrum if n <= _LONGEST_CACHED else _spectrum.__wrapped__
        if not needs_gradient(batch.losses):
            ordered = Batch(torch.from_numpy(np.sort(losses)), None, True)
            return weighted_sum(ordered, torch.from_numpy(compute(cumulative, n, losses.dtype)))
        rises = np.tile(compute(cumulative, n, losses.dtype), losses.size // n)
        order, repeats = _sort(losses)
    else:
        order, repeats = _sort(losses)
        masses = batch.weights.numpy(force=True).take(order)
        levels = _levels(torch.from_numpy(masses).view(losses.shape)).numpy()
        rises = _rises(cumulative, levels, losses.dtype).ravel()
        del levels
    _share_among_ties(rises, repeats, masses)
    weights = np.empty_like(rises)
    weights[order] = rises
    return weighted_sum(batch, torch.from_numpy(weights.reshape(losses.shape)))


@lru_cache(maxsize=16)
def _spectrum(cumulative: Cumulative, n: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return the weight of each rank."""
    return _rises(cumulative, np.arange(n + 1.0) / n, dtype)


def _rises(cumulative: Cumulative, levels: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return the rise from each level to the next. To save memory, heights overwrite the levels."""
    for chunk in torch.from_numpy(levels).view(-1).split(_CHUNK):
        chunk.copy_(cumulative(chunk))
    ends = levels[..., 1:]
    rises: NDArray[Any] = np.subtract(ends, levels[..., :-1], out=np.empty(ends.shape, dtype))
    return rises


def _levels(masses: Tensor) -> Tensor:
    totals = pad(masses, (1, 0)).to(widest_float(masses)).cumsum(-1)
    return totals / totals[..., -1:]


def _sort(losses: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return the flat indices that sort each row, and which sorted losses equal the one before."""
    n = losses.shape[-1]
    if losses.dtype == np.float32 and _SHORTEST_PACKED <= losses.size < 1 << 32:
        # Sorting the bits of each loss packed with its index is much faster than argsort.
        bits = np.add(losses, 0, order="C").view(np.int32)  # Adding zero turns -0.0 into 0.0.
        bits ^= (bits >> 31) & 0x7FFFFFFF
        order = bits.astype(np.int64)
        order <<= 32
        order |= np.arange(losses.size, dtype=np.uint32).reshape(losses.shape)
        order.sort()
        ordered = np.right_shift(order, 32, out=bits, casting="unsafe").ravel()
        order &= 0xFFFFFFFF
    else:
        order = losses.argsort()
        order += np.arange(0, losses.size, n).reshape(*losses.shape[:-1], 1)
        ordered = losses.take(order).ravel()
    repeats = np.empty(losses.size, bool)
    np.equal(ordered[1:], ordered[:-1], out=repeats[1:])
    repeats[::n] = False
    return order.ravel(), repeats


def _share_among_ties(
    rises: NDArray[Any], repeats: NDArray[np.bool_], masses: NDArray[Any] | None
) -> None:
    """Spread the weight of each run of equal losses over its examples, in place."""
    if not repeats.any():
        return
    tied = repeats.copy()
    tied[:-1] |= repeats[1:]
    starts = np.flatnonzero(~repeats[tied])
    sizes = np.diff(starts, append=np.count_nonzero(tied))
    totals = np.add.reduceat(rises[tied], starts)
    if masses is None:
        totals /= sizes
        rises[tied] = totals.repeat(sizes)
    else:
        masses = masses[tied]
        pooled = np.add.reduceat(masses, starts)
        rises[tied] = masses / np.where(pooled > 0, pooled, 1).repeat(sizes) * totals.repeat(sizes)


def _weights_on_device(batch: Batch, cumulative: Cumulative) -> Tensor:
    """Use torch alone, never wait for the device, and stay differentiable in the weights."""
    ordered, order = batch.losses.detach().contiguous().sort()
    n, wide = ordered.shape[-1], widest_float(ordered)
    first = torch.searchsorted(ordered, ordered)
    end = torch.searchsorted(ordered, ordered, right=True)
    if batch.weights is None:
        heights = cumulative(torch.arange(n + 1, dtype=wide, device=ordered.device) / n)
        rises = (heights[end] - heights[first]) / (end - first).clamp(min=1)
    else:
        masses = batch.weights.gather(-1, order).to(wide)
        heights = cumulative(_levels(masses))
        # A difference of levels would lose a run's mass where it is tiny.
        run = first.clamp(max=n - 1)
        pooled = torch.zeros_like(masses).scatter_add(-1, run, masses).gather(-1, run)
        shares = masses / pooled.where(pooled > 0, 1)
        rises = (heights.gather(-1, end) - heights.gather(-1, first)) * shares
    return ordered.scatter(-1, order, rises.to(ordered.dtype))
