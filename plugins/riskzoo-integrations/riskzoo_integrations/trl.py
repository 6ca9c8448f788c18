"""TRL's trainers for supervised fine-tuning and preferences, on a risk."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from trl import DPOTrainer, SFTTrainer  # type: ignore[attr-defined]

from riskzoo_core import RiskzooError
from riskzoo_gradients import join_columns
from riskzoo_integrations.transformers.micro_batch import MicroBatch
from riskzoo_integrations.transformers.scorer import Scored, Scorer
from riskzoo_integrations.transformers.trainer import RiskTrainer

# These losses sort the pairs of a batch against one another.
_MIXING_PAIRS = {"aot", "aot_unpaired"}
_dpo_loss: Any = DPOTrainer.compute_loss


class _FusedScorer(Scorer):
    """Calls the model as ``SFTTrainer`` does, which spares the memory of the logits."""

    def __init__(self, trainer: Any) -> None:
        super().__init__(trainer)
        if trainer.args.loss_type != "nll":
            raise RiskzooError(
                f"loss_type={trainer.args.loss_type!r} weighs the tokens itself. Use 'nll', or "
                "give a criterion(outputs, labels) that returns one loss an example."
            )

    @property
    def gives_labels(self) -> bool:
        return self.trainer.criterion is None

    def model_keywords(self, with_outputs: bool) -> dict[str, Any]:
        trainer, keywords = self.trainer, dict[str, Any](use_cache=False)
        if trainer.criterion is None:
            keywords["fused_lm_head"] = not with_outputs
            if trainer.aux_loss_enabled:
                keywords["output_router_logits"] = True
                keywords["router_aux_loss_coef"] = trainer.router_aux_loss_coef
        return keywords


class _PairScorer(Scorer):
    """Asks ``DPOTrainer`` for the loss of one pair at a time, as it tells only a batch's mean."""

    def __init__(self, trainer: Any) -> None:
        super().__init__(trainer)
        if trainer.per_token or trainer.criterion is not None:
            raise RiskzooError("Each pair is one example. Leave out per_token and criterion.")
        if _MIXING_PAIRS.intersection(trainer.loss_types):
            raise RiskzooError("Under aot a pair has no loss of its own. Use another loss_type.")
        if trainer._is_vision_dataset:
            raise RiskzooError("RiskDPOTrainer takes pairs of texts, without images.")

    def split(self, batch: MicroBatch) -> list[MicroBatch]:
        count = len(batch.inputs["input_ids"]) // 2
        real = count * batch.real // batch.size
        # The chosen texts come first and then the rejected, so a pair is every count-th row.
        return [
            MicroBatch(
                {name: values[pair::count] for name, values in batch.inputs.items()},
                {name: values[pair::count] for name, values in batch.sample_columns.items()},
                real=int(pair < real),
            )
            for pair in range(count)
        ]

    def run(self, model: nn.Module, batch: MicroBatch, with_outputs: bool = False) -> Scored:
        pairs, outputs = self.split(batch), None
        losses = [self._loss(model, pair, batch.repeated) for pair in pairs]
        batch.columns, batch.repeated = join_columns([pair.columns for pair in pairs]), True
        if with_outputs:
            with self._alone(silent=True):
                _, outputs = _dpo_loss(self.trainer, model, batch.inputs, True)
        return torch.cat(losses), [], outputs

    def _loss(self, model: nn.Module, pair: MicroBatch, repeated: bool) -> Tensor:
        with self._alone(silent=repeated or not pair.real):
            loss = _dpo_loss(self.trainer, model, pair.inputs).reshape(1)
        return pair.examples(loss, torch.ones_like(loss), None, averaged=False)

    @contextmanager
    def _alone(self, silent: bool) -> Iterator[None]:
        """Keep TRL's metrics within this process, as each repeats its own number of pairs."""
        trainer, accelerator = self.trainer, self.trainer.accelerator
        records = trainer._metrics, trainer._total_train_tokens
        accelerator.gather = accelerator.gather_for_metrics = torch.atleast_1d
        if silent:
            trainer._metrics = defaultdict(lambda: defaultdict(list))
        try:
            yield
        finally:
            del accelerator.gather, accelerator.gather_for_metrics
            if silent:
                trainer._metrics, trainer._total_train_tokens = records


class RiskSFTTrainer(RiskTrainer, SFTTrainer):
    """TRL's ``SFTTrainer`` with the further arguments of :class:`RiskTrainer`."""

    _scorer_class = _FusedScorer


class RiskDPOTrainer(RiskTrainer, DPOTrainer):
    """TRL's ``DPOTrainer`` with the further arguments of :class:`RiskTrainer`.

    Each pair is an example, with the loss that ``DPOTrainer`` gives it in a batch of its own.
    """

    _scorer_class = _PairScorer
