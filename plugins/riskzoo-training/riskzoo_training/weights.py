"""The rule for sample weights: they go to whatever takes them, and otherwise repeat the rows."""

import inspect

import torch
from torch import Tensor

from riskzoo_core import RiskFunctional, RiskzooError, SpectralRisk, traits_of

_MOST_REPEATED_CELLS = 10**8


def takes_weights(risk: RiskFunctional) -> bool:
    """Whether a risk names the keyword ``weights``. One with ``**keywords`` might ignore it."""
    return "weights" in inspect.signature(getattr(risk, "forward", risk)).parameters


def can_weigh(risk: RiskFunctional) -> bool:
    """Whether a solver can honour weights under this risk."""
    return (isinstance(risk, SpectralRisk) and "convex" in traits_of(risk)) or takes_weights(risk)


def repeated_rows(weights: Tensor, width: int, reason: str) -> Tensor:
    """Return the row numbers that stand for whole-number weights, or refuse other weights."""
    if not weights.equal(weights.round()) or weights.sum() * width > _MOST_REPEATED_CELLS:
        raise RiskzooError(
            f"{reason}, so the sample weights must be whole numbers that add up to at most "
            f"{_MOST_REPEATED_CELLS // width:,}, by which the rows are repeated. Round the "
            "weights, or choose a built-in convex risk such as cvar, which takes any weights."
        )
    return torch.repeat_interleave(weights.long())
