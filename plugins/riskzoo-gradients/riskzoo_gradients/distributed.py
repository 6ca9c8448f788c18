"""The risk of a batch that is spread over several processes."""

from __future__ import annotations

import zlib
from functools import reduce
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from riskzoo_core import RiskzooError, registry
from riskzoo_gradients.flat import AnyRisk, flat_columns, flat_risk

_MOST_COLUMNS = 8
_DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
)


def across_ranks(risk: AnyRisk | str, group: dist.ProcessGroup | None = None) -> AcrossRanks:
    """Make a risk, or an optimizer's ``objective``, see the losses of every process.

    Every process must call the result, with any number of losses, even none. Each gets the risk
    of all the losses in rank order. Its gradient in the local losses is multiplied by the number
    of processes, so that DDP's average is the gradient of that risk. Keywords such as ``mask``,
    ``weights``, ``groups`` and ``indices`` are gathered too. In a single process it is the risk.

    >>> across_ranks("cvar:alpha=0.5")(torch.tensor([1.0, 4.0, 2.0, 3.0]))
    tensor(3.5000)
    """
    return risk if isinstance(risk, AcrossRanks) else AcrossRanks(registry.as_risk(risk), group)


class AcrossRanks:
    """A risk of the losses of every process. See :func:`across_ranks`."""

    def __init__(self, risk: AnyRisk, group: dist.ProcessGroup | None) -> None:
        self.risk, self.group = risk, group

    def __call__(self, losses: Tensor, /, **columns: Any) -> Tensor:
        if dist.is_available() and dist.is_initialized() and dist.get_world_size(self.group) > 1:
            local = {"losses": losses.reshape(-1), **flat_columns(losses, columns)}
            columns = gather_columns(local, self.group)
            losses = columns.pop("losses")
        return flat_risk(self.risk, losses, columns)

    @property
    def tail_fraction(self) -> float | None:
        return getattr(self.risk, "tail_fraction", None)

    def __repr__(self) -> str:
        return f"across_ranks({registry.spec_of(self.risk)})"


def gather_columns(
    columns: dict[str, Tensor], group: dist.ProcessGroup | None = None
) -> dict[str, Tensor]:
    """Join each process's flat tensors, all of one length, in rank order and two exchanges."""
    names = sorted(columns)
    lengths, dtypes = _agree(names, [columns[name] for name in names], group)
    local = [columns[name].to(dtype) for name, dtype in zip(names, dtypes, strict=True)]
    # As bytes, columns of every type travel together and lose no digit.
    widths = [max(lengths) * dtype.itemsize for dtype in dtypes]
    if not any(widths):
        return dict(zip(names, local, strict=True))
    packed = torch.zeros(sum(widths), dtype=torch.uint8, device=local[0].device)
    for column, slot in zip(local, packed.split(widths), strict=True):
        if len(column):
            plain = column.detach().clone(memory_format=torch.contiguous_format)
            slot[: plain.nbytes] = plain.view(torch.uint8)
    slots = [theirs.split(widths) for theirs in _all_gather(packed, group)]

    joined = {}
    for index, (name, column) in enumerate(zip(names, local, strict=True)):
        parts = [
            theirs[index].clone().view(column.dtype)[:length]
            for theirs, length in zip(slots, lengths, strict=True)
        ]
        parts[dist.get_rank(group)] = _with_gradient_times(column, len(lengths))
        joined[name] = torch.cat(parts)
    return joined


def _agree(
    names: list[str], columns: list[Tensor], group: dist.ProcessGroup | None
) -> tuple[list[int], list[torch.dtype]]:
    """Return the length that each process holds, and the type in which each column travels."""
    if len(names) > _MOST_COLUMNS:
        raise RiskzooError(f"across_ranks takes at most {_MOST_COLUMNS - 1} keywords.")
    codes = [_DTYPES.index(column.dtype) for column in columns] + [0] * _MOST_COLUMNS
    header = [len(columns[0]), zlib.crc32(" ".join(names).encode()), *codes[:_MOST_COLUMNS]]
    headers = torch.stack(_all_gather(torch.tensor(header, device=columns[0].device), group))
    lengths, checksums, *types = headers.T.tolist()
    if len(set(checksums)) > 1:
        raise RiskzooError(f"Every process must give the same arguments; this one gave {names}.")
    # The type of an empty tensor is an accident.
    holders = [rank for rank, length in enumerate(lengths) if length] or [0]
    found = [[_DTYPES[column[rank]] for rank in holders] for column in types[: len(names)]]
    return lengths, [reduce(torch.promote_types, dtypes) for dtypes in found]


def _all_gather(tensor: Tensor, group: dist.ProcessGroup | None) -> list[Tensor]:
    parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size(group))]
    dist.all_gather(parts, tensor, group)
    return parts


def _with_gradient_times(tensor: Tensor, factor: int) -> Tensor:
    if tensor.requires_grad and torch.is_grad_enabled():
        tensor = tensor.clone()
        tensor.register_hook(lambda gradient: None if gradient is None else gradient * factor)
    return tensor
