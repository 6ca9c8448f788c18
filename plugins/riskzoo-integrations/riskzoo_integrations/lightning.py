"""Training on a risk with Lightning."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
from torch import Tensor, nn
from torch.optim import Optimizer

from riskzoo_core import RiskFunctional, RiskzooError, registry
from riskzoo_gradients import across_ranks, backward, drop_repeats, score
from riskzoo_integrations.step_risk import StepRisk, own_risk
from riskzoo_integrations.torchmetrics import RiskMetric
from riskzoo_training import trainable_parameters


def risk_loss(
    module: LightningModule,
    risk: RiskFunctional | str,
    model: nn.Module,
    criterion: Callable[..., Tensor],
    inputs: Any,
    targets: Any,
    micro_batch_size: int | None = None,
    **columns: Any,
) -> Tensor:
    """Return the risk of every process's batch, as the loss for ``training_step`` to return.

    The arguments after ``module`` are those of :func:`riskzoo_core.backward`, and so is the speed.
    """
    trainer = module.trainer
    if trainer.accumulate_grad_batches != 1:
        raise RiskzooError(
            f"accumulate_grad_batches={trainer.accumulate_grad_batches} would train on the mean of "
            "each batch's risk, which is another objective. Multiply the loader's batch size by "
            "that number instead, and give the old one as micro_batch_size."
        )
    strategy = trainer.strategy
    replicated = isinstance(strategy, DDPStrategy) and not isinstance(strategy, DeepSpeedStrategy)
    if not replicated and not isinstance(strategy, SingleDeviceStrategy):
        raise RiskzooError(
            f"risk_loss works on one device or with DDP, not with {type(strategy).__name__}. "
            "Return across_ranks(risk)(losses) from training_step instead."
        )
    if getattr(strategy.model, "static_graph", False) is True:
        raise RiskzooError(
            "risk_loss backpropagates inside training_step, which static_graph=True does not "
            "allow. Turn it off, or return across_ranks(risk)(losses) from training_step instead."
        )
    scaler = getattr(trainer.precision_plugin, "scaler", None)
    parameters = [weight for weight in module.parameters() if weight.requires_grad]
    if (own := trainable_parameters(across_ranks(risk).risk)) and not set(own) <= set(parameters):
        raise RiskzooError(
            f"Lightning would not train the parameters of {registry.spec_of(risk)}. Make the risk "
            "a torch.nn.Module and an attribute of your module, and give risk_loss that."
        )

    earlier = _swap_gradients(parameters, [None] * len(parameters))
    objective = across_ranks(risk) if replicated else risk
    value = backward(
        objective, model, criterion, inputs, targets, micro_batch_size, scaler=scaler, **columns
    )
    gradients = _swap_gradients(parameters, earlier)
    if replicated:
        # DDP waits for every parameter, also in a process whose rows did not reach it.
        pairs = zip(parameters, gradients, strict=True)
        gradients = [torch.zeros_like(weight) if g is None else g for weight, g in pairs]
    scale = 1.0 if scaler is None else scaler.scale(torch.ones((), device=value.device))
    loss: Tensor = _KnownGradient.apply(value, gradients, scale, *parameters)
    return loss


def _swap_gradients(parameters: list[nn.Parameter], new: list[Any]) -> list[Any]:
    old = [weight.grad for weight in parameters]
    for weight, gradient in zip(parameters, new, strict=True):
        weight.grad = gradient
    return old


class _KnownGradient(torch.autograd.Function):
    """Hands a finished gradient to Lightning, which then scales, averages and clips as usual."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: list[Any], scale: Any, *_: Tensor) -> Tensor:
        ctx.gradients, ctx.scale = gradients, scale
        return value.clone()

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        factor, gradients = incoming / ctx.scale, ctx.gradients
        del ctx.gradients
        return None, None, None, *(None if g is None else g.mul_(factor) for g in gradients)


