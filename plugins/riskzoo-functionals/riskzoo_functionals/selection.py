"""The mean of the losses between two ranks, without sorting them.

Ranks are positions from 0 to n, and the example of rank i fills the slice from i to i + 1.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riskzoo_functionals.batch import Batch, needs_gradient, widest_float

_LONGEST_SORTED = 1 << 10
_LONGEST_DOT = 1 << 12
_PIECE = 1 << 20
_SHORTEST_PROBED = 1 << 13


def mean_between(batch: Batch, start: float, stop: float) -> Tensor:
    """Average the unweighted losses from position ``start`` to ``stop``."""
    losses = batch.losses
    if not batch.on_host:
        return weighted_sum(batch, _weights_on_device(losses.detach(), start, stop))
    array = losses.numpy(force=True)
    if needs_gradient(losses):
        single = array.ndim == 1 and start == math.floor(start) == stop - 1
        if single and (index := _index_of_rank(array, math.floor(start))) is not None:
            return losses[index].clone()
        few = array.ndim == 1 and len(array) <= _LONGEST_SORTED
        weigh = _weights_of_few if few else _weights_on_host
        return weighted_sum(batch, torch.from_numpy(weigh(array, start, stop)))
    return torch.from_numpy(np.asarray(_value_on_host(array, start, stop), array.dtype))


def weighted_sum(batch: Batch, weights: Tensor) -> Tensor:
    """Sum the weighted losses. An infinite loss of zero weight adds nothing; NaN always counts."""
    losses = batch.losses
    if batch.on_host:
        # A dot product is one autograd node, but a long one loses digits that a sum keeps.
        if losses.ndim == 1 and losses.numel() <= _LONGEST_DOT:
            value = losses.dot(weights)
        elif losses.ndim == 1 and losses.numel() > _PIECE:
            value = _long_dot(losses, weights)
        else:
            value = (losses * weights).sum(-1)
        if not math.isnan((value.sum() if value.ndim else value).item()):
            return value
    return (losses.masked_fill(losses.isinf() & (weights == 0), 0) * weights).sum(-1)


def _long_dot(losses: Tensor, weights: Tensor) -> Tensor:
    """Correct a dot product by sums of pieces, which need no temporary of the full size."""
    value = losses.dot(weights)
    pieces = zip(losses.detach().split(_PIECE), weights.split(_PIECE), strict=True)
    return value + (sum((left * right).sum().item() for left, right in pieces) - value.item())


def _partition(losses: NDArray[Any], start: float, stop: float) -> NDArray[Any]:
    """Put in place the losses that ``start`` and ``stop`` cut, or lie just inside of."""
    first, last = math.floor(start), math.ceil(stop) - 1
    if losses.size >= _SHORTEST_PROBED and _is_mostly_ties(losses):
        return np.sort(losses)
    parted = rest = losses.copy()
    # One rank at a time: NumPy's vectorised selection does not take several.
    if stop < losses.shape[-1]:
        parted.partition(last)
        rest = parted[..., :last]
    if start > 0 and first < rest.shape[-1]:
        rest.partition(first)
    return parted


def _is_mostly_ties(losses: NDArray[Any]) -> bool:
    """Spot inputs such as 0-1 losses, on which NumPy selects many times slower than it sorts."""
    probe = losses.flat[:: losses.size // 64 | 1].tolist()
    return len(set(probe)) < 0.7 * len(probe)


def _value_on_host(losses: NDArray[Any], start: float, stop: float) -> Any:
    parted = _partition(losses, start, stop)
    first, end = math.ceil(start), math.floor(stop)
    with np.errstate(all="ignore"):
        total = parted[..., first:end].sum(-1)
        if start < first:
            total += (first - start) * parted[..., first - 1]
        if end < stop:
            total += (stop - end) * parted[..., end]
        if end < losses.shape[-1]:
            total = np.where(np.isnan(parted[..., end:].max(-1)), np.nan, total)
        return total / (stop - start)


def _index_of_rank(losses: NDArray[Any], rank: int) -> int | None:
    """Return the one example of a rank, or None if it has ties or any loss is NaN."""
    rest = _partition(losses, rank, rank + 1)[rank:]
    (found,) = (losses == rest[0]).nonzero()
    return int(found[0]) if len(found) == 1 and not math.isnan(rest.max()) else None


def _weights_of_few(losses: NDArray[Any], start: float, stop: float) -> NDArray[Any]:
    """Sort after all: for one small batch the cost lies in the number of calls to NumPy."""
    n, width, order = len(losses), stop - start, losses.argsort()
    weights = np.zeros(n, losses.dtype)
    weights[order[math.floor(start) : math.ceil(stop)]] = 1 / width
    loss, index = losses.item, order.item
    for rank in _boundary_ranks(start, stop, n):
        edge = loss(index(rank))
        if edge == loss(index(rank - 1)) or edge == loss(index((rank + 1) % n)):
            return _weights_on_host(losses, start, stop)
        weights[index(rank)] = (min(rank + 1, stop) - max(rank, start)) / width
    return weights


def _weights_on_host(losses: NDArray[Any], start: float, stop: float) -> NDArray[Any]:
    n, width = losses.shape[-1], stop - start
    weights = _partition(losses, start, stop)
    inside: Any = True
    boundaries = []
    if start > 0:
        edge, tied, part = _boundary(losses, weights, math.floor(start), start, stop)
        inside = losses > edge
        boundaries.append((tied, part))
    if stop < n:
        edge, tied, part = _boundary(losses, weights, math.ceil(stop) - 1, start, stop)
        inside &= losses < edge
        boundaries.append((tied, part))
    weights[...] = inside
    for tied, part in boundaries:
        if isinstance(part, np.ndarray):
            np.copyto(weights, part, where=tied)
        else:
            weights[tied] = part
    weights *= 1 / width
    return weights


def _boundary(
    losses: NDArray[Any], parted: NDArray[Any], rank: int, start: float, stop: float
) -> tuple[Any, NDArray[np.bool_], Any]:
    """Return the loss of a rank, the examples that have it, and the part of each that counts."""
    flat = losses.ndim == 1
    edge = parted[rank] if flat else parted[..., rank, None]
    tied = losses == edge
    # A row whose edge is NaN matches nothing, and could hide a tie in another.
    if np.count_nonzero(tied) == edge.size and (flat or not math.isnan(edge.max())):
        return edge, tied, min(rank + 1, stop) - max(rank, start)
    ties, better = _count(tied), _count(losses < edge)
    overlap = np.minimum(better + ties, stop) - np.maximum(better, start)
    return edge, tied, overlap / np.maximum(ties, 1)


def _boundary_ranks(start: float, stop: float, n: int) -> list[int]:
    lower = [math.floor(start)] if start > 0 else []
    return [*lower, math.ceil(stop) - 1] if stop < n else lower


def _count(flags: NDArray[np.bool_]) -> Any:
    if flags.ndim == 1:
        return np.count_nonzero(flags)
    # Unlike sum, einsum is quick on short rows too.
    return np.einsum("...i->...", flags.view(np.uint8), dtype=np.int32)[..., None]


def _weights_on_device(losses: Tensor, start: float, stop: float) -> Tensor:
    """Use few operations, as starting one takes a card longer than running it."""
    parts = _parts_above(losses, start) if start > 0 else torch.ones_like(losses)
    if stop < losses.shape[-1]:
        parts = parts - _parts_above(losses, stop)
    return (parts / (stop - start)).to(losses.dtype)


def _parts_above(losses: Tensor, position: float) -> Tensor:
    """Return the part of each example that lies above a position. Equal losses share alike."""
    edge = _loss_of_rank(losses, math.floor(position))
    worse, tied = losses > edge, losses == edge
    left = losses.shape[-1] - position - worse.sum(-1, keepdim=True, dtype=widest_float(losses))
    return torch.where(tied, left / tied.sum(-1, keepdim=True), worse)


def _loss_of_rank(losses: Tensor, rank: int) -> Tensor:
    # On CUDA topk spreads a long row over the whole device, and kthvalue does not.
    worse = losses.shape[-1] - rank
    if worse <= rank:
        return losses.topk(worse, sorted=False).values.amin(-1, keepdim=True)
    return losses.topk(rank + 1, largest=False, sorted=False).values.amax(-1, keepdim=True)
