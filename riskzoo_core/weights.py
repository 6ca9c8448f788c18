"""Example weights: the gradient of a risk in the losses."""

from typing import Any

import torch
from torch import Tensor

from riskzoo_core import registry
from riskzoo_core.errors import RiskzooError
from riskzoo_core.protocols import RiskFunctional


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
    """Refuse the value of a risk or a loss that autograd cannot follow."""
    if not isinstance(value, Tensor) or not value.requires_grad:
        raise RiskzooError(
            f"{registry.spec_of(risk)} has no gradient: compute it with torch operations, and do "
            "not detach the result."
        )
