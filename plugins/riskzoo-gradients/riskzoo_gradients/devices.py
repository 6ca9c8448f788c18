"""Choosing a device, and keeping rows on it."""

import os
from collections.abc import Callable

import torch
from torch import Tensor

from riskzoo_core import RiskzooError, Rows, unknown

_SHARE_OF_FREE_MEMORY = 0.5


def choose_device(name: str) -> torch.device:
    """Resolve ``auto``, ``cpu``, ``mps``, ``cuda``, ``cuda:N`` or torch's other accelerator.

    Under torchrun, each process gets its own CUDA card.
    """
    # No backend of torch.distributed can exchange tensors that are on MPS.
    alone = int(os.environ.get("WORLD_SIZE", 1)) == 1
    if name == "auto":
        otherwise = "mps" if alone and torch.backends.mps.is_available() else "cpu"
        name = "cuda" if torch.cuda.is_available() else otherwise
    kind, _, number = name.partition(":")
    if name == "mps" and not torch.backends.mps.is_available():
        raise RiskzooError("The device mps is not available here. Use --device cpu.")
    if name == "mps" and not alone:
        raise RiskzooError("Several processes cannot work together on mps. Use --device cpu.")
    if name in ("cpu", "mps"):
        return torch.device(name)
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is not None and name == accelerator.type != "cuda":
        return torch.device(name, 0)
    if kind != "cuda" or not (number or "0").isdigit():
        raise unknown("device", name, ["auto", "cpu", "cuda", "mps"])
    index, cards = int(number or os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if index >= cards:
        raise RiskzooError(
            f"The device {name} is not available: torch finds {cards} CUDA devices. "
            "Use --device cpu."
        )
    return torch.device("cuda", index)


def keep_on(device: torch.device, rows: Rows) -> Rows:
    """Move rows to the device once, if they leave room there for the model's work."""
    if not isinstance(rows, Tensor):
        return rows
    if memory := getattr(torch.get_device_module(device), "mem_get_info", None):
        free, _ = memory(device)
        if rows.nbytes > free * _SHARE_OF_FREE_MEMORY:
            return rows
    return rows.to(device)


def home(rows: Rows) -> torch.device:
    """Return where the row numbers that index these rows must live."""
    return rows.device if isinstance(rows, Tensor) else torch.device("cpu")


def fetch(
    rows: Rows, indices: Tensor, device: torch.device, transform: Callable[[Tensor], Tensor] | None
) -> Tensor:
    """Return one batch on the device, ready for the model."""
    indices = indices.to(home(rows))
    batch = rows.index_select(0, indices) if isinstance(rows, Tensor) else rows[indices]
    batch = send(batch, device)
    return batch if transform is None else transform(batch)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to the device, without making the host wait where that is safe."""
    # MPS might read the host's memory after it has been freed.
    if not tensor.is_cpu or device.type in ("cpu", "mps"):
        return tensor.to(device)
    pinned = tensor.pin_memory() if device.type == "cuda" else tensor
    return pinned.to(device, non_blocking=True)
