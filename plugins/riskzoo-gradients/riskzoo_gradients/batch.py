"""A batch whose losses can be computed for any of its rows."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskzoo_core import RiskzooError


@dataclass
class Shared:
    """Marks a part of the inputs or targets that all rows share, whatever its length."""

    value: Any


class Batch:
    """A model, a criterion and the rows to run them on.

    The first tensor of the inputs gives the number of rows. Each tensor, array or list of that
    length holds one item a row, and anything else is shared by all the rows.
    """

    __slots__ = ("criterion", "first", "inputs", "model", "rows", "targets")

    def __init__(
        self, model: nn.Module, criterion: Callable[..., Tensor], inputs: Any, targets: Any
    ) -> None:
        self.model, self.criterion, self.inputs, self.targets = model, criterion, inputs, targets
        self.first = inputs if type(inputs) is Tensor and inputs.ndim else first_tensor(inputs)
        self.rows = self.first.size(0)

    @property
    def elements(self) -> int:
        return sum(tensor.numel() for tensor in tensors_in(self.inputs))

    def take(self, rows: Tensor, channels_last: bool = False) -> "Batch":
        """Copy some rows, so that a model that overwrites its input cannot spoil a later pass."""
        inputs = take_rows(self.inputs, rows, self.rows)
        if channels_last and isinstance(inputs, Tensor) and inputs.ndim == 4:
            inputs = inputs.to(memory_format=torch.channels_last)
        return Batch(self.model, self.criterion, inputs, take_rows(self.targets, rows, self.rows))

    def arguments(self) -> dict[Any, Any]:
        """Return the model's arguments by their name or place."""
        inputs = (self.inputs,) if isinstance(self.inputs, Tensor) else self.inputs
        return dict(inputs if isinstance(inputs, Mapping) else enumerate(inputs))

    def sharing(self, keys: Collection[Any]) -> "Batch":
        """Mark some of the model's arguments as shared."""
        if not keys:
            return self
        marked = {key: Shared(x) if key in keys else x for key, x in self.arguments().items()}
        inputs = marked if isinstance(self.inputs, Mapping) else tuple(marked.values())
        return Batch(self.model, self.criterion, inputs, self.targets)

    def outputs(self) -> Any:
        if self.inputs is self.first:
            return self.model(self.inputs)
        if isinstance(self.inputs, Mapping):
            return self.model(**unmarked(self.inputs))
        return self.model(*unmarked(self.inputs))

    def losses(self, rows: Tensor | None = None, channels_last: bool = False) -> Tensor:
        """Return the losses of all the rows, or of a copy of some."""
        batch = self if rows is None else self.take(rows, channels_last)
        outputs = batch.outputs()
        targets = batch.targets if type(batch.targets) is Tensor else unmarked(batch.targets)
        losses = self.criterion(outputs, targets)
        if not isinstance(losses, Tensor) or not losses.ndim:
            raise RiskzooError(
                "The criterion must return a tensor with one loss an example, not a single number. "
                'Give it reduction="none".'
            )
        if losses.ndim > 1:
            _refuse_broadcast(outputs, targets, losses)
        if not losses.requires_grad and torch.is_grad_enabled():
            raise RiskzooError(
                "The losses have no gradient. The model needs trainable parameters, and the "
                "criterion must not detach."
            )
        return losses


class Joined(Batch):
    """Several batches as one. Their inputs may differ in shape, so each is run by itself.

    Attributes:
        chunks: The row numbers of each batch.
    """

    __slots__ = ("chunks", "parts")

    def __init__(self, parts: list[Batch]) -> None:
        inputs, targets = [part.inputs for part in parts], [part.targets for part in parts]
        super().__init__(parts[0].model, parts[0].criterion, inputs, targets)
        self.parts, self.rows = parts, sum(part.rows for part in parts)
        self.chunks = torch.arange(self.rows).split([part.rows for part in parts])

    def sharing(self, keys: Collection[Any]) -> "Joined":
        return Joined([part.sharing(keys) for part in self.parts])

    def losses(self, rows: Tensor | None = None, channels_last: bool = False) -> Tensor:
        """Return the losses of all the rows, or of some in rising order."""
        rows, found = torch.arange(self.rows) if rows is None else rows.cpu(), []
        for part, chunk in zip(self.parts, self.chunks, strict=True):
            if len(own := rows[torch.isin(rows, chunk)] - chunk[0]):
                found.append(part.losses(own, channels_last))
        return torch.cat(found)


