"""Giving some rows of a batch the dropout that they had in the whole batch."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from riskzoo_gradients.replicas import is_compiled

_MOST_BYTES_KEPT = 64 << 20


class RowDropout:
    """The ``nn.Dropout`` layers of a model that draw random numbers.

    Attributes:
        fits: False once a layer got a tensor that is not laid out row by row.
        widths: The elements a row that each layer got while it was switched off.
    """

    def __init__(self, model: nn.Module) -> None:
        modules = [*model.modules()]
        layers = [layer for layer in modules if type(layer) is nn.Dropout and _can_repeat(layer)]
        self.layers = [] if any(map(is_compiled, modules)) else layers
        self.fits, self.widths = True, dict[nn.Module, int]()
        # A CPU draws slowly and on one thread, so the first pass keeps its masks while they fit.
        self._masks: dict[tuple[object, ...], tuple[Tensor, Tensor]] = {}
        self._room = _MOST_BYTES_KEPT

    def switched_off(self) -> AbstractContextManager[None]:
        def forward(layer: nn.Dropout, input: Tensor) -> Tensor:
            self.widths[layer] = input.shape[1:].numel()
            return input

        return self._replaced(forward)

    def among(self, count: int, rows: Tensor | None = None) -> AbstractContextManager[None]:
        """Draw the masks of ``count`` rows, for a pass on all of them or on only ``rows``."""

        def forward(layer: nn.Dropout, input: Tensor) -> Tensor:
            # Which element gets which number depends on the layout in memory.
            in_order = input.is_contiguous() and not input.storage_offset()
            self.fits &= in_order and input.shape[:1] == (count if rows is None else len(rows),)
            if not self.fits:
                return functional.dropout(input, layer.p)
            if rows is None:
                return self._drop_and_keep(input, layer.p)
            return input * self._mask(input, count, layer.p)[rows.to(input.device)] / (1 - layer.p)

        return self._replaced(forward)

    def _drop_and_keep(self, input: Tensor, p: float) -> Tensor:
        if not input.is_cpu or torch.is_grad_enabled() or input.numel() > self._room:
            return functional.dropout(input, p)
        key = _draw_key(input, len(input), p)
        factors = functional.dropout(torch.ones_like(input), p)
        self._masks[key] = factors.bool(), torch.get_rng_state()
        self._room -= input.numel()
        return factors.mul_(input)

    def _mask(self, input: Tensor, count: int, p: float) -> Tensor:
        """Return the mask of ``count`` rows, and leave the generator as drawing it does."""
        if input.is_cpu and (kept := self._masks.get(_draw_key(input, count, p))):
            torch.set_rng_state(kept[1])
            return kept[0]
        return functional.dropout(input.new_ones(count, *input.shape[1:]), p).bool()

    @contextmanager
    def _replaced(self, forward: Callable[[nn.Dropout, Tensor], Tensor]) -> Iterator[None]:
        for layer in self.layers:
            vars(layer)["forward"] = partial(forward, layer)
        try:
            yield
        finally:
            for layer in self.layers:
                del vars(layer)["forward"]


def _draw_key(input: Tensor, count: int, p: float) -> tuple[object, ...]:
    """Return all that decides the next mask. A checkpointed layer asks for the same one twice."""
    return torch.get_rng_state().numpy().tobytes(), count, input.shape[1:], input.dtype, p


def _can_repeat(layer: nn.Dropout) -> bool:
    return layer.training and 0 < layer.p < 1 and not (layer.inplace or "forward" in vars(layer))
