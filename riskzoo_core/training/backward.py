"""The exact gradient of a risk."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from riskzoo_core import registry
from riskzoo_core.protocols import RiskFunctional


def backward(
    risk: RiskFunctional | str,
    model: nn.Module,
    criterion: Callable[..., Tensor],
    inputs: Any,
    targets: Any,
    micro_batch_size: int | None = None,
) -> Tensor:
    """Add the gradient of the risk to ``.grad`` and return the detached risk."""
    value = registry.as_risk(risk)(criterion(model(inputs), targets))
    value.backward()
    return value.detach()
