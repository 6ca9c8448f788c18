"""Calling the risk of a batch, and the ways to its gradient that run the model at most once."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from riskzoo_core import RiskzooError, registry, require_gradient
from riskzoo_gradients.batch import Batch
from riskzoo_gradients.distributed import AcrossRanks, across_ranks
from riskzoo_gradients.flat import AnyRisk, flat_risk
from riskzoo_gradients.planner import planner_of
from riskzoo_gradients.replicas import (
    as_output,
    awaited_parameters,
    find_replicas,
    unknown_wrapper,
    zero_from,
)
from riskzoo_gradients.trace import Exchanges
from riskzoo_gradients.zero_rows import SkipZeroRows


class Step:
    """One call of ``backward`` or ``accumulate``."""

    __slots__ = ("_value", "across_ranks", "columns", "planner", "replicas", "risk", "scaler")

    def __init__(
        self, risk: AnyRisk | str, model: nn.Module, scaler: Any, columns: dict[str, Any]
    ) -> None:
        if not torch.is_grad_enabled():
            raise RiskzooError("backward needs gradients. Call it outside torch.no_grad().")
        self.planner, self.scaler, self.columns = planner_of(model), scaler, columns
        self.risk = registry.as_risk(risk)
        self.replicas = find_replicas(model) if self.planner.replicated else None
        if self.replicas is not None:
            self.risk = across_ranks(self.risk, self.replicas.process_group)
        self.across_ranks = isinstance(self.risk, AcrossRanks)

    def single_pass(self, batch: Batch, watch: bool = False, skip_zeros: bool = False) -> Tensor:
        """The ordinary step. With ``watch``, tell the planner how many rows had weight."""
        losses = batch.losses()
        if not watch:
            return self.differentiate(losses, skip_zeros)
        losses.retain_grad()
        value = self.differentiate(losses, skip_zeros)
        self.planner.share = 1.0
        if losses.grad is not None and losses.numel() and not losses.numel() % batch.rows:
            self.planner.share = has_weight(value, losses.grad, batch.rows).float().mean().item()
        return value

    def without_rows(self, batch: Batch) -> Tensor:
        """Take part in the other processes' step without the model, as many fail on no rows."""
        if not self.across_ranks:
            raise RiskzooError("The batch is empty. A risk needs at least one row.")
        if any(isinstance(module, nn.SyncBatchNorm) for module in batch.model.modules()):
            return self.single_pass(batch)
        self.begin()
        self.columns = {name: [] for name, values in self.columns.items() if values is not None}
        value, _ = self.weigh(torch.empty(0, device=next(batch.model.parameters()).device))
        if self.replicas is not None:
            self.backpropagate(zero_from(batch.model.parameters()), last=True)
        return value

    def differentiate(
        self, losses: Tensor, skip_zeros: bool = False, keep_graph: bool = False
    ) -> Tensor:
        """Call the risk, backpropagate it and return it detached."""
        value = flat_risk(self.risk, losses, self.columns)
        require_gradient(self.risk, value)
        if value.ndim and value.numel() != 1:
            raise RiskzooError(
                f"{registry.spec_of(self.risk)} must return one number, not the shape "
                f"{tuple(value.shape)}."
            )
        if keep_graph:
            self._value = value
        with SkipZeroRows() if skip_zeros else nullcontext():
            self._backward(self.scaled(value), keep_graph)
        return value.detach()

    def weigh(self, losses: Tensor) -> tuple[Tensor, Tensor]:
        """Return the risk and its scaled weights. Parameters of the risk get their gradient."""
        leaf = losses.detach().requires_grad_()
        value = self.differentiate(leaf, keep_graph=True)
        return value, torch.zeros_like(losses) if leaf.grad is None else leaf.grad.contiguous()

    def take_back(self) -> None:
        """Remove the gradient that :meth:`weigh` gave the parameters of the risk."""
        self._backward(-self.scaled(self._value))

    def scaled(self, value: Tensor) -> Tensor:
        return value if self.scaler is None else self.scaler.scale(value)

    def begin(self) -> None:
        """Broadcast DDP's buffers and rebuild its buckets, as a process making one pass does."""
        self._require_internals()
        if self.replicas is not None:
            with self.alone():
                as_output(self.replicas, torch.zeros(()))

    def alone(self) -> AbstractContextManager[Any]:
        """After :meth:`begin`, passes in this context exchange nothing with other processes."""
        return nullcontext() if self.replicas is None else self.replicas.no_sync()

    def backpropagate(self, total: Tensor, last: bool, keep_graph: bool = False) -> None:
        """Backpropagate what was computed alone. The last call averages over the processes."""
        if last and self.replicas is not None:
            total = as_output(self.replicas, total + zero_from(awaited_parameters(self.replicas)))
        with nullcontext() if last else self.alone():
            self._backward(total, keep_graph and not last)

    def _backward(self, result: Tensor, keep_graph: bool = False) -> None:
        """Run a backward pass outside autocast, which is meant for forward passes only."""
        kind = "cpu" if result.is_cpu else result.device.type
        if torch.is_autocast_enabled(kind):
            with torch.autocast(kind, enabled=False):
                self._backward(result, keep_graph)
        elif self.across_ranks or not self.planner.has_peers:
            torch.autograd.backward(result, None, keep_graph)
        else:
            # Each process takes the risk of its own rows, which is wrong if they share gradients.
            self._require_internals()
            with Exchanges() as exchanges:  # type: ignore[no-untyped-call]
                torch.autograd.backward(result, None, keep_graph)
            if exchanges.seen:
                raise unknown_wrapper("shares its gradient with other processes in another way")

    def _require_internals(self) -> None:
        if self.planner.missing:
            raise RiskzooError(
                f"This step needs {self.planner.missing}, which torch {torch.__version__} lacks. "
                "Upgrade riskzoo, or take each step in one batch, with rows and DDP in every "
                "process."
            )


def has_weight(value: Tensor, weights: Tensor, rows: int) -> Tensor:
    """Flag the rows that count in the gradient."""
    # A risk that is not finite spoils the gradient as in a single pass, for a scaler to see.
    return weights.reshape(rows, -1).any(1) | ~value.isfinite().reshape(())
