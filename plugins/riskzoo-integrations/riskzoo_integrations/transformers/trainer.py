"""A ``Trainer`` whose objective is the risk of the whole effective batch."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Trainer

from riskzoo_core import RiskFunctional, RiskzooError
from riskzoo_gradients import accumulate, across_ranks
from riskzoo_integrations.transformers.losses import (
    is_encoder_decoder,
    label_losses,
    matches_own_loss,
    row_means,
)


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
        self.risk, self.per_token, self.criterion = across_ranks(risk), per_token, criterion
        self._checked = criterion is not None
        self._waiting: list[tuple[Any, int | None]] = []
        self._calls_left = 0
        self._evaluated: list[Tensor] | None = None

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[Any], None]:
        pairs = zip(range(num_batches), epoch_iterator, strict=False)
        self._waiting = [(inputs, self._real_rows()) for _, inputs in pairs]
        self._calls_left = len(self._waiting)
        # Without a count of items, Trainer divides each loss by the number of micro-batches.
        return [inputs for inputs, _ in self._waiting], None

    def compute_loss(
        self, model: nn.Module, inputs: Any, return_outputs: bool = False, *_: Any, **__: Any
    ) -> Any:
        if return_outputs or not self._calls_left:
            losses, outputs = self._losses(model, inputs, self._real_rows())
            if self._evaluated is not None:
                self._evaluated.append(losses.detach())
            value = self.risk(losses) if self._evaluated is None else losses.mean()
            return (value, outputs) if return_outputs else value
        self._calls_left -= 1
        if len(self._waiting) == 1:
            return self.risk(self._losses(model, inputs, self._waiting[0][1])[0])
        # Trainer lets DDP average in a step's last call, so that call does the whole step.
        value = torch.zeros((), device=self.args.device)
        if not self._calls_left:

            def losses_of(batch: tuple[Any, int | None]) -> Tensor:
                return self._losses(model, self._prepare_inputs(batch[0]), batch[1])[0]

            scaler = self.accelerator.scaler
            value = accumulate(self.risk, model, losses_of, self._waiting, scaler=scaler)
        return (value * len(self._waiting)).requires_grad_()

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

    def _losses(self, model: nn.Module, inputs: Any, real_rows: int | None) -> tuple[Tensor, Any]:
        """Return the losses that count, and the model's outputs."""
        names = self.label_names or ["labels"]
        if missing := [name for name in names if name not in inputs]:
            raise RiskzooError(f"A batch has no {missing[0]!r}. Set label_names to its labels.")
        labels = inputs[names[0]] if len(names) == 1 else tuple(inputs[name] for name in names)
        # An encoder-decoder makes its decoder's input from the labels.
        hidden = names if self._checked and not is_encoder_decoder(self.model) else ()
        outputs = model(**{name: value for name, value in inputs.items() if name not in hidden})
        if self.criterion is None:
            losses, mask = label_losses(self.model, outputs, labels)
            self._checked = self._checked or matches_own_loss(outputs, losses, mask)
            if not self.per_token:
                losses, mask = row_means(losses, mask)
        else:
            found = self.criterion(outputs, labels)
            losses, mask = found if isinstance(found, tuple) else (found, torch.ones_like(found))
            if not losses.ndim:
                raise RiskzooError('The criterion returned one number. Give it reduction="none".')
        mask = mask.bool().expand(losses.shape).clone()
        if real_rows is not None:
            mask[max(real_rows - self.args.process_index * len(mask), 0) :] = False
        return losses[mask], outputs

    def _real_rows(self) -> int | None:
        """Count the real rows of the current global batch, if the loader has added repeats."""
        state = self.accelerator.gradient_state
        padded = self.accelerator.num_processes > 1 and self.accelerator.even_batches
        return (
            state.remainder if padded and state.end_of_dataloader and state.remainder > 0 else None
        )
