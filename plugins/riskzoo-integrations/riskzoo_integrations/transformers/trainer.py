"""A ``Trainer`` whose objective is the risk of the whole effective batch."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Trainer

from riskzoo_core import RiskFunctional, RiskzooError, example_weights
from riskzoo_gradients import (
    Snapshot,
    across_ranks,
    agree,
    begin_step,
    replicas_of,
    require_examples,
)
from riskzoo_integrations.transformers.losses import (
    is_encoder_decoder,
    label_losses,
    matches_own_loss,
    row_means,
)

_REPLAY_TOLERANCE = 0.01


@dataclass
class _Weighed:
    """A micro-batch after the first pass: where it started, its losses and their weights."""

    start: Snapshot
    losses: Tensor
    weights: Tensor
    risk: Tensor


class RiskTrainer(Trainer):
    """Trains on the risk of all the examples of a step, in every micro-batch and process.

    ``eval_loss`` is the risk of the whole evaluation set, and ``eval_mean_loss`` is its mean.
    Other arguments are those of ``Trainer``.

    Args:
        risk: A spec or a risk.
        per_token: Make each token an example. By default a sequence is one, with its mean loss.
        criterion: Maps ``(outputs, labels)`` to losses with the rows first, or to the losses and
            a mask. By default, the model's own loss before it is averaged.
    """

    def __init__(
        self,
        *arguments: Any,
        risk: RiskFunctional | str,
        per_token: bool = False,
        criterion: Callable[[Any, Any], Tensor | tuple[Tensor, Tensor]] | None = None,
        **keywords: Any,
    ) -> None:
        super().__init__(*arguments, **keywords)
        if self.compute_loss_func is not None or self.label_smoother is not None:
            raise RiskzooError(
                "compute_loss_func and label_smoothing_factor give one loss a batch. Give "
                "RiskTrainer a criterion(outputs, labels) that returns one loss an example."
            )
        sharded = getattr(self.accelerator, "parallelism_config", None) is not None
        if sharded or self.is_deepspeed_enabled or self.is_fsdp_enabled:
            raise RiskzooError(
                "RiskTrainer works on one device or with DDP, not on a sharded model."
            )
        self._always_averages = self.accelerator.gradient_state.plugin_kwargs.get("sync_each_batch")
        self.risk, self.per_token, self.criterion = across_ranks(risk), per_token, criterion
        self._checked = criterion is not None
        self._waiting: list[tuple[Any, int | None]] = []
        self._weighed: deque[_Weighed] = deque()
        self._evaluated: list[Tensor] | None = None

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[Any], None]:
        self._weighed.clear()
        pairs = zip(range(num_batches), epoch_iterator, strict=False)
        self._waiting = [(inputs, self._real_rows()) for _, inputs in pairs]
        # Without a count of items, Trainer divides each loss by the number of micro-batches.
        return [inputs for inputs, _ in self._waiting], None

    def compute_loss(
        self, model: nn.Module, inputs: Any, return_outputs: bool = False, *_: Any, **__: Any
    ) -> Any:
        if return_outputs or not (self._waiting or self._weighed):
            losses, mask, outputs = self._losses(model, inputs, self._real_rows())
            if self._evaluated is not None:
                self._evaluated.append(losses.detach()[mask])
            value = self.risk(losses, mask=mask) if self._evaluated is None else losses.mean()
            return (value, outputs) if return_outputs else value
        if len(self._waiting) == 1:
            losses, mask, _outputs = self._losses(model, inputs, self._waiting.pop()[1])
            return self.risk(losses, mask=mask)
        if self._waiting:
            self._weigh(model)
        return self._replay(model, inputs, self._weighed.popleft())

    def evaluation_loop(self, *arguments: Any, **keywords: Any) -> Any:
        self._evaluated = []
        try:
            output = super().evaluation_loop(*arguments, **keywords)
            parts = self._evaluated
        finally:
            self._evaluated = None
        if parts and output.metrics is not None:
            prefix, losses = keywords.get("metric_key_prefix", "eval"), torch.cat(parts)
            output.metrics[f"{prefix}_loss"] = self.risk(losses).item()
            output.metrics[f"{prefix}_mean_loss"] = across_ranks(torch.mean)(losses).item()
        return output

    def _weigh(self, model: nn.Module) -> None:
        """Run every micro-batch of the step once, and find the weights of all its examples."""
        if replicas := replicas_of(model):
            begin_step(replicas)
        starts, parts, masks = [], [], []
        with self.accelerator.no_sync(model):
            for inputs, real_rows in self._waiting:
                starts.append(Snapshot([self.model], self.args.device))
                losses, mask = self._losses(model, self._prepare_inputs(inputs), real_rows)[:2]
                parts.append(losses := losses.detach())
                masks.append(mask)
        value, weights = example_weights(self.risk, torch.cat(parts), mask=torch.cat(masks))
        shares = (len(parts) * weights).split([len(part) for part in parts])
        self._weighed.extend(_Weighed(*x, value) for x in zip(starts, parts, shares, strict=True))
        self._waiting = []

    def _replay(self, model: nn.Module, inputs: Any, known: _Weighed) -> Tensor:
        """Return the step's risk, with the gradient that this micro-batch adds to it."""
        # The last micro-batch always runs, as it averages the gradients over the processes.
        if self._weighed and not self._always_averages and not known.weights.any():
            return known.risk.clone().requires_grad_()
        known.start.restore()
        losses = self._losses(model, inputs, None)[0]
        if not agree(known.losses, losses, _REPLAY_TOLERANCE):
            raise RiskzooError(
                "The model gave other losses when a micro-batch was repeated. Set "
                "gradient_accumulation_steps=1."
            )
        total = (losses.where(known.weights != 0, 0) * known.weights).sum()
        return known.risk + (total - total.detach())

    def _losses(
        self, model: nn.Module, inputs: Any, real_rows: int | None
    ) -> tuple[Tensor, Tensor, Any]:
        """Return the flat losses, which of them count, and the model's outputs."""
        names = self.label_names or ["labels"]
        if missing := [name for name in names if name not in inputs]:
            raise RiskzooError(f"A batch has no {missing[0]!r}. Set label_names to its labels.")
        labels = inputs[names[0]] if len(names) == 1 else tuple(inputs[name] for name in names)
        self._checked = self._checked or matches_own_loss(self.model, inputs, labels)
        # An encoder-decoder makes its decoder's input from the labels.
        hidden = () if is_encoder_decoder(self.model) else names
        outputs = model(**{name: value for name, value in inputs.items() if name not in hidden})
        if self.criterion is None:
            losses, mask = label_losses(self.model, outputs, labels)
            if not self.per_token:
                losses, mask = row_means(losses, mask)
        else:
            found = self.criterion(outputs, labels)
            losses, mask = found if isinstance(found, tuple) else (found, torch.ones_like(found))
            require_examples(losses)
        mask = mask.bool().expand(losses.shape).clone()
        if real_rows is not None:
            mask[max(real_rows - self.args.process_index * len(mask), 0) :] = False
        return losses.flatten(), mask.flatten(), outputs

    def _real_rows(self) -> int | None:
        """Count the real rows of the current global batch, if the loader has added repeats."""
        state = self.accelerator.gradient_state
        padded = self.accelerator.num_processes > 1 and self.accelerator.even_batches
        return (
            state.remainder if padded and state.end_of_dataloader and state.remainder > 0 else None
        )
