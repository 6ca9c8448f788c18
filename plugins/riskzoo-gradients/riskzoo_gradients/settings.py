"""A checksum of the settings of a model or a criterion, to tell when to judge it again."""

import dis
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskzoo_gradients.snapshot import MODULE_INTERNALS

_PLAIN = (bool, int, float, str, type(None), np.generic)
_INTERNALS = sorted(MODULE_INTERNALS)
_DEPTH = 3
# Anything larger is taken for data.
_MOST_ITEMS, _MOST_ELEMENTS = 256, 4096


def settings_of(owner: object) -> int:
    """Sum up the numbers, flags, texts, functions and small untrained tensors within reach.

    They are found in attributes, containers and classes, and in the variables that functions use.
    The result is the same in another process.
    """
    reader = _Reader()
    reader.read(owner, _DEPTH)
    # The sums are all queued before the first waits for the device.
    facts = [fact.item() if isinstance(fact, Tensor) else fact for fact in reader.facts]
    return zlib.crc32(repr(facts).encode())


class _Reader:
    def __init__(self) -> None:
        self.facts: list[Any] = []
        self._seen: dict[int, object] = {}

    def read(self, value: Any, depth: int) -> None:
        if isinstance(value, _PLAIN):
            self.facts.append(value)
        elif isinstance(value, Tensor):
            if not value.requires_grad and _is_small(value):
                with suppress(RuntimeError):  # Some types have no sum.
                    self.facts.append(value.sum())
        elif depth and id(value) not in self._seen and not isinstance(value, type | ModuleType):
            self._seen[id(value)] = value
            self.facts.append(type(value).__name__)
            if isinstance(value, nn.Module):
                self._read_module(value)
            else:
                self._read_all(_contents(value), depth - 1)

    def _read_all(self, values: Any, depth: int) -> None:
        for value in values:
            self.read(value, depth)

    def _read_module(self, module: nn.Module) -> None:
        table, kind = vars(module), type(module)
        self._read_all(
            [value for name, value in table.items() if name not in MODULE_INTERNALS], _DEPTH
        )
        # Submodules, parameters, buffers and hooks. The lists that a hook reaches are its logs.
        for name in _INTERNALS:
            if (members := table.get(name)) and isinstance(members, dict):
                self._read_all(members.values(), 1)
        if id(kind) not in self._seen and not kind.__module__.startswith("torch."):
            self._seen[id(kind)] = kind
            self._read_all((v for k, v in vars(kind).items() if not k.startswith("__")), _DEPTH)


def _is_small(tensor: Tensor) -> bool:
    return (
        tensor.layout == torch.strided and tensor.numel() <= _MOST_ELEMENTS and not tensor.is_meta
    )


def _contents(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        code = value.__code__
        found = [code.co_name, zlib.crc32(code.co_code), *(value.__defaults__ or ())]
        found += [constant for constant in code.co_consts if isinstance(constant, int | float)]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # A variable that has no value yet.
                found.append(cell.cell_contents)
        return found + [value.__globals__.get(name) for name in _global_names(code)]
    if isinstance(value, MethodType):
        return [*_contents(value.__func__), value.__self__, *_contents(value.__self__)]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, np.ndarray):
        return [*value.flat] if value.size <= _MOST_ITEMS else []
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        if len(value) > _MOST_ITEMS:
            return []
        if isinstance(value, set | frozenset):
            return sorted(repr(item) for item in value if isinstance(item, _PLAIN))
        return [*(value.values() if isinstance(value, Mapping) else value)]
    return [] if isinstance(value, nn.Module) else [*getattr(value, "__dict__", {}).values()]


@lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> list[str]:
    return [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
