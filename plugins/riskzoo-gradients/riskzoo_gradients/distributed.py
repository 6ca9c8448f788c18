"""The risk of a batch that is spread over several processes."""

from __future__ import annotations

from functools import reduce
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import DistributedSampler

from riskzoo_core import RiskzooError, registry
from riskzoo_gradients import launch
from riskzoo_gradients.batch import first_tensor, take_rows
from riskzoo_gradients.flat import AnyRisk, flat_columns, flat_risk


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
        if launch.world_size(self.group) > 1:
            local = {"losses": losses.reshape(-1), **flat_columns(losses, columns)}
            columns = gather_columns(local, self.group)
            losses = columns.pop("losses")
        return flat_risk(self.risk, losses, columns)

    @property
    def tail_fraction(self) -> float | None:
        return getattr(self.risk, "tail_fraction", None)

    def __repr__(self) -> str:
        return f"across_ranks({registry.spec_of(self.risk)})"


def drop_repeats(batch: Any, loader: Any, index: int) -> Any:
    """Cut from a loader's batch the row that ``DistributedSampler`` adds to even out the shards."""
    batches: Any = getattr(loader, "batch_sampler", None)
    sampler: Any = getattr(batches, "sampler", None)
    if not isinstance(sampler, DistributedSampler) or index != len(batches) - 1:
        return batch
    rows, total = len(first_tensor(batch)), len(sampler.dataset)  # type: ignore[arg-type]
    padded = len(range(sampler.rank, total, sampler.num_replicas)) < len(sampler)
    dropped = getattr(batches, "drop_last", False) and len(sampler) % rows
    return take_rows(batch, torch.arange(rows - 1), rows) if padded and not dropped else batch


def gather_columns(
    columns: dict[str, Tensor], group: dist.ProcessGroup | None = None
) -> dict[str, Tensor]:
    """Join each process's flat tensors, all of one length, in rank order."""
    device = next(iter(columns.values())).device
    # Copies, as a view would travel with all its storage.
    own = {name: column.detach().to("cpu", copy=True) for name, column in columns.items()}
    with torch.accelerator.device_index(None if device.type == "cpu" else device.index):
        shards = launch.from_everyone(own, group)
    if any(shard.keys() != own.keys() for shard in shards):
        raise RiskzooError(f"Every process must give the same arguments; this one gave {[*own]}.")
    joined = {}
    for name, column in columns.items():
        parts = [shard[name] for shard in shards]
        # The type of an empty tensor is an accident.
        dtypes = [part.dtype for part in parts if len(part)] or [parts[0].dtype]
        parts[dist.get_rank(group)] = column = column.clone()
        if column.requires_grad:
            column.register_hook(lambda x: None if x is None else x * len(shards))
        joined[name] = torch.cat([x.to(device, reduce(torch.promote_types, dtypes)) for x in parts])
    return joined
