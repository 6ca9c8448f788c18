"""Keeping the exchanges of DistributedDataParallel in step, whichever way each process goes.

Every process first does what DDP does before a forward pass, then gathers the losses, and then
makes exactly one backward pass that averages the gradients. All other passes exchange nothing.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from riskzoo_core import RiskzooError

# What wrappers that average gradients offer, be they from torch, DeepSpeed, Megatron or others.
_SIGNS = ("no_sync", "set_requires_gradient_sync", "is_gradient_accumulation_boundary")


def find_replicas(model: nn.Module) -> DistributedDataParallel | None:
    """Return the model's DDP wrapper, and refuse any other way of spreading it over processes."""
    if isinstance(inner := uncompiled(model), DistributedDataParallel):
        return inner
    for module in model.modules():
        if any(hasattr(type(module), name) for name in _SIGNS):
            raise unknown_wrapper(f"holds {type(module).__name__}")
    return None


def unknown_wrapper(finding: str) -> RiskzooError:
    return RiskzooError(
        f"backward takes DistributedDataParallel around the whole model, but this model {finding}. "
        "Use across_ranks(risk)(losses).backward()."
    )


def require_accumulation(replicas: DistributedDataParallel | None) -> None:
    if replicas is not None and replicas.static_graph:
        raise RiskzooError(
            "DDP with static_graph=True allows one backward pass a step, and micro-batches need "
            "several. Turn static_graph off, or take each step in one batch."
        )


def uncompiled(model: nn.Module) -> nn.Module:
    return getattr(model, "_orig_mod", model)


def is_compiled(module: nn.Module) -> bool:
    """A compiled backward pass calls its kernels directly, where no zeros can be skipped."""
    return uncompiled(module) is not module or bool(getattr(module, "_compiled_call_impl", None))


def unwrapped(model: nn.Module) -> nn.Module:
    """Return the user's own module from inside DDP and ``torch.compile``."""
    inner = uncompiled(model)
    return uncompiled(inner.module) if isinstance(inner, DistributedDataParallel) else inner


def as_output(replicas: DistributedDataParallel, result: Tensor) -> Tensor:
    """Go through the wrapper without running the model, as if the model had given this result."""
    replicas._pre_forward(torch.empty(0))
    output: Tensor = replicas._post_forward(result)
    return output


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
