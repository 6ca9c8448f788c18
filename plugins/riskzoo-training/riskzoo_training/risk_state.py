"""A risk's own parameters and buffers."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

_SEARCH_STEPS = 10


def risk_state(risk: Any) -> dict[str, Any]:
    """Return the risk's ``state_dict``, which is empty for most."""
    return dict(risk.state_dict()) if hasattr(risk, "state_dict") else {}


def load_risk_state(risk: Any, state: Mapping[str, Any]) -> None:
    if state:
        risk.load_state_dict(state)


def trainable_parameters(risk: Any) -> list[nn.Parameter]:
    """Return the risk's own parameters that training may change."""
    owned = risk.parameters() if hasattr(risk, "parameters") else ()
    return [parameter for parameter in owned if parameter.requires_grad]


@torch.enable_grad()
def fit_risk_parameters(risk: Any, losses: Tensor, **keywords: Any) -> None:
    """Minimise the risk of these losses over its own parameters, if it has any.

    A threshold is in the units of the losses and a share has none, so no one learning rate suits
    them. A line search needs none.
    """
    if not (parameters := trainable_parameters(risk)):
        return
    # In float32 a search finds only half the digits. MPS has no float64.
    losses = losses.detach() if losses.is_mps else losses.detach().double()
    search = torch.optim.LBFGS(
        parameters, max_iter=_SEARCH_STEPS, tolerance_change=1e-30, line_search_fn="strong_wolfe"
    )

    def value() -> Any:
        search.zero_grad()
        (found := risk(losses, **keywords)).backward()
        return found

    search.step(value)
    search.zero_grad()
