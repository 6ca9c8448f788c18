"""The mean loss of the worst group."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskzoo_core.errors import RiskzooError
from riskzoo_core.groups import intersect
from riskzoo_functionals.risk import COHERENT, Risk
from riskzoo_functionals.sample import Dim, Sample, as_losses, as_rows, beside, widest_float


class WorstGroup(Risk):
    """The largest mean loss of any group, given `groups` for the examples.

    This is the objective of Group DRO (Sagawa et al., 2020). A group with no example that counts
    is left out, and groups that tie share the gradient equally.

    >>> WorstGroup()([1, 2, 3, 7], groups=["a", "a", "b", "b"]).item()
    5.0
    """

    name = "worst_group"
    description = "worst group"
    traits = COHERENT | {"needs_groups"}

    def forward(
        self,
        losses: Any,
        *,
        groups: Any = None,
        mask: Any = None,
        weights: Any = None,
        dim: Dim = None,
    ) -> Tensor:
        """Return the risk. ``groups`` holds codes or labels and broadcasts to the losses."""
        if groups is None:
            raise RiskzooError(
                "worst_group needs each example's group: call it with groups=..., or give "
                "--group COLUMN on the command line."
            )
        losses = as_losses(losses)
        sample, defined = self.read(losses, mask, weights, dim)
        slots, count = _slots(as_rows(beside(losses, _codes(groups), "groups"), dim), sample)
        value = _largest_mean(sample, slots, count)
        return value if defined is None else value.where(defined, math.nan)


def _codes(groups: Any) -> Tensor:
    if isinstance(groups, Tensor):
        return groups
    labels = np.asarray(groups)
    codes = labels if labels.dtype.kind in "biu" else intersect({"": labels.ravel()})[0]
    return torch.from_numpy(np.require(codes, np.int64, "CW").reshape(labels.shape))


def _slots(codes: Tensor, sample: Sample) -> tuple[Tensor, int]:
    """Number the groups of each row from 0, and return a bound on their count."""
    n = codes.shape[-1]
    if not codes.is_floating_point():
        codes = codes.long()
        if sample.on_host and (array := codes.numpy()).min() >= 0 and (most := array.max()) < n:
            return codes, int(most) + 1
    # Counting the groups would wait for the device, so each takes the rank of its first member.
    codes = codes.contiguous()
    return torch.searchsorted(codes.sort().values, codes).clamp(max=n - 1), n


def _largest_mean(sample: Sample, slots: Tensor, count: int) -> Tensor:
    # These sums add one term at a time, which loses digits in float32.
    losses = sample.losses.to(widest_float(sample.losses))
    zeros = losses.new_zeros(*losses.shape[:-1], count)
    if sample.weights is None:
        weights = losses.new_ones(()).expand(losses.shape)
    else:
        weights = sample.weights.to(losses.dtype)
        losses = losses * weights
    masses = zeros.scatter_add(-1, slots, weights)
    present = masses > 0
    means = zeros.scatter_add(-1, slots, losses) / masses.where(present, 1)
    return means.where(present, -math.inf).amax(-1).to(sample.losses.dtype)
