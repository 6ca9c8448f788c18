"""The rule for row weights: they go to whatever takes them, and otherwise repeat the rows."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskzoo_assessment import Outcomes, goal_score
from riskzoo_core import RiskFunctional, Split, traits_of
from riskzoo_functionals import repeat_counts

_MOST_REPEATED_CELLS = 10**8


def takes_weights(risk: RiskFunctional) -> bool:
    """Whether a risk names the keyword ``weights``. One with ``**keywords`` might ignore it."""
    return "weights" in inspect.signature(getattr(risk, "forward", risk)).parameters


def can_weigh(optimizer: object, risk: RiskFunctional) -> bool:
    """Whether an optimizer can honour weights under this risk."""
    traits = traits_of(optimizer)
    if hasattr(optimizer, "solve"):
        return "weighs_by_spectrum" in traits or takes_weights(risk)
    if hasattr(optimizer, "draw"):
        return "draws_by_weight" in traits
    return "needs_equal_weights" not in traits


def rows_that_count(rows: Split, keep_all: bool = False) -> Split:
    """Leave out the rows of no weight, and scale the others' to a mean of 1, or to None."""
    if rows.weights is None:
        return rows
    weights = rows.weights.cpu().double()
    if not (keep_all or weights.all()):
        rows, weights = rows.take(np.flatnonzero(weights)), weights[weights > 0]
    weights = weights / weights.max()
    return replace(rows, weights=None if weights.min() == 1 else weights / weights.mean())


def draw_by_weight(order: Tensor, weights: Tensor, generator: torch.Generator) -> Tensor:
    """Turn a shuffle of the rows into one that holds each in proportion to its weight."""
    ends, count = weights[order].cumsum(0), len(order)
    # Evenly spaced picks draw each row its expected number of times, to within one.
    picks = torch.randperm(count, generator=generator).double() + torch.rand(
        (), generator=generator
    )
    return order[torch.searchsorted(ends, picks * (ends[-1] / count)).clamp_max_(count - 1)]


def repeated(rows: Split, width: int, reason: str) -> Split:
    """Return rows without weights that stand for these, which have ``width`` cells each."""
    if rows.weights is None:
        return rows
    # Copies of a row form a cluster, so that none is held out while another trains.
    clusters = np.arange(len(rows)) if rows.clusters is None else rows.clusters
    counts = repeat_counts(rows.weights.numpy(), _MOST_REPEATED_CELLS // width, reason)
    return replace(rows, weights=None, clusters=clusters).take(np.arange(len(rows)).repeat(counts))


def weighted_mean(values: Tensor, weights: Tensor | None) -> float:
    shares = None if weights is None else weights.cpu().numpy()
    return float(np.average(values.detach().cpu().double().numpy(), weights=shares))


def weighted_risk(
    risk: RiskFunctional, losses: Tensor, groups: Mapping[str, Any], weights: Tensor | None
) -> float:
    """Return the risk of losses that come with any columns of group labels, and any weights."""
    shares = None if weights is None else weights.cpu().double().numpy()
    return goal_score(risk, Outcomes(losses.numpy(force=True), groups=groups, weights=shares))
