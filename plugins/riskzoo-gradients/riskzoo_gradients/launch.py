"""Running one command as several processes, as ``torchrun`` starts them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from riskzoo_core import RiskzooError

Value = TypeVar("Value")


def rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def world_size(group: "dist.ProcessGroup | None" = None) -> int:
    return dist.get_world_size(group) if dist.is_available() and dist.is_initialized() else 1


@contextmanager
def processes(device: torch.device) -> Iterator[None]:
    """Join the launcher's other processes, if there are any and they have not met yet."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # Some builds of gloo announce each connection on stdout, which must hold results alone.
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
    try:
        yield
    finally:
        dist.destroy_process_group()


def own_share(indices: Tensor) -> Tensor:
    """Return this process's slice. The slices in rank order hold every index once."""
    return indices if world_size() == 1 else indices.tensor_split(world_size())[rank()]


def from_everyone(value: Value, group: "dist.ProcessGroup | None" = None) -> list[Value]:
    """Return the value of each process, in rank order."""
    values: list[Any] = [value] * world_size(group)
    if len(values) > 1:
        dist.all_gather_object(values, value, group)
    return values


def on_first(action: Callable[[], Value]) -> Value:
    """Act in the first process only, and give every process its result or its error."""
    outcome: list[Any] = [None]
    try:
        outcome[0] = action() if rank() == 0 else None
    except RiskzooError as error:
        outcome[0] = error
    if world_size() > 1:
        dist.broadcast_object_list(outcome)
    if isinstance(outcome[0], RiskzooError):
        raise outcome[0]
    return cast(Value, outcome[0])
