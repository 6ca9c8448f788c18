"""A ``Trainer`` whose objective is the risk of the whole effective batch."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from operator import attrgetter
from typing import Any

import torch
from accelerate.utils import broadcast  # type: ignore[import-untyped]
from torch import Tensor, nn
from transformers import Trainer
from transformers.trainer_utils import has_length

from riskzoo_core import Problem, RiskFunctional, RiskzooError, registry, takes, traits_of
from riskzoo_gradients import accumulate, accumulate_rows, across_ranks, join_columns
from riskzoo_integrations.step_risk import own_risk
from riskzoo_integrations.transformers.columns import KEYS, ColumnCollator, Groups, Numbered
from riskzoo_integrations.transformers.losses import AuxiliaryLossError
from riskzoo_integrations.transformers.micro_batch import MicroBatch
from riskzoo_integrations.transformers.objective import Objective
from riskzoo_integrations.transformers.scorer import Scorer


class RiskTrainer(Trainer):
    """Trains on the risk of all the examples of a step, in every micro-batch and process.

    ``eval_loss`` is the risk of the whole evaluation set, and ``eval_mean_loss`` is its mean.
    Other arguments are those of ``Trainer``.

    Args:
        risk: A spec or a risk.
        group: The dataset's column of groups, for a risk such as ``worst_group``.
        risk_optimizer: The spec of a stochastic optimizer, such as ``group_dro``, that weighs the
            losses. Trainer's own optimizer still takes the steps.
        per_token: Make each token an example. By default a sequence is one, with its mean loss.
        criterion: Maps ``(outputs, labels)`` to losses with the rows first, or to the losses and
            a mask. By default, the model's own loss before it is averaged.
        window: Among how many earlier losses to weigh a step's. By default none, unless a step
            holds a single example or its tail less than one.
        skip_rows: As for :func:`riskzoo_core.backward`.
    """

    _scorer_class: type[Scorer] = Scorer

    def __init__(
        self,
        *arguments: Any,
        risk: RiskFunctional | str,
        group: str | None = None,
        risk_optimizer: str | None = None,
        per_token: bool = False,
        criterion: Callable[[Any, Any], Tensor | tuple[Tensor, Tensor]] | None = None,
        window: int | None = None,
        skip_rows: bool = True,
        **keywords: Any,
    ) -> None:
        self.risk, self.per_token, self.criterion = own_risk(risk), per_token, criterion
        self.skip_rows, self._groups = skip_rows, None if group is None else Groups(group)
        super().__init__(*arguments, **keywords)
        self._require_suitable_settings()
        if isinstance(self.risk, nn.Module):
            self.risk.to(self.args.device)
        groups = None if self._groups is None else self._groups.read(self.train_dataset)
        self._scorer = self._scorer_class(self)
        self._objective = Objective(self.risk, window, groups)
        if risk_optimizer is not None:
            self._objective.use(risk_optimizer, self._problem(groups), self.args.device)
            if per_token and (group is not None or hasattr(self._objective.method, "draw")):
                raise RiskzooError(f"{risk_optimizer} weighs whole rows. Leave out per_token.")
        self._waiting: list[MicroBatch] = []
        self._calls_left = 0
        self._predicting: MicroBatch | None = None
        self._evaluated: list[dict[str, Tensor]] | None = None

    def create_optimizer(self, *arguments: Any, **keywords: Any) -> Any:
        """Let the optimizer train the risk's parameters, and keep its state in checkpoints."""
        created = super().create_optimizer(*arguments, **keywords)
        optimizer, risk = getattr(created, "optimizer", created), self._objective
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
        self._waiting = [MicroBatch.from_loader(inputs, self.accelerator) for _, inputs in pairs]
        self._objective.follow(self.optimizer)
        for weight in self._objective.parameters():
            weight.grad = None
        self._calls_left = len(self._waiting)
        # Without a count of items, Trainer divides each loss by the number of micro-batches.
        return [batch.inputs for batch in self._waiting], None

    def compute_loss(
        self, model: nn.Module, inputs: Any, return_outputs: bool = False, *_: Any, **__: Any
    ) -> Any:
        if return_outputs or not self._calls_left:
            value, outputs = self._loss_outside_training(model, inputs, return_outputs)
            return (value, outputs) if return_outputs else value
        self._waiting[-self._calls_left].inputs = inputs
        self._calls_left -= 1
        # Trainer lets DDP average in a step's last call, so that call does the whole step.
        if self._calls_left:
            return torch.zeros((), device=self.args.device, requires_grad=True)
        return (self._step(model) * len(self._waiting)).requires_grad_()

    def prediction_step(self, model: nn.Module, inputs: Any, *arguments: Any, **keys: Any) -> Any:
        self._predicting = MicroBatch.from_loader(inputs, self.accelerator)
        try:
            return super().prediction_step(model, self._predicting.inputs, *arguments, **keys)
        finally:
            self._predicting = None

    def evaluation_loop(self, *arguments: Any, **keywords: Any) -> Any:
        self._evaluated = []
        try:
            output = super().evaluation_loop(*arguments, **keywords)
            parts = self._evaluated
        finally:
            self._evaluated = None
        if parts and output.metrics is not None:
            prefix, columns = keywords.get("metric_key_prefix", "eval"), join_columns(parts)
            losses = columns.pop("losses")
            # A copy, so that evaluation leaves no trace in a risk with state.
            risk = across_ranks(registry.new_risk(self.risk))
            output.metrics[f"{prefix}_loss"] = risk(losses, **columns).item()
            output.metrics[f"{prefix}_mean_loss"] = across_ranks(torch.mean)(losses).item()
        return output

    def _step(self, model: nn.Module) -> Tensor:
        """Return the step's risk. Unless that has a gradient, it has been backpropagated."""
        risk, scaler, scorer = across_ranks(self._objective), self.accelerator.scaler, self._scorer
        batches = [part for batch in self._waiting for part in scorer.split(batch)]
        # LOMO updates the weights in Trainer's own backward pass.
        if self.skip_rows and not self.accelerator.has_lomo_optimizer:
            with suppress(AuxiliaryLossError):
                if rows := scorer.as_rows(model, batches):
                    criterion, pairs, columns = rows
                    return accumulate_rows(risk, model, criterion, pairs, scaler=scaler, **columns)
        if len(batches) == 1:
            losses, penalty, _ = scorer.run(model, batches[0])
            return sum(penalty, risk(losses, **batches[0].columns))

        def losses_of(batch: MicroBatch) -> Any:
            losses, penalty, _ = scorer.run(model, batch)
            return (losses, *penalty) if penalty else losses

        columns_of = attrgetter("columns")
        return accumulate(risk, model, losses_of, batches, scaler=scaler, columns_of=columns_of)

    def _loss_outside_training(self, model: nn.Module, inputs: Any, with_outputs: bool) -> Any:
        batch = MicroBatch.from_loader(inputs, self.accelerator)
        if self._predicting is not None:
            batch.sample_columns = self._predicting.sample_columns
        if self._groups is not None and "groups" not in batch.sample_columns:
            raise RiskzooError(f"The dataset has no column {self._groups.column!r} for the groups.")
        losses, penalty, outputs = self._scorer.run(model, batch, with_outputs)
        groups = {name: values for name, values in batch.columns.items() if name == "groups"}
        if self._evaluated is None:
            value = sum(penalty, across_ranks(self.risk)(losses, **groups))
        else:
            self._evaluated.append({"losses": losses.detach(), **groups})
            value = losses.mean()
        # Trainer takes the first of the outputs for the loss, unless they have names.
        if not isinstance(outputs, Mapping) and not self._scorer.gives_labels:
            outputs = (value, *(outputs if isinstance(outputs, tuple | list) else [outputs]))
        return value, outputs

    def _set_signature_columns_if_needed(self) -> None:
        if self._signature_columns is None:
            super()._set_signature_columns_if_needed()
            own = [] if self._groups is None else [self._groups.column]
            self._signature_columns: Any = [
                *{*(self._signature_columns or ()), *own, KEYS["indices"]}
            ]

    def _get_dataloader(self, dataset: Any, *arguments: Any, **keywords: Any) -> Any:
        collator, training = self.data_collator, keywords.get("is_training", False)
        numbered = training and self._objective.method is not None
        if self._groups is not None and dataset is not self.train_dataset:
            self._groups.learn(dataset)
        if numbered or self._groups is not None:
            self.data_collator: Any = ColumnCollator(collator, self._groups)
        try:
            dataset = Numbered(dataset) if numbered else dataset
            return super()._get_dataloader(dataset, *arguments, **keywords)
        finally:
            self.data_collator = collator

    def _problem(self, groups: Tensor | None) -> Problem:
        """Describe the training to an optimizer, which reads no inputs or targets of it."""
        if not has_length(self.train_dataset):
            raise RiskzooError("risk_optimizer needs a train_dataset of known length.")
        args, rows = self.args, torch.zeros(len(self.train_dataset))
        size = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        epochs = args.max_steps * size / len(rows) if args.max_steps > 0 else args.num_train_epochs
        return Problem(
            self.risk,
            self.model_wrapped,
            rows,
            rows,
            nn.functional.cross_entropy,
            min(size, len(rows)),
            groups=None if groups is None else groups.unique(return_inverse=True)[1],
            epochs=max(int(epochs), 1),
            seed=args.seed,
            step_options=("Trainer's steps",),
        )

    def _require_suitable_settings(self) -> None:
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
        spec = registry.spec_of(self.risk)
        if self._groups is None and "needs_groups" in traits_of(self.risk):
            raise RiskzooError(f"{spec} needs groups. Name their column, as in group='domain'.")
        if self._groups is not None and not takes(self.risk, "groups"):
            raise RiskzooError(f"{spec} takes no groups. Use worst_group, or leave out group.")
