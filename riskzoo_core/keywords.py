"""Giving ``mask`` and ``dim`` to a risk that takes only one flat sample of losses."""

import inspect
from collections.abc import Callable
from functools import cache, partial, update_wrapper
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskzoo_core.arguments import takes

_KEYWORDS = ("mask", "dim")


def with_mask_and_dim(risk: Any) -> Any:
    """Move the risk to a subclass that adds what it lacks, so its type and attributes hold."""
    if all(takes(risk, name) for name in _KEYWORDS):
        return risk
    if inspect.isroutine(risk) or isinstance(risk, partial):
        extended = update_wrapper(partial(_call, risk), risk)
        vars(extended)["__signature__"] = _signature(risk)
        return extended
    object.__setattr__(risk, "__class__", _subclass(risk.__class__))
    return risk


@cache
def _subclass(base: Any) -> type:
    name = "forward" if issubclass(base, torch.nn.Module) else "__call__"

    def call(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return _call(getattr(super(made, self), name), *arguments, **keywords)

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        # Pickle finds classes by name, which leads to the base.
        build, arguments, *state = base.__reduce_ex__(self, 2)
        return _rebuild, tuple(base if x is made else x for x in (build, *arguments)), *state

    vars(call)["__signature__"] = _signature(getattr(base, name))
    members = {name: call, "__reduce_ex__": reduce, "__slots__": (), "plain_class": base}
    made: type = type(base.__name__, (base,), members | {"__module__": base.__module__})
    return made


def _rebuild(build: Callable[..., Any], *arguments: Any) -> Any:
    return with_mask_and_dim(build(*arguments))


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    Parameter = inspect.Parameter
    own = {} if inspect.isbuiltin(function) else inspect.signature(function).parameters
    added = [Parameter(n, Parameter.KEYWORD_ONLY, default=None) for n in _KEYWORDS if n not in own]
    return inspect.Signature([*own.values(), *added])


def _call(risk: Callable[..., Tensor], losses: Any, *arguments: Any, **keywords: Any) -> Tensor:
    """Call the risk once for each slice along ``dim``, on the entries that count."""
    given = {k: value for k, value in keywords.items() if value is not None or k not in _KEYWORDS}
    fits = getattr(losses, "ndim", 1) == 1 or any(takes(risk, name) for name in _KEYWORDS)
    if fits and all(takes(risk, name) for name in _KEYWORDS if name in given):
        return risk(losses, *arguments, **given)
    dim = given.pop("dim", None)
    dims = np.atleast_1d(range(losses.ndim) if dim is None else dim).tolist()

    def slices(values: Any) -> Tensor:
        full = torch.as_tensor(values, device=losses.device).expand(losses.shape)
        return full.movedim(dims, tuple(range(-len(dims), 0))).flatten(-len(dims))

    masks = slices(given.pop("mask", True)).bool()
    columns = {k: slices(given[k]) for k in ("weights", "groups") if given.get(k) is not None}
    rows, values = slices(losses), []
    for place in np.ndindex(masks.shape[:-1]):
        kept = masks[place]
        own = given | {name: column[place][kept] for name, column in columns.items()}
        row = rows[place][kept]
        values.append(risk(row, *arguments, **own) if len(row) else row.mean())
    return torch.stack(values).reshape(masks.shape[:-1])
