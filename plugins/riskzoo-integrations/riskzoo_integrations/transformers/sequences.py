"""Telling apart the sequences that a batch packs into one row."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

MARKERS = ("position_ids", "seq_idx", "cu_seq_lens_q", "attention_mask")
_BLOCKED = -1e4


def sequence_numbers(inputs: Mapping[str, Any], shape: torch.Size, device: torch.device) -> Tensor:
    """Number the sequence of each token, counting on from row to row.

    >>> sequence_numbers({"position_ids": torch.tensor([[0, 1, 0], [0, 1, 2]])}, (2, 3), "cpu")
    tensor([[0, 0, 1],
            [2, 2, 2]])
    """
    starts = torch.zeros(shape, dtype=torch.bool, device=device)
    starts[:, 0] = True
    positions, numbers, offsets, mask = map(inputs.get, MARKERS)

    def fits(marker: Any, ndim: int = 2) -> bool:
        return isinstance(marker, Tensor) and marker.ndim == ndim and marker.size(-1) == shape[1]

    if positions is not None and fits(positions):
        starts[:, 1:] |= positions.diff() <= 0
    if numbers is not None and fits(numbers):
        starts[:, 1:] |= numbers.diff() != 0
    if offsets is not None:
        starts.view(-1)[offsets[offsets < starts.numel()].long()] = True
    if mask is not None and fits(mask):
        # Some collators number the sequences 1, 2, ... here. Padding, which is 0, starts none.
        starts[:, 1:] |= mask.long().cummax(1).values.clamp(min=1).diff() != 0
    elif mask is not None and fits(mask, 4) and mask.size(2) == shape[1]:
        visible = mask[:, 0] > _BLOCKED if mask.is_floating_point() else mask[:, 0].bool()
        starts |= ~visible.tril(-1).any(2)
    return starts.flatten().cumsum(0).reshape(shape) - 1


def sequence_means(losses: Tensor, mask: Tensor, numbers: Tensor) -> Tensor:
    """Average the losses that count in each sequence. A sequence without any is left out."""
    counts = numbers[mask].bincount()
    totals = losses.new_zeros(len(counts)).index_add(0, numbers[mask], losses[mask])
    return totals[counts > 0] / counts[counts > 0]