class RiskModule(LightningModule):
    """Trains a model on a risk, and logs ``train_risk``, ``val_risk`` and ``test_risk``.

    A batch is ``(inputs, targets)``, or ``(inputs, targets, columns)`` with a dict of the risk's
    keywords such as ``mask``. Rows that ``DistributedSampler`` repeats are left out.

    Args:
        criterion: Returns one loss an example.
        optimizer: Builds the torch optimizer from the parameters.
        micro_batch_size: The most rows in any training pass.
        window: Among how many earlier losses to weigh a step's. By default none, unless a step
            holds a single example or its tail less than one.
        skip_rows: As for :func:`riskzoo_core.backward`.
    """

    def __init__(
        self,
        model: nn.Module,
        criterion: Callable[..., Tensor],
        risk: RiskFunctional | str,
        optimizer: Callable[[Iterable[nn.Parameter]], Optimizer] = torch.optim.Adam,
        micro_batch_size: int | None = None,
        window: int | None = None,
        skip_rows: bool = True,
    ) -> None:
        super().__init__()
        self.model, self.criterion, self.risk = model, criterion, own_risk(risk)
        self.window, self.skip_rows = window, skip_rows
        self._step_risk = StepRisk(self.risk, window)
        self.build_optimizer, self.micro_batch_size = optimizer, micro_batch_size
        self._metrics: dict[int, RiskMetric] = {}

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self.model(*arguments, **keywords)

    def configure_optimizers(self) -> Any:
        return self.build_optimizer(self.parameters())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["risk"] = self._step_risk.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "risk" in checkpoint:
            self._step_risk.load_state_dict(checkpoint["risk"])

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        inputs, targets, columns = _own_rows(batch, batch_idx, self.trainer.train_dataloader)
        if self.risk is not self._step_risk.risk:
            self.risk = own_risk(self.risk)
            self._step_risk = StepRisk(self.risk, self.window)
        options = {"micro_batch_size": self.micro_batch_size, "skip_rows": self.skip_rows}
        loss = risk_loss(
            self, self._step_risk, self.model, self.criterion, inputs, targets, **options, **columns
        )
        self.log("train_risk", loss.detach(), prog_bar=True, batch_size=1)
        return loss

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._record(batch, batch_idx, self.trainer.val_dataloaders, dataloader_idx)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._record(batch, batch_idx, self.trainer.test_dataloaders, dataloader_idx)

    def on_validation_epoch_end(self) -> None:
        self._report("val_risk")

    def on_test_epoch_end(self) -> None:
        self._report("test_risk")

    def _record(self, batch: Any, batch_idx: int, loaders: Any, number: int) -> None:
        inputs, targets, columns = _own_rows(batch, batch_idx, loaders, number)
        if number not in self._metrics:
            self._metrics[number] = RiskMetric(self.risk).to(self.device)
        scored = score(self.model, self.criterion, inputs, targets, **columns)
        if inputs is not batch[0] and not scored["losses"].numel():
            # A sharded model exchanges weights in every pass, so no process may leave one out.
            score(self.model, self.criterion, *batch[:2])
        self._metrics[number].update(**scored)

    def _report(self, name: str) -> None:
        for number, metric in self._metrics.items():
            suffix = f"/dataloader_idx_{number}" if len(self._metrics) > 1 else ""
            value = metric.compute()
            self.log(name + suffix, value, prog_bar=True, sync_dist=True, add_dataloader_idx=False)
        self._metrics.clear()


def _own_rows(batch: Any, batch_idx: int, loaders: Any, number: int = 0) -> Any:
    """Return the inputs, targets and columns of a batch, without the sampler's padding."""
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise RiskzooError("A batch must be (inputs, targets) or (inputs, targets, columns).")
    loaders = list(loaders.values()) if isinstance(loaders, dict) else loaders
    loader = loaders[number] if isinstance(loaders, tuple | list) else loaders
    inputs, targets, columns = batch if len(batch) == 3 else (*batch, {})
    return drop_repeats([inputs, targets, columns], loader, batch_idx)
