"""Giving some rows of a batch the dropout that they had in the whole batch."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from torch import Tensor, nn
from torch.nn import functional

from riskzoo_gradients.replicas import is_compiled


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
            if rows is None or not self.fits:
                return functional.dropout(input, layer.p)
            drawn = functional.dropout(input.new_ones(count, *input.shape[1:]), layer.p)
            return input * drawn[rows.to(input.device)].bool() / (1 - layer.p)

        return self._replaced(forward)

    @contextmanager
    def _replaced(self, forward: Callable[[nn.Dropout, Tensor], Tensor]) -> Iterator[None]:
        for layer in self.layers:
            vars(layer)["forward"] = partial(forward, layer)
        try:
            yield
        finally:
            for layer in self.layers:
                del vars(layer)["forward"]


def _can_repeat(layer: nn.Dropout) -> bool:
    return layer.training and 0 < layer.p < 1 and not (layer.inplace or "forward" in vars(layer))
