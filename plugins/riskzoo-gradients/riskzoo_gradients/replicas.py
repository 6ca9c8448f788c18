"""Keeping the exchanges of DistributedDataParallel in step, whichever way each process goes.

Every process first does what DDP does before a forward pass, then gathers the losses, and then
makes exactly one backward pass that averages the gradients.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from riskzoo_core import RiskzooError

_PARALLEL = {"DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule", "DeepSpeedEngine"}


def find_replicas(model: nn.Module) -> DistributedDataParallel | None:
    """Return the model's DDP wrapper, and refuse any other way of spreading it over processes."""
    if replicas := replicas_of(model):
        return replicas
    for module in model.modules():
        if found := _PARALLEL.intersection(kind.__name__ for kind in type(module).__mro__):
            raise RiskzooError(
                f"backward takes DistributedDataParallel around the whole model, but this model "
                f"holds {min(found)}. Use across_ranks(risk)(losses).backward()."
            )
    return None


def replicas_of(model: nn.Module) -> DistributedDataParallel | None:
    inner = model._modules.get("_orig_mod", model)
    return inner if isinstance(inner, DistributedDataParallel) else None


def unwrapped(model: nn.Module) -> nn.Module:
    """Return the user's own module from inside DDP and ``torch.compile``."""
    replicas = replicas_of(model)
    inner: nn.Module = model if replicas is None else replicas.module
    compiled = inner._modules.get("_orig_mod")
    return inner if compiled is None else compiled


def begin_step(replicas: DistributedDataParallel) -> None:
    """Broadcast the buffers and rebuild the buckets now, as a process making one pass does."""
    with replicas.no_sync():
        pass_without_rows(replicas, [])


def pass_without_rows(replicas: DistributedDataParallel, parameters: Iterable[Tensor]) -> Tensor:
    """Go through the wrapper without running the model, as many fail on an empty batch."""
    replicas._pre_forward(torch.empty(0))
    result: Tensor = replicas._post_forward(zero_from(parameters))
    return result


def zero_from(parameters: Iterable[Tensor]) -> Tensor:
    """Return 0 as a function of these parameters, since DDP waits for a gradient of each."""
    zeros = (weight.reshape(-1)[:0].sum().real for weight in parameters if weight.requires_grad)
    return sum(zeros, torch.zeros(()))


def awaited_parameters(replicas: DistributedDataParallel) -> list[Tensor]:
    """Return the parameters that DDP waits for, though the rows of a tail may not reach them."""
    if replicas.find_unused_parameters or replicas.static_graph:
        return []
    dense = (module for module in replicas.modules() if getattr(module, "sparse", None) is not True)
    return [weight for module in dense for weight in module.parameters(recurse=False)]
