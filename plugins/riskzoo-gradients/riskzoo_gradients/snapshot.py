"""What a forward pass can change besides its result."""

import random
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_Source = tuple[Callable[[], Any], Callable[[Any], Any]]
_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
MODULE_INTERNALS = frozenset(vars(nn.Module()))


class Snapshot:
    """The random state, and the buffers and attributes of some modules, at one moment.

    Args:
        owners: Modules, or other objects whose attributes are kept.
        parameters: Whether to copy the parameters too, for a model that writes to them.
    """

    def __init__(self, owners: Iterable[object], parameters: bool = False) -> None:
        self._tables: list[tuple[dict[str, Any], dict[str, Any]]] = []
        values: list[Any] = []
        for owner in owners:
            for part in owner.modules() if isinstance(owner, nn.Module) else [owner]:
                for table in (getattr(part, "__dict__", None), getattr(part, "_buffers", None)):
                    if isinstance(table, dict):
                        self._tables.append((table, saved := _attributes(table)))
                        values += saved.values()
            if parameters and isinstance(owner, nn.Module):
                values += owner.parameters()
        tensors = {id(value): value for value in values if _can_change(value)}
        self._tensors = [(tensor, tensor.detach().clone()) for tensor in tensors.values()]
        self._sources = _global_sources()
        self._sources += [_source(value) for value in values if isinstance(value, _GENERATORS)]
        self._random = self.random_state()

    def random_state(self) -> tuple[Any, ...]:
        return tuple(read() for read, _ in self._sources)

    def is_at(self, random_state: tuple[Any, ...]) -> bool:
        return _same(self.random_state(), random_state)

    def changed(self, random: bool = True) -> bool:
        """Tell whether anything differs now. With ``random``, drawing a number counts too."""
        if random and not self.is_at(self._random):
            return True
        if not all(_same(_attributes(table), saved) for table, saved in self._tables):
            return True
        if any(tensor.shape != saved.shape for tensor, saved in self._tensors):
            return True
        # All the comparisons are queued before the first waits for the device.
        flags = [((now != old) & (old == old)).any() for now, old in self._tensors]
        return any(flags)

    def restore_random(self, state: tuple[Any, ...]) -> None:
        for (_, write), saved in zip(self._sources, state, strict=True):
            write(saved)

    def restore(self) -> None:
        self.restore_random(self._random)
        for table, saved in self._tables:
            for name in _attributes(table).keys() - saved.keys():
                del table[name]
            table.update(saved)
        for tensor, values in self._tensors:
            # Through .data, so that a graph which holds an unchanged tensor stays valid.
            if tensor.shape != values.shape:
                tensor.data = values.clone()
            elif 0 not in tensor.stride():
                tensor.data.copy_(values)


def _attributes(table: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of an object's ``vars``, without those that every module has."""
    return {name: value for name, value in table.items() if name not in MODULE_INTERNALS}


def _can_change(value: object) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and not value.is_inference()


def _global_sources() -> list[_Source]:
    sources = [_source(generator) for generator in (torch.default_generator, np.random, random)]
    # Neither the inputs nor the parameters tell on which cards a model draws.
    cards = torch.get_device_module(torch.accelerator.current_accelerator() or "cpu")
    if cards is not torch.cpu and getattr(cards, "is_initialized", cards.is_available)():
        for card in range(cards.device_count()):
            read, write = cards.get_rng_state, cards.set_rng_state
            sources.append((partial(read, card), partial(write, device=card)))
    return sources


def _source(generator: Any) -> _Source:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return partial(getattr, bits, "state"), partial(setattr, bits, "state")
    if hasattr(generator, "getstate"):
        return generator.getstate, generator.setstate
    return generator.get_state, generator.set_state


def _same(now: Any, saved: Any) -> bool:
    if now is saved:
        return True
    if type(now) is not type(saved):
        return False
    if isinstance(now, dict):
        return now.keys() == saved.keys() and all(_same(now[key], saved[key]) for key in now)
    if isinstance(now, tuple):
        if set(map(type, now)) <= {int}:
            return bool(now == saved)
        return len(now) == len(saved) and all(map(_same, now, saved))
    if isinstance(now, np.ndarray):
        return np.array_equal(now, saved)
    if isinstance(now, Tensor):
        return not now.requires_grad and now.device == saved.device and torch.equal(now, saved)
    return isinstance(now, int | float | str) and now == saved
