"""A module's tensors as a safetensors file, whatever memory they share."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn


def write_tensors(state: Mapping[str, Any], path: Path) -> None:
    """Write tied tensors once. Views of one buffer, as cuDNN makes, are copied out of it."""
    names = {_place(tensor): name for name, tensor in reversed(list(state.items()))}
    copies = {
        name: state[name].detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name in names.values()
    }
    try:
        save_file(copies, str(path))
    except SafetensorError as error:
        raise OSError(str(error)) from error


def read_tensors(module: nn.Module, path: Path) -> None:
    """Fill all of a module's state."""
    stored, state = load_file(path), module.state_dict()
    by_place = {_place(state[name]): tensor for name, tensor in stored.items() if name in state}
    tied = {
        n: by_place[_place(tensor)] for n, tensor in state.items() if _place(tensor) in by_place
    }
    module.load_state_dict(tied | stored)


def _place(tensor: Tensor) -> Hashable:
    if nn.parameter.is_lazy(tensor) or not tensor.numel():
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
