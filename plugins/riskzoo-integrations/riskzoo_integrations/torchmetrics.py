"""Any risk as a torchmetrics metric."""

import math
from copy import copy, deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from riskzoo_core import RiskFunctional, RiskzooError, registry
from riskzoo_gradients import flat_columns, flat_risk, gather_columns

_BARE = vars(nn.Module())


class RiskMetric(Metric):
    """The risk of all the losses given so far, in every batch and process.

    An average of batches' risks is another quantity, so the metric keeps the losses themselves.

    >>> metric = RiskMetric("cvar:alpha=0.25")
    >>> metric.update(torch.tensor([1.0, 2.0, 3.0, 4.0]))
    >>> metric.update(torch.tensor([101.0, 102.0, 103.0, 104.0]))
    >>> metric.compute()
    tensor(103.5000)
    """

    is_differentiable = False
    higher_is_better = False
    full_state_update = False
    losses: list[Tensor]

    def __init__(self, risk: RiskFunctional | str, **options: Any) -> None:
        super().__init__(**{"dist_sync_fn": _gather, **options})
        self.risk = registry.as_risk(risk)
        for name in ("losses", "weights", "groups", "indices", "row_sizes"):
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(
        self,
        losses: Any,
        mask: Any = None,
        weights: Any = None,
        groups: Any = None,
        indices: Any = None,
    ) -> None:
        """Add a batch of losses.

        Args:
            mask: True where a loss counts. It broadcasts to the losses, as do the next two.
            weights: How many examples each loss stands for.
            groups: Integer codes, for a risk that needs groups.
            indices: Each row's number in the data set. A row given twice, as when
                ``DistributedSampler`` pads the last batch, then counts once.
        """
        losses = torch.as_tensor(losses).detach()
        if mask is weights is groups is indices is None:
            self.losses.append(losses.flatten().clone())
            return
        given = {"mask": mask, "weights": weights, "groups": groups}
        columns = {"losses": losses.reshape(-1), **flat_columns(losses, given)}
        counts = columns.pop("mask").bool() if mask is not None else None
        # Copies, as the caller may reuse its tensors for the next batch.
        new = {name: x.clone() if counts is None else x[counts] for name, x in columns.items()}
        if indices is not None and losses.numel():
            rows = losses.reshape(len(losses) if losses.ndim else 1, -1)
            new["indices"] = flat_columns(rows[:, 0], {"indices": indices})["indices"].clone()
            kept = torch.ones_like(rows, dtype=torch.bool) if counts is None else counts
            new["row_sizes"] = kept.reshape(rows.shape).sum(1)
        for name, values in new.items():
            getattr(self, name).append(values.detach())

    def compute(self) -> Tensor:
        """Return the risk, or NaN if no loss counts."""
        states = self.metric_state.items()
        columns = {name: dim_zero_cat(state) for name, state in states if len(state)}
        indices, sizes = columns.pop("indices", None), columns.pop("row_sizes", None)
        if not len(columns.get("losses", ())):
            return torch.tensor(math.nan, device=self.device)
        lengths = {len(values) for values in columns.values()}
        if len(lengths | (set() if sizes is None else {int(sizes.sum())})) > 1:
            raise RiskzooError("Give weights, groups or indices in every update or in none.")
        if indices is not None and sizes is not None:
            first = torch.zeros_like(indices, dtype=torch.bool)
            first[np.unique(indices.cpu(), return_index=True)[1]] = True
            once = first.repeat_interleave(sizes)
            columns = {name: values[once] for name, values in columns.items()}
        return flat_risk(_copy(self.risk), columns.pop("losses"), columns)


def _copy(risk: Any) -> Any:
    """Copy a risk, so that measuring leaves its state alone. Most hold nothing but numbers."""
    plain = isinstance(risk, nn.Module) and all(
        isinstance(value, int | float) or (name in _BARE and not value)
        for name, value in vars(risk).items()
    )
    return copy(risk) if plain else deepcopy(risk)


def _gather(state: Tensor, group: Any = None) -> list[Tensor]:
    """Unlike the stock function, allow for a process with no rows, whose types are guesses."""
    return [gather_columns({"state": state}, group)["state"]]
