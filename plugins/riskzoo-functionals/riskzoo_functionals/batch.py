"""Turning whatever a user passes into rows of losses with their weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from riskzoo_core import RiskzooError

Dim = int | Sequence[int] | None


class Batch:
    """Losses in float32 or float64, one distribution along the last axis.

    Attributes:
        weights: Shaped like the losses, or None if all count alike. Every row has some weight.
        on_host: Whether the numbers can be read for free, by NumPy or to choose a branch.
        padded: Whether a weight may be zero. Such an example's loss has been replaced by zero.
    """

    __slots__ = ("losses", "on_host", "padded", "weights")

    def __init__(
        self, losses: Tensor, weights: Tensor | None, on_host: bool, padded: bool = False
    ) -> None:
        self.losses, self.weights, self.on_host, self.padded = losses, weights, on_host, padded

    def detached(self) -> "Batch":
        """Return the same batch, outside autograd."""
        weights = None if self.weights is None else self.weights.detach()
        return Batch(self.losses.detach(), weights, self.on_host, self.padded)

    def tiled(self, times: int) -> "Batch":
        """Return the batch so many times over, along the last axis."""
        weights = None if self.weights is None else self.weights.tile(times)
        return Batch(self.losses.tile(times), weights, self.on_host, self.padded)

    def mean(self, values: Tensor) -> Tensor:
        """Average one value an example, keeping the last axis."""
        if self.weights is None:
            return values.mean(-1, keepdim=True)
        total = self.weights.sum(-1, keepdim=True)
        if values.dtype == self.weights.dtype == torch.float64:
            # A dot product needs no temporary, but a long one would lose digits in float32.
            weighted: Tensor = torch.linalg.vecdot(values, self.weights)
            return weighted.unsqueeze(-1) / total
        return ((values * self.weights).sum(-1, keepdim=True) / total).to(values.dtype)

    def shares_(self, density: Tensor, divisor: Tensor | float = 1.0) -> Tensor:
        """Multiply, in place, by each example's share of its row, over the row's divisor."""
        if self.weights is None:
            return density.div_(divisor * density.shape[-1])
        weights = self.weights.detach()
        return density.mul_(weights).div_(divisor * weights.sum(-1, keepdim=True))

    def filled(self, values: Tensor, fill: float) -> Tensor:
        """Replace the values of the examples that do not count."""
        if self.weights is None or not self.padded:
            return values
        return values.where(self.weights > 0, fill)

    def largest(self, values: Tensor) -> Tensor:
        """Return the largest value that counts, detached, keeping the last axis."""
        return self.filled(values.detach(), -math.inf).amax(-1, keepdim=True)

    def smallest(self, values: Tensor) -> Tensor:
        """Return the smallest value that counts, detached, keeping the last axis."""
        return self.filled(values.detach(), math.inf).amin(-1, keepdim=True)


def is_eager() -> bool:
    """Tell whether tensors hold numbers, and are not being compiled, traced or mapped."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def is_on_host(losses: Tensor) -> bool:
    """Tell whether the losses lie in plain CPU memory."""
    return is_eager() and losses.is_cpu and type(losses) in (Tensor, torch.nn.Parameter)


def has_tangent(tensor: Tensor) -> bool:
    """Tell whether forward-mode autograd follows this tensor."""
    return unpack_dual(tensor).tangent is not None


def needs_gradient(tensor: Tensor) -> bool:
    """Tell whether autograd follows this tensor, backwards or forwards."""
    return (tensor.requires_grad and torch.is_grad_enabled()) or has_tangent(tensor)


def widest_float(tensor: Tensor) -> torch.dtype:
    """Return the most precise type that the tensor's device has."""
    return torch.float32 if tensor.is_mps else torch.float64


def as_losses(losses: Any) -> Tensor:
    """Return a tensor of float32 or float64 that holds at least one loss."""
    tensor = losses if isinstance(losses, Tensor) else _as_tensor(losses, "losses")
    if tensor.dtype not in (torch.float32, torch.float64):
        if tensor.is_complex():
            raise RiskzooError(f"losses must be real numbers, not {tensor.dtype}.")
        tensor = tensor.float()
    if not tensor.numel():
        raise RiskzooError("losses is empty. A risk needs at least one loss.")
    if not tensor.ndim:
        raise RiskzooError(
            "losses is a single number, and a risk needs one loss for each example. Build the "
            "criterion with reduction='none'."
        )
    return tensor