def _refuse_broadcast(outputs: Any, targets: Any, losses: Tensor) -> None:
    """Shapes (n, 1) and (n,) give n x n losses, which would pass for the tokens of n rows."""
    if not (isinstance(outputs, Tensor) and isinstance(targets, Tensor)):
        return
    if outputs.ndim != targets.ndim and outputs.numel() == targets.numel() < losses.numel():
        raise RiskzooError(
            f"Outputs of shape {tuple(outputs.shape)} and targets of shape {tuple(targets.shape)} "
            f"gave losses of shape {tuple(losses.shape)}: each output met every row's target. "
            "Give both one shape, as with unsqueeze or squeeze."
        )


def first_tensor(inputs: Any) -> Tensor:
    first: Tensor | None = next(tensors_in(inputs), None)
    if first is None or not first.ndim:
        raise RiskzooError(
            "inputs must be a tensor with one row an example, or a tuple or dict of them."
        )
    return first


def tensors_in(value: Any, kind: type = Tensor) -> Iterator[Any]:
    """Yield the tensors, or the objects of another kind, in nested tuples, lists and dicts."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item, kind)


def unmarked(value: Any) -> Any:
    """Replace each :class:`Shared` by what it holds."""
    if isinstance(value, Tensor) or not any(tensors_in(value, Shared)):
        return value
    if isinstance(value, Shared):
        return value.value
    if isinstance(value, Mapping):
        return {key: unmarked(item) for key, item in value.items()}
    return _rebuilt(value, map(unmarked, value))


def take_rows(value: Any, rows: Tensor, count: int) -> Any:
    """Select from all that has ``count`` rows in nested tuples, lists and dicts."""
    if isinstance(value, Tensor):
        return value[rows.to(value.device)] if _has_rows(value, count) else value
    if isinstance(value, np.ndarray):
        return value[rows.numpy(force=True)] if _has_rows(value, count) else value
    if isinstance(value, Mapping):
        return {key: take_rows(item, rows, count) for key, item in value.items()}
    if not isinstance(value, tuple | list):
        return value
    marked = any(isinstance(item, Shared) for item in value)
    of_rows = len(value) == count and not marked
    if of_rows and not any(_has_rows(x, count) for x in tensors_in(value)):
        items = [value[row] for row in rows.tolist()]
    else:
        items = [take_rows(item, rows, count) for item in value]
    return _rebuilt(value, items)


def _rebuilt(sequence: Any, items: Iterable[Any]) -> Any:
    """Return a list, tuple or named tuple of the same type, with other items."""
    return getattr(type(sequence), "_make", type(sequence))(items)


def _has_rows(array: Tensor | np.ndarray[Any, Any], count: int) -> bool:
    return array.ndim > 0 and len(array) == count


def agree(first: Tensor, second: Tensor, tolerance: float) -> Tensor:
    """Tell whether two computations of the same numbers differ by rounding alone."""
    if first.numel() != second.numel() or not first.numel():
        return torch.tensor(first.numel() == second.numel(), device=first.device)
    first, second = first.detach().reshape(-1), second.detach().reshape(-1)
    sizes = first.abs().nan_to_num(0, 0)
    # A loss near zero is the difference of larger numbers, and carries their rounding. The median
    # stands for those, so that one extreme loss cannot excuse the rest.
    some = sizes[:: 1 + len(sizes) // 1024]
    slack = tolerance * some.where(some > 0, torch.nan).nanmedian().nan_to_num()
    slack += (sizes.max() / 100).clamp(max=4 * torch.finfo(first.dtype).eps)
    near = (first - second).abs() <= slack + tolerance * sizes
    return (near | (first == second) | (first.isnan() & second.isnan())).all()
