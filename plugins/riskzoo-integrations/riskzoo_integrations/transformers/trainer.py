"""A ``Trainer`` whose objective is the risk of the whole effective batch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from accelerate.utils import broadcast  # type: ignore[import-untyped]
from torch import Tensor, nn
from transformers import DataCollatorWithFlattening, Trainer

from riskzoo_core import RiskFunctional, RiskzooError, registry
from riskzoo_gradients import accumulate, across_ranks
from riskzoo_integrations.step_risk import StepRisk, own_risk
from riskzoo_integrations.transformers.losses import (
    is_encoder_decoder,
    label_losses,
    reports_auxiliary_loss,
    rest_of_own_loss,
)
from riskzoo_integrations.transformers.sequences import MARKERS, sequence_means, sequence_numbers


@dataclass
class _MicroBatch:
    """What a loader gave.

    Attributes:
        real, size: How many of its samples are not repeats that fill it up, and of how many.
        own_loss: Whether the model computes its own loss too. A repeat does as the first pass did.
    """

    inputs: Any
    real: int = 1
    size: int = 1
    own_loss: bool | None = None


class RiskTrainer(Trainer):
    """Trains on the risk of all the examples of a step, in every micro-batch and process.

    ``eval_loss`` is the risk of the whole evaluation set, and ``eval_mean_loss`` is its mean.
    Other arguments are those of ``Trainer``.

    Args:
        risk: A spec or a risk.
        per_token: Make each token an example. By default a sequence is one, with its mean loss.
        criterion: Maps ``(outputs, labels)`` to losses with the rows first, or to the losses and
            a mask. By default, the model's own loss before it is averaged.
        window: Among how many earlier losses to weigh a step's. By default none, unless a step
            holds a single example or its tail less than one.
    """

    def __init__(
        self,
        *arguments: Any,
        risk: RiskFunctional | str,
        per_token: bool = False,
        criterion: Callable[[Any, Any], Tensor | tuple[Tensor, Tensor]] | None = None,
        window: int | None = None,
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
        self.risk, self.per_token, self.criterion = own_risk(risk), per_token, criterion
        if isinstance(self.risk, nn.Module):
            self.risk.to(self.args.device)
        self._step_risk = StepRisk(self.risk, window)
        # The values of `model.training` under which the model's own loss is just the mean of ours.
        self._usual_in: set[bool] = set()
        self._waiting: list[_MicroBatch] = []
        self._calls_left = 0
        self._evaluated: list[Tensor] | None = None

    def create_optimizer(self, *arguments: Any, **keywords: Any) -> Any:
        """Let the optimizer train the risk's parameters, and keep its state in checkpoints."""
        created = super().create_optimizer(*arguments, **keywords)
        optimizer, risk = getattr(created, "optimizer", created), self._step_risk
        known = {weight for group in optimizer.param_groups for weight in group["params"]}
        # Trainer's last group has no weight decay. A new group would upset a user's scheduler.
        optimizer.param_groups[-1]["params"] += [w for w in risk.parameters() if w not in known]
        broadcast([weight.data for weight in risk.parameters()])

        def load(_: Any, state: dict[str, Any]) -> None:
            if "risk" in state:
                risk.load_state_dict(state.pop("risk"))

        optimizer.register_state_dict_post_hook(
            lambda _, state: state | {"risk": risk.state_dict()}
        )
        optimizer.register_load_state_dict_pre_hook(load)
        return created

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[Any], None]:
        pairs = zip(range(num_batches), epoch_iterator, strict=False)
        self._waiting = [self._micro_batch(inputs) for _, inputs in pairs]
        for weight in self._step_risk.parameters():
            weight.grad = None
        self._calls_left = len(self._waiting)
        # Without a count of items, Trainer divides each loss by the number of micro-batches.
        return [batch.inputs for batch in self._waiting], None

    def compute_loss(
        self, model: nn.Module, inputs: Any, return_outputs: bool = False, *_: Any, **__: Any
    ) -> Any:
        if return_outputs or not self._calls_left:
            losses, penalty, outputs = self._run(model, self._micro_batch(inputs))
            if self._evaluated is None:
                value = sum(penalty, across_ranks(self.risk)(losses))
            else:
                self._evaluated.append(losses.detach())
                value = losses.mean()
            # Trainer takes the first of the outputs for the loss, unless they have names.
            if not isinstance(outputs, Mapping) and not is_encoder_decoder(self.model):
                others = outputs if isinstance(outputs, tuple | list) else [outputs]
                outputs = (value, *others)
            return (value, outputs) if return_outputs else value
        self._calls_left -= 1
        risk, batches = across_ranks(self._step_risk), self._waiting
        if len(batches) == 1:
            batches[0].inputs = inputs
            losses, penalty, _outputs = self._run(model, batches[0])
            return sum(penalty, risk(losses))

        def losses_of(batch: _MicroBatch) -> Any:
            losses, penalty, _ = self._run(model, batch)
            return (losses, *penalty) if penalty else losses

        # Trainer lets DDP average in a step's last call, so that call does the whole step.
        value = torch.zeros((), device=self.args.device)
        if not self._calls_left:
            value = accumulate(risk, model, losses_of, batches, scaler=self.accelerator.scaler)
        return (value * len(batches)).requires_grad_()

    def evaluation_loop(self, *arguments: Any, **keywords: Any) -> Any:
        self._evaluated = []
        try:
            output = super().evaluation_loop(*arguments, **keywords)
            parts = self._evaluated
        finally:
            self._evaluated = None
        if parts and output.metrics is not None:
            prefix, losses = keywords.get("metric_key_prefix", "eval"), torch.cat(parts)
            # A copy, so that evaluation leaves no trace in a risk with state.
            risk = across_ranks(registry.new_risk(self.risk))
            output.metrics[f"{prefix}_loss"] = risk(losses).item()
            output.metrics[f"{prefix}_mean_loss"] = across_ranks(torch.mean)(losses).item()
        return output

    def _micro_batch(self, inputs: Any) -> _MicroBatch:
        state, processes = self.accelerator.gradient_state, self.accelerator.num_processes
        if processes == 1 or not self.accelerator.even_batches:
            return _MicroBatch(inputs)
        if not state.end_of_dataloader or state.remainder <= 0:
            return _MicroBatch(inputs)
        size = state.active_dataloader.total_batch_size // processes
        return _MicroBatch(inputs, max(state.remainder - self.args.process_index * size, 0), size)

    def _run(self, model: nn.Module, batch: _MicroBatch) -> tuple[Tensor, list[Tensor], Any]:
        """Return the losses that count, a list with any auxiliary loss, and the model's outputs."""
        inputs, names = self._prepare_inputs(batch.inputs), self.label_names or ["labels"]
        if missing := [name for name in names if name not in inputs]:
            raise RiskzooError(f"A batch has no {missing[0]!r}. Set label_names to its labels.")
        labels = inputs[names[0]] if len(names) == 1 else tuple(inputs[name] for name in names)
        if batch.own_loss is None:
            batch.own_loss = self.criterion is None and model.training not in self._usual_in
        # An encoder-decoder makes its decoder's input from the labels.
        hidden = () if batch.own_loss or is_encoder_decoder(self.model) else names
        outputs = model(**{name: value for name, value in inputs.items() if name not in hidden})
        if self.criterion is not None:
            found = self.criterion(outputs, labels)
            losses, mask = found if isinstance(found, tuple) else (found, torch.ones_like(found))
            if not losses.ndim:
                raise RiskzooError('The criterion returned one number. Give it reduction="none".')
            return self._examples(batch, inputs, labels, losses, mask), [], outputs

        losses, mask = label_losses(self.model, outputs, labels)
        if reports_auxiliary_loss(outputs) and not batch.own_loss:
            self._usual_in.clear()
            batch.own_loss = True
            return self._run(model, batch)
        rest = None
        if batch.own_loss and mask.any():
            rest = rest_of_own_loss(outputs, losses, mask)
            self._usual_in |= {model.training} if rest is None else set()
        examples = self._examples(batch, inputs, labels, losses, mask)
        return examples, [] if rest is None else [rest], outputs

    def _examples(
        self, batch: _MicroBatch, inputs: Any, labels: Any, losses: Tensor, mask: Tensor
    ) -> Tensor:
        """Leave out the loader's repeats, and average each sequence if that is the example."""
        whole_sequences = self.criterion is None and not self.per_token
        rows = torch.arange(len(losses), device=losses.device).reshape(-1, *[1] * (losses.ndim - 1))
        numbers = rows = rows.expand(losses.shape)
        tokens = isinstance(labels, Tensor) and labels.ndim == 2 and not labels.is_floating_point()
        if tokens and not is_encoder_decoder(self.model):
            flattened = isinstance(self.data_collator, DataCollatorWithFlattening)
            if flattened and whole_sequences and inputs.keys().isdisjoint(MARKERS):
                raise RiskzooError(
                    "Nothing in this batch tells where its sequences start. Give "
                    "DataCollatorWithFlattening return_position_ids=True."
                )
            if losses.ndim == 2 and len(losses) == len(labels) and losses.size(1) <= labels.size(1):
                # A criterion for the next token may have left out the first label.
                numbers = sequence_numbers(inputs, labels.shape, losses.device)
                numbers = numbers[:, -losses.size(1) :]
        mask = mask.bool().expand(losses.shape)
        if batch.real < batch.size:
            # A sample is a sequence if the collator has packed them, and else a share of the rows.
            packed = len(losses) < batch.size
            mask = mask & (
                numbers < batch.real if packed else rows < len(losses) * batch.real // batch.size
            )
        return sequence_means(losses, mask, numbers) if whole_sequences else losses[mask]
