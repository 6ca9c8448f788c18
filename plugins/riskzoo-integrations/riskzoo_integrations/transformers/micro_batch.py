"""One batch of a loader, and the examples that its losses make."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from riskzoo_core import RiskzooError
from riskzoo_integrations.transformers.columns import KEYS
from riskzoo_integrations.transformers.sequences import sequence_means


@dataclass
class MicroBatch:
    """What a loader gave.

    Attributes:
        sample_columns: The group and row number of each sample, where they are wanted.
        real, size: How many of its samples are not repeats that fill it up, and of how many.
        own_loss: Whether the model computes its own loss too. A repeat does as the first pass did.
        repeated: Whether it has been scored before.
        columns: The risk's keywords for the losses that :meth:`examples` last returned.
    """

    inputs: Any
    sample_columns: dict[str, Tensor]
    real: int = 1
    size: int = 1
    own_loss: bool | None = None
    repeated: bool = False
    columns: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def from_loader(cls, inputs: Mapping[str, Any], accelerator: Any) -> "MicroBatch":
        columns = {name: inputs[key] for name, key in KEYS.items() if key in inputs}
        if columns:
            inputs = {key: value for key, value in inputs.items() if key not in KEYS.values()}
        state, processes = accelerator.gradient_state, accelerator.num_processes
        filled = processes > 1 and accelerator.even_batches and state.end_of_dataloader
        if not filled or state.remainder <= 0:
            return cls(inputs, columns)
        size = state.active_dataloader.total_batch_size // processes
        real = max(state.remainder - accelerator.process_index * size, 0)
        return cls(inputs, columns, real, size)

    def examples(
        self, losses: Tensor, mask: Tensor, sequences: Tensor | None, averaged: bool
    ) -> Tensor:
        """Return the losses that count, without the loader's repeats, and set ``columns``.

        Args:
            sequences: The number of each loss's sequence, where a row may hold several.
            averaged: Whether a sequence is one example, with its mean loss.
        """
        rows = torch.arange(len(losses), device=losses.device).reshape(-1, *[1] * (losses.ndim - 1))
        rows, mask = rows.expand(losses.shape), mask.bool().expand(losses.shape)
        sequences = rows if sequences is None else sequences
        size = max([self.size, *map(len, self.sample_columns.values())])
        # A sample is a sequence if the collator has packed them, and else a share of the rows.
        samples = sequences if len(losses) < size else rows * size // len(losses)
        if self.real < self.size:
            mask = mask & (samples < self.real)
        examples = sequence_means(losses, mask, sequences) if averaged else losses[mask]
        self.columns = {"mask": torch.ones_like(examples, dtype=torch.bool)}
        if self.sample_columns:
            samples = samples[mask]
            if averaged:
                counts = sequences[mask].unique_consecutive(return_counts=True)[1]
                samples = samples[counts.cumsum(0) - 1]
            if len(losses) < size and (sequences[-1].max() < size - 1 or (samples >= size).any()):
                raise RiskzooError(
                    f"The sequences of a packed batch cannot be matched to its {size} samples, "
                    "which groups and risk_optimizer need. Turn packing off."
                )
            for name, values in self.sample_columns.items():
                self.columns[name] = values.to(samples.device)[samples]
        return examples

    def row_columns(self, mask: Tensor) -> dict[str, Tensor]:
        """Return the risk's keywords if each row is one example, given which labels count."""
        mask = mask.reshape(len(mask), -1).any(1)
        mask[len(mask) * self.real // self.size :] = False
        return {"mask": mask, **{k: v.to(mask.device) for k, v in self.sample_columns.items()}}
