"""A backward pass whose matrix products and convolutions skip the rows that are zero.

An example of zero weight has a zero gradient until some layer mixes it with the others. Skipping
zeros is plain algebra, so it is exact for every model, with dropout too. Finding them reads the
gradient, which would stall an accelerator, so this is for the CPU.
"""

from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskzoo_gradients.internals import TorchDispatchMode

_PRODUCT = torch.ops.aten.mm.default
_CONVOLUTION = torch.ops.aten.convolution_backward.default
_RELU = torch.ops.aten.threshold_backward.default
_SUM = torch.ops.aten.sum.dim_IntList
# What the backward pass of linear layers and ReLU consists of. None of it writes to a tensor.
_READING = {_PRODUCT, _RELU, _SUM, torch.ops.aten.t.default}
_READING |= {torch.ops.aten.view.default, torch.ops.aten.detach.default}
_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_LARGEST_SHARE = 0.75


class SkipZeroRows(TorchDispatchMode):
    """Active during a backward pass, which it leaves as it is but for rounding and speed."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # A gradient is used several times in a row, and need be searched only once.
        self._known: deque[tuple[Tensor, Tensor | None]] = deque(maxlen=2)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        live = self.live_rows(func, args)
        if live is None:
            return func(*args, **(kwargs or {}))
        left, right, *rest = args
        if func is _CONVOLUTION:
            back, *others = func(left[live], right[live], *rest)
            if back is not None:
                back = torch.zeros_like(right).index_copy_(0, live, back)
            return back, *others
        if func is _SUM:
            return func(left.index_select(0, live), right, *rest, **(kwargs or {}))
        if func is _PRODUCT and left.stride(1) != 1:
            return left.t().index_select(0, live).t().mm(right.index_select(0, live))
        other = right if func is _PRODUCT else right.index_select(0, live)
        rows = func(left.index_select(0, live), other, *rest)
        result = rows.new_zeros(left.size(0), rows.size(1)).index_copy_(0, live, rows)
        self._known.append((result, live))
        return result

    def live_rows(self, func: Any, args: Any) -> Tensor | None:
        """Return the rows that an operation needs, or None if it gains nothing from skipping."""
        if func not in _READING:
            self._known.clear()
        if (func is _RELU and args[0].shape == args[1].shape) or (func is _SUM and args[1] == [0]):
            return next((live for known, live in self._known if known is args[0]), None)
        if not (func is _PRODUCT or func is _CONVOLUTION) or not all(map(_is_plain, args[:2])):
            return None
        if func is _CONVOLUTION or args[0].stride(1) == 1:
            return self._nonzero_rows(args[0])
        # The gradient of a weight sums over the rows, and either factor may hold the zeros.
        live = self._nonzero_rows(args[0].t())
        return self._nonzero_rows(args[1]) if live is None else live

    def _nonzero_rows(self, tensor: Tensor) -> Tensor | None:
        for known, live in self._known:
            if known.is_set_to(tensor):
                return live
        bits = tensor.detach().view(_BITS[tensor.itemsize]).numpy()
        # The shift drops the sign, as -0.0 is zero too.
        rows = np.flatnonzero(np.bitwise_or.reduce(bits, tuple(range(1, bits.ndim))) << 1)
        live = torch.from_numpy(rows) if 0 < len(rows) <= _LARGEST_SHARE * len(bits) else None
        if tensor.ndim == 2:
            self._known.append((tensor, live))
        return live


def _is_plain(tensor: Tensor) -> bool:
    ordinary = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return ordinary and tensor.is_cpu and tensor.is_floating_point() and tensor.itemsize in _BITS
