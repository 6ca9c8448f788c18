"""The ways to the gradient of one batch."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from riskzoo_core import registry
from riskzoo_core.errors import RiskzooError
from riskzoo_core.training.distributed import AcrossRanks, across_ranks
from riskzoo_core.training.gradient import replicas
from riskzoo_core.training.gradient.batch import Batch, agree, split_evenly, tensors_in
from riskzoo_core.training.gradient.planner import Planner, chunk_size
from riskzoo_core.training.gradient.probe import Profile
from riskzoo_core.training.gradient.snapshot import Snapshot
from riskzoo_core.training.gradient.zero_rows import SkipZeroRows
from riskzoo_core.weights import AnyRisk, flat_risk, require_gradient

# A model that calls squeeze() goes wrong on a single row.
_FEWEST_ROWS = 2


class Step:
    """One call of ``backward``. Each public method adds to ``.grad`` and returns the risk."""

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
            return self._differentiate(losses)
        losses.retain_grad()
        value = self._differentiate(losses, skip_zeros)
        self.planner.share = 1.0
        if losses.grad is not None and not losses.numel() % self.batch.rows:
            self._rows_that_count(value, losses.grad.reshape(self.batch.rows, -1))
        return value

    def without_rows(self) -> Tensor:
        """Take part in the other processes' step."""
        if not isinstance(self.risk, AcrossRanks):
            raise RiskzooError("The batch is empty. A risk needs at least one row.")
        model = self.batch.model
        if any(isinstance(module, nn.SyncBatchNorm) for module in model.modules()):
            return self.single_pass()
        self._begin()
        device = next(model.parameters()).device
        self.columns = {name: [] for name, values in self.columns.items() if values is not None}
        value, _ = self._weigh(torch.empty(0, device=device))
        if self.replicas is not None:
            _backpropagate(replicas.pass_without_rows(self.replicas, model.parameters()))
        return value

    def tail_only(self, profile: Profile) -> Tensor:
        """Find the weights without gradients, then backpropagate the rows that have any."""
        batch = self.batch
        self._begin()
        # Losses from chunks might have to be taken back, which other processes would not expect.
        size = batch.rows if isinstance(self.risk, AcrossRanks) else chunk_size(batch, profile)
        before = self._snapshot(profile)
        chunks = split_evenly(torch.arange(batch.rows), size)
        losses = (
            self._first_pass(chunks, profile)
            if len(chunks) == 1
            else self._witnessed(chunks, profile)
        )
        if losses is None or before.changed():
            profile.independent = False
            before.restore()
            return self.single_pass()

        value, weights = self._weigh(losses)
        if losses.numel() % batch.rows == 0:
            rows = self._rows_that_count(value, weights.reshape(batch.rows, -1))
            if self._backpropagate_rows(rows, losses, weights, profile, last=True):
                return value
        profile.independent = False
        whole = batch.losses()
        if len(chunks) > 1 and not agree(losses, whole, profile.tolerance):
            return self._differentiate(whole)
        _backpropagate(whole, weights.reshape(whole.shape))
        return value

    def micro_batches(self, size: int, profile: Profile) -> Tensor:
        """Find the weights, then backpropagate them, with at most ``size`` rows in any pass."""
        self._begin()
        chunks = split_evenly(torch.arange(self.batch.rows), size)
        before = self._snapshot(profile)
        parts = self._losses_of(chunks, profile)
        if profile.independent and (before.changed() or not _in_rows(parts, chunks)):
            profile.independent = False
        losses = _joined(parts)
        value, weights = self._weigh(losses)

        if profile.independent:
            by_row = weights.reshape(self.batch.rows, -1)
            groups = split_evenly(
                self._rows_that_count(value, by_row, min(size, _FEWEST_ROWS)), size
            )
            for rows in groups:
                if not self._backpropagate_rows(rows, losses, weights, profile, rows is groups[-1]):
                    break
                by_row[rows] = 0
            else:
                return value
            profile.independent = False

        # A risk may draw random numbers too, which the next step must not draw again.
        after = Snapshot([], self.batch.first.device)
        before.restore()
        self._replay(chunks, parts, weights, profile)
        after.restore_random()
        return value

    def _replay(
        self, chunks: Sequence[Tensor], parts: list[Tensor], weights: Tensor, profile: Profile
    ) -> None:
        shares = weights.reshape(-1).split([part.numel() for part in parts])
        repeated = []
        for rows, part, share in zip(chunks, parts, shares, strict=True):
            with self._averaging(rows is chunks[-1]):
                losses = self.batch.take(rows).losses()
                repeated.append(agree(part, losses, profile.tolerance))
                if losses.numel() != share.numel():
                    break
                _backpropagate(
                    losses, share.reshape(losses.shape), self._keeps_graph(rows is chunks[-1])
                )
            del losses
        if not all(repeated):
            raise RiskzooError(
                "The model gave other losses when a micro-batch was repeated, so this gradient is "
                "wrong. Keep its generators and state in attributes or buffers of its modules, or "
                "leave out micro_batch_size."
            )

    def _first_pass(self, chunks: Sequence[Tensor], profile: Profile) -> Tensor:
        return _joined(self._losses_of(chunks, profile))

    def _witnessed(self, chunks: Sequence[Tensor], profile: Profile) -> Tensor | None:
        """Compute the first row again in the last chunk. Return None if its losses differ there."""
        chunks = [*chunks[:-1], torch.cat([chunks[-1], chunks[0][:1]])]
        parts = self._losses_of(chunks, profile)
        if not _in_rows(parts, chunks):
            return None
        losses = _joined(parts)
        width = len(losses) // (self.batch.rows + 1)
        same = agree(losses[:width], losses[-width:], profile.tolerance)
        return losses[:-width] if same else None

    def _losses_of(self, chunks: Sequence[Tensor], profile: Profile) -> list[Tensor]:
        # Kernels chosen without gradients may draw other random numbers than the replay will.
        with self._averaging(False), torch.set_grad_enabled(not profile.independent):
            turned = profile.channels_last and profile.independent
            parts = [self.batch.take(rows, turned).losses().detach().clone() for rows in chunks]
        # Weights that autocast cached without gradients would get none in the next pass.
        torch.clear_autocast_cache()
        if len(chunks) > 1 and any(
            part.ndim > 1 and len(part) != len(rows)
            for part, rows in zip(parts, chunks, strict=True)
        ):
            raise RiskzooError(
                f"The criterion returned the shape {tuple(parts[0].shape)} for {len(chunks[0])} "
                "rows. To be split, a batch needs its rows in the first dimension."
            )
        return parts

    def _backpropagate_rows(
        self, rows: Tensor, losses: Tensor, weights: Tensor, profile: Profile, last: bool
    ) -> bool:
        """Recompute some rows and backpropagate them, unless their losses come out otherwise."""
        count = self.batch.rows
        with self._averaging(last):
            again = self.batch.take(rows).losses()
            if not agree(losses.reshape(count, -1)[rows], again, profile.tolerance):
                return False
            if last and self.replicas is not None:
                again = again + replicas.zero_from(replicas.awaited_parameters(self.replicas))
            share = weights.reshape(count, -1)[rows].reshape(again.shape)
            _backpropagate(again, share, self._keeps_graph(last))
        return True

    def _rows_that_count(self, value: Tensor, by_row: Tensor, fewest: int = _FEWEST_ROWS) -> Tensor:
        # A risk that is not finite spoils the gradient as in a single pass, for a scaler to see.
        counts = (by_row != 0).any(1) | ~value.isfinite().reshape(())
        rows = counts.nonzero()[:, 0]
        self.planner.share = len(rows) / len(counts)
        if len(rows) < fewest:
            rows = counts.to(torch.int8).argsort(descending=True, stable=True)[:fewest]
        return rows

    def _weigh(self, losses: Tensor) -> tuple[Tensor, Tensor]:
        """Return the risk and its scaled weights. Parameters of the risk get their gradient."""
        leaf = losses.detach().requires_grad_()
        value = self._differentiate(leaf)
        return value, torch.zeros_like(losses) if leaf.grad is None else leaf.grad.contiguous()

    def _differentiate(self, losses: Tensor, skip_zeros: bool = False) -> Tensor:
        value = flat_risk(self.risk, losses, self.columns)
        require_gradient(self.risk, value)
        if value.numel() != 1:
            raise RiskzooError(
                f"{registry.spec_of(self.risk)} must return one number, not the shape "
                f"{tuple(value.shape)}."
            )
        scaled = value if self.scaler is None else self.scaler.scale(value)
        with SkipZeroRows() if skip_zeros else nullcontext():
            _backpropagate(scaled)
        return value.detach()

    def _snapshot(self, profile: Profile) -> Snapshot:
        owners = [replicas.unwrapped(self.batch.model), self.batch.criterion]
        return Snapshot(owners, self.batch.first.device, profile.overwrites)

    def _keeps_graph(self, last: bool) -> bool:
        """Inputs that come from another network share its graph among the micro-batches."""
        given = tensors_in((self.batch.inputs, self.batch.targets))
        return not last and any(tensor.grad_fn is not None for tensor in given)

    def _begin(self) -> None:
        if self.replicas is not None:
            replicas.begin_step(self.replicas)

    def _averaging(self, wanted: bool) -> AbstractContextManager[Any]:
        return nullcontext() if wanted or self.replicas is None else self.replicas.no_sync()


def _in_rows(parts: Sequence[Tensor], chunks: Sequence[Tensor]) -> bool:
    """Tell whether every row has the same number of losses."""
    widths = {divmod(part.numel(), len(rows)) for part, rows in zip(parts, chunks, strict=True)}
    return len(widths) == 1 and parts[0].numel() > 0 and not widths.pop()[1]


def _joined(parts: list[Tensor]) -> Tensor:
    alike = all(part.shape[1:] == parts[0].shape[1:] for part in parts)
    return torch.cat(parts if alike else [part.reshape(-1) for part in parts])


def _backpropagate(result: Tensor, weights: Tensor | None = None, keep_graph: bool = False) -> None:
    if not torch._C._is_any_autocast_enabled():
        result.backward(weights, keep_graph)
        return
    # Autocast is for forward passes: it would also lower the precision of this one's operations.
    with torch.autocast(result.device.type, enabled=False):
        result.backward(weights, keep_graph)