def beside(losses: Tensor, values: Any, name: str) -> Tensor:
    """Give an argument the device and the shape of the losses."""
    tensor = values if isinstance(values, Tensor) else _as_tensor(values, name)
    if tensor.device != losses.device:
        dtype = widest_float(losses) if tensor.dtype == torch.float64 else tensor.dtype
        tensor = tensor.to(dtype).to(losses.device)
    if tensor.shape == losses.shape:
        return tensor
    shared = range(-min(tensor.ndim, losses.ndim), 0)
    clashes = [axis for axis in shared if tensor.shape[axis] not in (1, losses.shape[axis])]
    if clashes or tensor.ndim > losses.ndim:
        raise RiskzooError(
            f"{name} has shape {tuple(tensor.shape)}, which does not broadcast to the shape of "
            f"the losses, {tuple(losses.shape)}."
        )
    return tensor.expand(losses.shape)


def as_rows(tensor: Tensor, dim: Dim) -> Tensor:
    """Merge the dimensions to reduce into one, the last."""
    if dim is None:
        return tensor if tensor.ndim == 1 else tensor.reshape(-1)
    if dim == -1:
        return tensor
    dims, ndim = tuple(dim) if isinstance(dim, Sequence) else (dim,), tensor.ndim
    valid = {d % ndim for d in dims if isinstance(d, (int, np.integer)) and -ndim <= d < ndim}
    if not dims or len(valid) != len(dims):
        raise RiskzooError(f"dim must be from {-ndim} to {ndim - 1}, each once, not {dim!r}.")
    return tensor.movedim(dims, tuple(range(-len(dims), 0))).flatten(-len(dims))


def read(
    losses: Tensor, mask: Any, weights: Any, dim: Dim, compact: bool = False
) -> tuple[Batch, Tensor | None]:
    """Fold the mask into the weights, and say which rows have a value. None means all.

    With ``compact``, masked losses may be dropped instead.
    """
    on_host, rows = is_on_host(losses), as_rows(losses, dim)
    if mask is None and weights is None:
        return Batch(rows, None, on_host), None
    if mask is not None:
        mask = as_rows(beside(losses, mask, "mask"), dim).bool()
        if compact and on_host and weights is None and not any(mask.stride()[:-1]):
            kept = np.flatnonzero(mask.numpy()[(0,) * (mask.ndim - 1)])
            if len(kept):
                return Batch(rows.index_select(-1, torch.from_numpy(kept)), None, True), None
    if weights is None:
        weights = mask.to(losses.dtype)
    else:
        weights = as_rows(beside(losses, weights, "weights"), dim)
        weights = weights.to(torch.promote_types(weights.dtype, losses.dtype))
        weights = weights if mask is None else weights.where(mask, 0)

    least, most = weights.detach().amin(-1, keepdim=True), weights.detach().amax(-1, keepdim=True)
    if on_host:
        smallest, largest = least.min().item(), most.max().item()
        if not 0 <= smallest <= largest < math.inf:
            found = largest if smallest >= 0 else smallest
            raise RiskzooError(f"weights must be finite and at least 0, not {found:g}.")
        if smallest > 1e-9 and largest < 1e9:
            return Batch(rows, weights, on_host), None
    # A row without a value is computed on stand-ins, through which no gradient flows.
    defined = (least >= 0) & (most > 0) & (most < math.inf)
    counts = (weights > 0) & defined
    # Dividing by a power of two keeps sums of weights in range and rounds nothing.
    unit = most.where(defined, 1).log2().floor().exp2()
    weights = (weights / unit).where(counts, (~defined).to(weights.dtype))
    return Batch(rows.where(counts, 0), weights, on_host, True), defined.squeeze(-1)


def from_array(array: NDArray[Any], dtype: DTypeLike) -> Tensor:
    """Share the array's memory where torch can, and copy it where it is reversed or read-only."""
    flat = array.astype(dtype, order="C", copy=not array.flags.writeable).ravel()
    return torch.from_numpy(flat.reshape(array.shape))


def _as_tensor(values: Any, name: str) -> Tensor:
    try:
        if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
            return torch.stack(list(values))
        if isinstance(values, np.ma.MaskedArray):
            raise TypeError("give a masked array as its .data, with mask=~array.mask")
        array = np.asarray(values)
        if array.dtype.kind not in ("biufO" if array.ndim else "biuf"):
            raise TypeError(f"found {type(values).__name__} of {array.dtype.name}")
        narrow = array.dtype in (np.float16, np.float32)
        return from_array(array, np.float32 if narrow else np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise RiskzooError(f"{name} must be an array of numbers: {error}") from None
