"""What may come with each row besides features and a target: a weight and a group."""

import inspect
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_array
from torch import Tensor

from riskzoo_core import RiskFunctional, RiskzooError, intersect, registry, traits_of

_MOST_REPEATED_CELLS = 10**8


def read_weights(sample_weight: Any, count: int) -> Tensor | None:
    """Check sample weights. Equal ones are as good as none."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(count, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, copy=True, input_name="sample_weight"
    )
    if weights.shape != (count,):
        raise RiskzooError(f"sample_weight must have the shape {(count,)}, not {weights.shape}.")
    if weights.min() < 0 or not weights.any():
        raise RiskzooError("Sample weights must not be negative, and not all zero.")
    return None if weights.min() == weights.max() else torch.from_numpy(weights)


def read_groups(row_groups: Any, count: int, risk: RiskFunctional) -> Tensor | None:
    """Number the groups, if the risk needs them. Several columns mean their intersections."""
    if "needs_groups" not in traits_of(risk):
        return None
    if row_groups is None:
        raise RiskzooError(f"{registry.spec_of(risk)} needs row_groups, a label for each row.")
    labels = np.asarray(row_groups)
    if labels.shape[:1] != (count,):
        raise RiskzooError(f"row_groups must have {count} rows, and its shape is {labels.shape}.")
    columns = {str(i): column for i, column in enumerate(labels.reshape(count, -1).T)}
    return torch.from_numpy(intersect(columns)[0])


def takes_weights(risk: RiskFunctional) -> bool:
    """Whether a risk can be called with ``weights``."""
    return "weights" in inspect.signature(getattr(risk, "forward", risk)).parameters


def repeated_rows(weights: Tensor, width: int, reason: str) -> Tensor:
    """Return the row numbers that stand for whole-number weights, or refuse other weights."""
    if not weights.equal(weights.round()) or weights.sum() * width > _MOST_REPEATED_CELLS:
        raise RiskzooError(
            f"{reason}, so sample_weight must hold whole numbers that add up to at most "
            f"{_MOST_REPEATED_CELLS // width:,}, by which the rows are repeated. Round the "
            "weights, or choose a built-in convex risk such as cvar, which takes any weights."
        )
    return torch.repeat_interleave(weights.long())
