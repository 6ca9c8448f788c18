"""Running a trainer's model on a micro-batch, for one loss an example."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from transformers import DataCollatorWithFlattening

from riskzoo_core import RiskzooError
from riskzoo_gradients import join_columns
from riskzoo_integrations.transformers.losses import (
    RowLosses,
    is_encoder_decoder,
    label_losses,
    reports_auxiliary_loss,
    rest_of_own_loss,
    targets_of,
)
from riskzoo_integrations.transformers.micro_batch import MicroBatch
from riskzoo_integrations.transformers.sequences import MARKERS, sequence_numbers

Scored = tuple[Tensor, list[Tensor], Any]
"""The losses that count, a list with any auxiliary loss, and the model's outputs."""


class Scorer:
    """Finds the losses by the trainer's criterion, or else as the model's own loss does."""

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        # The values of `model.training` under which the model's own loss is just the mean of ours.
        self._usual_in: set[bool] = set()

    @property
    def gives_labels(self) -> bool:
        """Whether the model needs the labels, as an encoder-decoder does for its decoder."""
        return is_encoder_decoder(self.trainer.model)

    def model_keywords(self, with_outputs: bool) -> dict[str, Any]:
        """Return what the model takes beside the batch."""
        return {}

    def split(self, batch: MicroBatch) -> list[MicroBatch]:
        """Return the parts of a training batch that go through the model one at a time."""
        return [batch]

    def run(self, model: nn.Module, batch: MicroBatch, with_outputs: bool = False) -> Scored:
        """Score a batch. With ``with_outputs``, the caller reads the model's outputs too."""
        trainer = self.trainer
        if batch.own_loss is None:
            batch.own_loss = trainer.criterion is None and model.training not in self._usual_in
        inputs, labels = self._inputs(batch, batch.own_loss, with_outputs)
        outputs, penalty = model(**inputs), []
        if trainer.criterion is not None:
            found = trainer.criterion(outputs, labels)
            losses, mask = found if isinstance(found, tuple) else (found, found.new_ones(()))
            if not losses.ndim:
                raise RiskzooError('The criterion returned one number. Give it reduction="none".')
        else:
            losses, mask = label_losses(trainer.model, outputs, labels)
            if reports_auxiliary_loss(outputs) and not batch.own_loss:
                self._usual_in.clear()
                batch.own_loss = True
                return self.run(model, batch, with_outputs)
            if batch.own_loss and mask.any():
                rest = rest_of_own_loss(outputs, losses, mask)
                self._usual_in |= {model.training} if rest is None else set()
                penalty = [] if rest is None else [rest]
        sequences = self._sequences(inputs, labels, losses)
        return batch.examples(losses, mask, sequences, self._averages), penalty, outputs

    def as_rows(self, model: nn.Module, batches: list[MicroBatch]) -> tuple[Any, Any, Any] | None:
        """If each row is one example, return the criterion, the batches and the columns."""
        if not self._averages or model.training not in self._usual_in:
            return None
        pairs, columns = [], []
        for batch in batches:
            inputs, labels = self._inputs(batch)
            tensors = [x for x in inputs.values() if isinstance(x, Tensor)]
            per_row = [*tensors, *batch.sample_columns.values()]
            if not tensors or any(x.shape[:1] != labels.shape[:1] for x in per_row):
                return None
            sequences = self._sequences(inputs, labels, labels)
            if sequences is not None and sequences[-1, -1] >= len(labels):
                return None
            pairs.append((inputs, labels))
            columns.append(batch.row_columns(targets_of(self.trainer.model, labels)[1]))
        return RowLosses(self.trainer.model), pairs, join_columns(columns)

    @property
    def _averages(self) -> bool:
        return self.trainer.criterion is None and not self.trainer.per_token

    def _inputs(
        self, batch: MicroBatch, own_loss: bool = False, with_outputs: bool = False
    ) -> tuple[dict[str, Any], Any]:
        """Return the model's keywords and the labels."""
        inputs = self.trainer._prepare_inputs(batch.inputs)
        names = self.trainer.label_names or ["labels"]
        if missing := [name for name in names if name not in inputs]:
            raise RiskzooError(f"A batch has no {missing[0]!r}. Set label_names to its labels.")
        labels = inputs[names[0]] if len(names) == 1 else tuple(inputs[name] for name in names)
        hidden = () if own_loss or self.gives_labels else names
        shown = {name: value for name, value in inputs.items() if name not in hidden}
        return shown | self.model_keywords(with_outputs), labels

    def _sequences(self, inputs: Mapping[str, Any], labels: Any, losses: Tensor) -> Tensor | None:
        """Number the sequence of each loss, if those belong to tokens."""
        tokens = isinstance(labels, Tensor) and labels.ndim == 2 and not labels.is_floating_point()
        if not tokens or is_encoder_decoder(self.trainer.model):
            return None
        flattened = isinstance(self.trainer.data_collator, DataCollatorWithFlattening)
        if flattened and self._averages and inputs.keys().isdisjoint(MARKERS):
            raise RiskzooError(
                "Nothing in this batch tells where its sequences start. Give "
                "DataCollatorWithFlattening return_position_ids=True."
            )
        if losses.ndim != 2 or len(losses) != len(labels) or losses.size(1) > labels.size(1):
            return None
        # A criterion for the next token may have left out the first label.
        return sequence_numbers(inputs, labels.shape, losses.device)[:, -losses.size(1) :]
