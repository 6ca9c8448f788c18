"""Calling the risk of a batch, and the ways to its gradient that run the model at most once."""

from typing import Any

import torch
from torch import Tensor, nn

from riskzoo_core import RiskzooError, registry, require_gradient
from riskzoo_gradients import replicas
from riskzoo_gradients.batch import Batch
from riskzoo_gradients.distributed import AcrossRanks, across_ranks
from riskzoo_gradients.flat import AnyRisk, flat_risk
from riskzoo_gradients.planner import Planner
from riskzoo_gradients.zero_rows import SkipZeroRows


class Step:
    """One call of ``backward``."""

    __slots__ = ("batch", "columns", "planner", "replicas", "risk", "scaler")

    def __init__(
        self, risk: AnyRisk, batch: Batch, planner: Planner, scaler: Any, columns: dict[str, Any]
    ) -> None:
        self.batch, self.planner, self.scaler, self.columns = batch, planner, scaler, columns
        self.replicas = replicas.replicas_of(batch.model) if planner.replicated else None
        if self.replicas is not None:
            risk = across_ranks(risk, self.replicas.process_group)
        self.risk = risk

    def single_pass(self, watch: bool = False, skip_zeros: bool = False) -> Tensor:
        """The ordinary step. With ``watch``, tell the planner how many rows had weight."""
        losses = self.batch.losses()
        if not watch:
            return self.differentiate(losses, skip_zeros)
        losses.retain_grad()
        value = self.differentiate(losses, skip_zeros)
        self.planner.share = 1.0
        if losses.grad is not None and losses.numel() and not losses.numel() % self.batch.rows:
            self.planner.share = self.rows_that_count(value, losses.grad).float().mean().item()
        return value

    def without_rows(self) -> Tensor:
        """Take part in the other processes' step."""
        if not isinstance(self.risk, AcrossRanks):
            raise RiskzooError("The batch is empty. A risk needs at least one row.")
        model = self.batch.model
        if any(isinstance(module, nn.SyncBatchNorm) for module in model.modules()):
            return self.single_pass()
        if self.replicas is not None:
            replicas.begin_step(self.replicas)
        self.columns = {name: [] for name, values in self.columns.items() if values is not None}
        value, _ = self.weigh(torch.empty(0, device=next(model.parameters()).device))
        if self.replicas is not None:
            backpropagate(replicas.pass_without_rows(self.replicas, model.parameters()))
        return value

    def differentiate(self, losses: Tensor, skip_zeros: bool = False) -> Tensor:
        """Call the risk, backpropagate it and return it detached."""
        value = flat_risk(self.risk, losses, self.columns)
        require_gradient(self.risk, value)
        if value.numel() != 1:
            raise RiskzooError(
                f"{registry.spec_of(self.risk)} must return one number, not the shape "
                f"{tuple(value.shape)}."
            )
        scaled = value if self.scaler is None else self.scaler.scale(value)
        if skip_zeros:
            with SkipZeroRows():
                backpropagate(scaled)
        else:
            backpropagate(scaled)
        return value.detach()

    def weigh(self, losses: Tensor) -> tuple[Tensor, Tensor]:
        """Return the risk and its scaled weights. Parameters of the risk get their gradient."""
        leaf = losses.detach().requires_grad_()
        value = self.differentiate(leaf)
        return value, torch.zeros_like(losses) if leaf.grad is None else leaf.grad.contiguous()

    def rows_that_count(self, value: Tensor, weights: Tensor) -> Tensor:
        """Flag the rows that have weight."""
        # A risk that is not finite spoils the gradient as in a single pass, for a scaler to see.
        return weights.reshape(self.batch.rows, -1).any(1) | ~value.isfinite().reshape(())


def backpropagate(result: Tensor, weights: Tensor | None = None, keep_graph: bool = False) -> None:
    """Run a backward pass outside autocast, which is meant for forward passes only."""
    if torch._C._is_any_autocast_enabled():
        with torch.autocast(result.device.type, enabled=False):
            torch.autograd.backward(result, weights, keep_graph)
    else:
        torch.autograd.backward(result, weights, keep_graph)
