"""Calling a risk on losses of any shape, as one flat sample."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskzoo_core import RiskzooError, registry, takes

AnyRisk = Callable[..., Tensor]


def flat_columns(losses: Tensor, columns: Mapping[str, Any]) -> dict[str, Tensor]:
    """Line up arguments such as ``mask`` and ``groups`` with the flattened losses."""
    return {
        name: _flat_column(losses, name, values)
        for name, values in columns.items()
        if values is not None
    }


def join_columns(parts: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Join the flat columns of several batches."""
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def flat_risk(risk: AnyRisk, losses: Tensor, columns: Mapping[str, Any]) -> Tensor:
    """Call a risk on the losses as one flat sample, which is all that a risk has to accept.

    A risk that takes no ``mask`` gets only the entries that count.

    >>> flat_risk(torch.mean, torch.tensor([[1.0, 3.0], [5.0, 99.0]]), {"mask": [[1, 1], [1, 0]]})
    tensor(3.)
    """
    if not columns:
        return risk(losses if losses.ndim == 1 else losses.reshape(-1))
    flat, losses = flat_columns(losses, columns), losses.reshape(-1)
    if "mask" in flat and not takes(risk, "mask"):
        mask = flat.pop("mask").bool()
        flat, losses = {name: values[mask] for name, values in flat.items()}, losses[mask]
    for name in flat:
        if not takes(risk, name):
            raise RiskzooError(f"{registry.spec_of(risk)} takes no argument {name!r}.")
    return risk(losses, **flat)


def _flat_column(losses: Tensor, name: str, values: Any) -> Tensor:
    if name == "dim":
        raise RiskzooError("dim is not taken here: reduce to one loss an example beforehand.")
    try:
        column = values if isinstance(values, Tensor) else torch.tensor(np.asarray(values))
    except (TypeError, ValueError):
        raise RiskzooError(f"{name} must be an array of numbers, one for each loss.") from None
    if losses.is_mps and column.dtype == torch.float64:
        column = column.float()
    column = column.to(losses.device)
    if column.numel() == losses.numel() and 1 in (column.ndim, losses.ndim):
        return column.reshape(-1)
    # Overlapping groups keep their last dimension, which has a place for each attribute.
    attributes = column.shape[-1:] if name == "groups" and column.ndim > losses.ndim else ()
    try:
        return column.expand((*losses.shape, *attributes)).reshape(losses.numel(), *attributes)
    except RuntimeError:
        raise RiskzooError(
            f"{name} has shape {tuple(column.shape)}, which does not broadcast to the shape of "
            f"the losses, {tuple(losses.shape)}."
        ) from None
