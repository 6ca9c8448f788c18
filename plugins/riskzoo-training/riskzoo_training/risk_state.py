"""A risk's own parameters and buffers."""

from collections.abc import Mapping
from typing import Any

from riskzoo_core import RiskFunctional, registry


def risk_state(risk: Any) -> dict[str, Any]:
    """Return the risk's ``state_dict``, which is empty for most."""
    return dict(risk.state_dict()) if hasattr(risk, "state_dict") else {}


def load_risk_state(risk: Any, state: Mapping[str, Any]) -> None:
    if state:
        risk.load_state_dict(state)


def with_state(risk: RiskFunctional | str, state: Mapping[str, Any]) -> RiskFunctional | str:
    """Return a new risk that holds this state, or the given one if there is none to hold."""
    if not state:
        return risk
    load_risk_state(copy := registry.new_risk(risk), state)
    return copy
