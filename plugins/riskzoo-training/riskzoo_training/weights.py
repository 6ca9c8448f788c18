"""The rule for row weights: they go to whatever takes them, and otherwise repeat the rows."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskzoo_core import RiskFunctional, RiskzooError, Split, registry, traits_of
from riskzoo_functionals import group_codes

_MOST_REPEATED_CELLS = 10**8
_LARGEST_DENOMINATOR = 10_000
_RATIOS_TO_TRY = 100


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
    repeats = _repeats(rows.weights, width, reason).numpy()
    return replace(rows, weights=None, clusters=clusters).take(repeats)


def weighted_mean(values: Tensor, weights: Tensor | None) -> float:
    shares = None if weights is None else weights.cpu().numpy()
    return float(np.average(values.detach().cpu().double().numpy(), weights=shares))


@torch.no_grad()
def weighted_risk(
    risk: RiskFunctional, losses: Tensor, groups: Mapping[str, Any], weights: Tensor | None
) -> float:
    """Return the risk of losses that come with any columns of group labels, and any weights."""
    keywords = {}
    if "needs_groups" in traits_of(risk):
        keywords["groups"] = group_codes(risk, groups)
    if weights is not None and takes_weights(risk):
        keywords["weights"] = weights
    elif weights is not None:
        rows = _repeats(weights, 1, f"{registry.spec_of(risk)} takes no weights")
        losses, keywords = losses[rows], {key: each[rows] for key, each in keywords.items()}
    return float(risk(losses, **keywords))


def _repeats(weights: Tensor, width: int, reason: str) -> Tensor:
    """Return row numbers, repeated by the smallest whole numbers in the ratios of the weights."""
    ratios, most = weights.double() / weights[weights > 0].min(), _MOST_REPEATED_CELLS // width
    some = ratios.unique()[:_RATIOS_TO_TRY].tolist()
    factor = math.lcm(
        *(Fraction(x).limit_denominator(_LARGEST_DENOMINATOR).denominator for x in some)
    )
    counts = ratios * min(factor, most)
    if counts.sum() > most or not torch.allclose(counts, counts.round(), 1e-12, 0):
        raise RiskzooError(
            f"{reason}, so the weights must be in the ratios of whole numbers that add up to at "
            f"most {most:,}, by which the rows are repeated. Round the weights, or choose a "
            "built-in risk with the optimizer auto, which takes any weights."
        )
    return torch.repeat_interleave(counts.round().long())
