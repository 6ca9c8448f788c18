"""Watching the tensor operations of a trial pass."""

from typing import Any

import torch
from torch import Tensor

from riskzoo_gradients.batch import tensors_in
from riskzoo_gradients.internals import FLOP_FORMULAS, TorchDispatchMode, find
from riskzoo_gradients.zero_rows import SkipZeroRows

FLOPS_A_BYTE = 10
"""Writing a byte takes about as long as this much arithmetic."""


class CommunicationError(Exception):
    """A trial pass was about to wait for other processes, which may not be making one."""


class Exchanges(TorchDispatchMode):
    """Notes whether any operation exchanges data with other processes."""

    supports_higher_order_operators = True
    seen = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen |= "c10d" in func.namespace
        return func(*args, **(kwargs or {}))


class Trace(TorchDispatchMode):
    """Counts work, so that no choice rests on a clock, and notes what a pass leaves changed.

    Attributes:
        work: Arithmetic and memory traffic, in floating-point operations.
        skippable: The part of that work in operations that could skip rows of zeros.
        sizes: The bytes of each tensor made.
        epsilon: The rounding error of the coarsest type computed in.
        overwritten, generators: What was there before the pass and changed, with its old state.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.work, self.operations, self.epsilon = 0, 0, 0.0
        self.skippable, self.convolves = 0, False
        self.sizes: set[int] = set()
        self._formulas = find(FLOP_FORMULAS)
        self._made: set[int] = set()
        self.overwritten: list[tuple[Tensor, Tensor]] = []
        self.generators: list[tuple[torch.Generator, Tensor]] = []

    def undo(self) -> None:
        for tensor, values in reversed(self.overwritten):
            tensor.data.copy_(values)
        for generator, state in reversed(self.generators):
            generator.set_state(state)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "c10d" in func.namespace:
            raise CommunicationError
        written = self._before(func, args, kwargs)
        result = func(*args, **kwargs)
        self.operations += 1
        if func.is_view and func is not torch.ops.aten.lift_fresh.default:
            return result
        if count := self._formulas.get(func.overloadpacket):
            flops = count(*args, **kwargs, out_val=result)
            self.work += flops
            if SkipZeroRows().live_rows(func, args) is not None:
                # Finding the zeros and spreading the result cost memory traffic of their own.
                self.skippable += max(flops - FLOPS_A_BYTE * args[0].nbytes, 0)
        self.convolves |= func is torch.ops.aten.convolution.default
        for tensor in tensors_in(result):
            if tensor.layout == torch.strided:
                self.work += FLOPS_A_BYTE * tensor.nbytes
                self.sizes.add(tensor.nbytes)
                if not written:
                    self._made.add(tensor.untyped_storage().data_ptr())
            if tensor.is_floating_point():
                self.epsilon = max(self.epsilon, torch.finfo(tensor.dtype).eps)
        return result

    def _before(self, func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
        """Keep what the operation is about to change. Return whether it works in place."""
        written = False
        for index, argument in enumerate(func._schema.arguments):
            value = args[index] if index < len(args) else kwargs.get(argument.name)
            if isinstance(value, torch.Generator):
                self.generators.append((value, value.get_state()))
            elif argument.alias_info is not None and argument.alias_info.is_write:
                written = True
                for tensor in tensors_in(value):
                    if tensor.numel() and tensor.untyped_storage().data_ptr() not in self._made:
                        self.overwritten.append((tensor, tensor.detach().clone()))
        return written
