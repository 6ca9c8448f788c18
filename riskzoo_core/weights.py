"""Calling any risk on any losses, and example weights: its gradient in the losses."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskzoo_core import registry
from riskzoo_core.errors import RiskzooError
from riskzoo_core.protocols import RiskFunctional

AnyRisk = Callable[..., Tensor]


def example_weights(
    risk: RiskFunctional | str, losses: Tensor, **keywords: Any
) -> tuple[Tensor, Tensor]:
    """Return the risk and how much each example counts in it, both detached.

    The risk is called exactly once, with ``keywords``.

    >>> example_weights("cvar:alpha=0.5", torch.tensor([1.0, 4.0, 2.0, 3.0]))
    (tensor(3.5000), tensor([0.0000, 0.5000, 0.0000, 0.5000]))
    """
    function = registry.as_risk(risk)
    with torch.inference_mode(False), torch.enable_grad():
        leaf = losses.clone() if losses.is_inference() else losses.detach()
        value = function(leaf.requires_grad_(), **keywords)
        require_gradient(risk, value)
        # Passing a gradient for the value would make torch import SymPy, which takes a while.
        (weights,) = torch.autograd.grad(value.sum() if value.ndim else value, leaf)
    return value.detach(), weights


def require_gradient(risk: object, value: object) -> None:
    """Refuse the value of a risk that autograd cannot follow."""
    if not isinstance(value, Tensor) or not value.requires_grad:
        raise RiskzooError(
            f"{registry.spec_of(risk)} has no gradient: compute it from the losses with torch "
            "operations, and do not detach the result."
        )


def flat_columns(losses: Tensor, columns: Mapping[str, Any]) -> dict[str, Tensor]:
    """Line up arguments such as ``mask`` and ``groups`` with the flattened losses."""
    return {
        name: _flat_column(losses, name, values)
        for name, values in columns.items()
        if values is not None
    }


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


def takes(risk: AnyRisk, name: str) -> bool:
    """Tell whether a risk accepts a keyword, by name or through ``**keywords``."""
    if inspect.isbuiltin(risk):
        return False
    parameters = inspect.signature(risk.forward if isinstance(risk, nn.Module) else risk).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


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
    try:
        return column.expand(losses.shape).reshape(-1)
    except RuntimeError:
        raise RiskzooError(
            f"{name} has shape {tuple(column.shape)}, which does not broadcast to the shape of "
            f"the losses, {tuple(losses.shape)}."
        ) from None
