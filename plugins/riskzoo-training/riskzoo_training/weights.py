"""The rule for sample weights: they go to whatever takes them, and otherwise repeat the rows."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskzoo_core import (
    RiskFunctional,
    RiskzooError,
    Split,
    intersect,
    registry,
    traits_of,
)

_MOST_REPEATED_CELLS = 10**8


def takes_weights(risk: RiskFunctional) -> bool:
    """Whether a risk names the keyword ``weights``. One with ``**keywords`` might ignore it."""
    return "weights" in inspect.signature(getattr(risk, "forward", risk)).parameters


def can_weigh(solver: object, risk: RiskFunctional) -> bool:
    """Whether a solver can honour weights under this risk."""
    return "weighs_by_spectrum" in traits_of(solver) or takes_weights(risk)


def repeated(rows: Split, width: int, reason: str) -> Split:
    """Return rows without weights that stand for these, which have ``width`` cells each."""
    if rows.weights is None:
        return rows
    # Copies of a row form a cluster, so that none is held out while another trains.
    clusters = np.arange(len(rows)) if rows.clusters is None else rows.clusters
    repeats = _repeats(rows.weights, width, reason).numpy()
    return replace(rows, weights=None, clusters=clusters).take(repeats)


def weighted_mean(values: Tensor, weights: Tensor | None) -> float:
    return float(np.average(values.detach().cpu().double(), weights=weights))


@torch.no_grad()
def weighted_risk(
    risk: RiskFunctional, losses: Tensor, groups: Mapping[str, Any], weights: Tensor | None
) -> float:
    """Return the risk of losses that come with any columns of group labels, and any weights."""
    keywords = {}
    if "needs_groups" in traits_of(risk):
        keywords["groups"] = torch.from_numpy(intersect(groups)[0])
    if weights is not None and takes_weights(risk):
        keywords["weights"] = weights
    elif weights is not None:
        rows = _repeats(weights, 1, f"{registry.spec_of(risk)} takes no weights")
        losses, keywords = losses[rows], {key: each[rows] for key, each in keywords.items()}
    return float(risk(losses, **keywords))


def _repeats(weights: Tensor, width: int, reason: str) -> Tensor:
    if not weights.equal(weights.round()) or weights.sum() * width > _MOST_REPEATED_CELLS:
        raise RiskzooError(
            f"{reason}, so the sample weights must be whole numbers that add up to at most "
            f"{_MOST_REPEATED_CELLS // width:,}, by which the rows are repeated. Round the "
            "weights, or choose a built-in convex risk such as cvar, which takes any weights."
        )
    return torch.repeat_interleave(weights.long())
