"""A risk's own parameters and buffers."""

from collections.abc import Mapping
from typing import Any


def risk_state(risk: Any) -> dict[str, Any]:
    """Return the risk's ``state_dict``, which is empty for most."""
    return dict(risk.state_dict()) if hasattr(risk, "state_dict") else {}


def load_risk_state(risk: Any, state: Mapping[str, Any]) -> None:
    if state:
        risk.load_state_dict(state)
