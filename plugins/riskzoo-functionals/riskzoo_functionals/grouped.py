"""Risks of the groups' mean losses."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riskzoo_core import RiskzooError
from riskzoo_functionals.batch import (
    Batch,
    Dim,
    as_losses,
    as_rows,
    beside,
    from_array,
    read,
    widest_float,
)
from riskzoo_functionals.closed_form import differentiate
from riskzoo_functionals.group_labels import intersect, separate
from riskzoo_functionals.risk import COHERENT, Risk


class Grouped(Risk):
    """The average of some groups' mean losses. A subclass defines :meth:`choose`."""

    parameter_names = ("separate",)
    traits = COHERENT | {"needs_groups"}

    def __init__(self, separate: bool = False) -> None:
        super().__init__()
        if not isinstance(separate, bool | np.bool_):
            raise RiskzooError(f"{self.name}: separate must be true or false, not {separate!r}.")
        self.separate = bool(separate)

    @property
    def spec(self) -> str:
        return super().spec if self.separate else self.name

    def choose(self, means: Tensor, present: Tensor) -> Tensor:
        """Flag the groups to average, among those that have an example that counts."""
        raise NotImplementedError

    def forward(
        self,
        losses: Any,
        *,
        groups: Any = None,
        mask: Any = None,
        weights: Any = None,
        dim: Dim = None,
    ) -> Tensor:
        """Return the risk. ``groups`` holds codes or labels and broadcasts to the losses.

        With ``separate`` it may have one more dimension, the last, with a place for each attribute.
        """
        if groups is None:
            raise RiskzooError(
                f"{self.name} needs each example's group: call it with groups=..., or give "
                "--group COLUMN on the command line."
            )
        losses = as_losses(losses)
        batch, defined = read(losses, mask, weights, dim)
        codes, parts, count = _codes(groups), [], 0
        overlapping = self.separate and codes.ndim > losses.ndim and codes.shape[-1] > 0
        for column in codes.unbind(-1) if overlapping else (codes,):
            slots, used = _slots(as_rows(beside(losses, column, "groups"), dim), batch)
            parts.append(slots + count if count else slots)
            count += used
        if len(parts) > 1:
            # Each example appears once for each attribute, in that attribute's own groups.
            slots, batch = torch.cat(parts, -1), batch.tiled(len(parts))
        value = differentiate(partial(self._formula, slots, count), batch)
        return value if defined is None else value.where(defined, math.nan)

    def _formula(
        self, slots: Tensor, count: int, batch: Batch
    ) -> tuple[Tensor, Callable[[], Tensor]]:
        # These sums add one term at a time, which loses digits in float32.
        dtype, losses = batch.losses.dtype, batch.losses.to(widest_float(batch.losses))
        zeros = losses.new_zeros(*losses.shape[:-1], count)
        if batch.weights is not None:
            weights = batch.weights.to(losses.dtype)
            masses, losses = zeros.scatter_add(-1, slots, weights), losses * weights
        elif batch.on_host and not any(slots.stride()[:-1]):
            masses = slots[(0,) * (slots.ndim - 1)].bincount(minlength=count).to(losses.dtype)
        else:
            masses = zeros.scatter_add(-1, slots, torch.ones_like(losses))
        present = (masses > 0).expand_as(zeros)
        masses = masses.where(present, 1)
        means = zeros.scatter_add(-1, slots, losses) / masses
        chosen = self.choose(means.detach(), present)
        number = chosen.sum(-1, keepdim=True)

        def gradient() -> Tensor:
            shares = (chosen / (number * masses)).to(dtype)
            spread = shares.index_select(0, slots) if slots.ndim == 1 else shares.gather(-1, slots)
            return spread if batch.weights is None else spread.mul_(batch.weights)

        return (means.where(chosen, 0).sum(-1, keepdim=True) / number).to(dtype), gradient


def group_codes(risk: object, columns: Mapping[str, NDArray[Any]]) -> Tensor:
    """Return the ``groups`` to call a risk with, for columns of labels.

    These number the combinations of labels. For a risk that is ``separate`` they are a matrix, in
    which each column has numbers of its own.
    """
    if getattr(risk, "separate", False) and len(columns) > 1:
        return from_array(separate(columns)[0].T, np.int64)
    return torch.from_numpy(intersect(columns)[0])


def _codes(groups: Any) -> Tensor:
    if isinstance(groups, Tensor):
        return groups
    labels = np.asarray(groups)
    codes = labels if labels.dtype.kind in "biu" else intersect({"": labels.ravel()})[0]
    return from_array(codes.reshape(labels.shape), np.int64)


def _slots(codes: Tensor, batch: Batch) -> tuple[Tensor, int]:
    """Number the groups of each row from 0, and return a bound on their count."""
    n = codes.shape[-1]
    if not codes.is_floating_point():
        codes = codes.long()
        if batch.on_host:
            least, most = map(int, codes.aminmax())
            if most - least < n:
                return codes - least if least else codes, most - least + 1
    # Counting the groups would wait for the device, so each takes the rank of its first member.
    codes = codes.contiguous()
    return torch.searchsorted(codes.sort().values, codes).clamp(max=n - 1), n
