"""Finding the weights in one pass, and backpropagating them in a second."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from riskzoo_core import RiskzooError
from riskzoo_gradients import replicas
from riskzoo_gradients.batch import agree, split_evenly, tensors_in
from riskzoo_gradients.distributed import AcrossRanks
from riskzoo_gradients.planner import chunk_size
from riskzoo_gradients.probe import Profile
from riskzoo_gradients.snapshot import Snapshot
from riskzoo_gradients.step import Step, backpropagate

# A model that calls squeeze() goes wrong on a single row.
_FEWEST_ROWS = 2


class TwoPasses:
    """A step that runs the model twice. Each public method adds to ``.grad`` and returns the risk.

    The profile may be out of date, so every step checks that the first pass changed nothing and
    that the second repeats its losses. A model that fails is marked as not independent.
    """

    def __init__(self, step: Step, profile: Profile) -> None:
        self.step, self.batch, self.profile = step, step.batch, profile
        if step.replicas is not None:
            replicas.begin_step(step.replicas)
        device = self.batch.first.device
        owners = [replicas.unwrapped(self.batch.model), self.batch.criterion]
        self.start = Snapshot(owners, device, profile.overwrites)
        self.all_rows = torch.arange(self.batch.rows, device=device)

    def tail_only(self) -> Tensor:
        """Give the gradient of a single pass, but backpropagate only the rows that have weight."""
        step, batch, profile = self.step, self.batch, self.profile
        # Losses from chunks might have to be taken back, which other processes would not expect.
        size = batch.rows if isinstance(step.risk, AcrossRanks) else chunk_size(batch, profile)
        losses = self._losses_of_whole(split_evenly(self.all_rows, size))
        if losses is None or self.start.changed():
            profile.independent = False
            self.start.restore()
            return step.single_pass()

        value, weights = step.weigh(losses)
        rows = self._tail(value, weights, _FEWEST_ROWS)
        if self._backpropagate_rows(rows, losses, weights, last=True):
            return value
        profile.independent = False
        whole = batch.losses()
        if size < batch.rows and not agree(losses, whole, profile.tolerance):
            # The risk was given wrong losses, and only a second call can mend that.
            return step.differentiate(whole)
        backpropagate(whole, weights.reshape(whole.shape))
        return value

    def micro_batches(self, size: int) -> Tensor:
        """Give the gradient of the whole batch's risk with at most ``size`` rows in any pass."""
        chunks = split_evenly(self.all_rows, size)
        parts = self._first_pass(chunks)
        if self.profile.independent and (self.start.changed() or not _in_rows(parts, chunks)):
            self.profile.independent = False
        losses = _joined(parts)
        value, weights = self.step.weigh(losses)

        if self.profile.independent:
            groups = split_evenly(self._tail(value, weights, min(size, _FEWEST_ROWS)), size)
            for rows in groups:
                if not self._backpropagate_rows(rows, losses, weights, last=rows is groups[-1]):
                    break
                # Should a later group fail, the replay adds only what is still missing.
                weights.view(self.batch.rows, -1).index_fill_(0, rows, 0)
            else:
                return value
            self.profile.independent = False
        self._replay(chunks, parts, weights)
        return value

    def _first_pass(self, chunks: Sequence[Tensor]) -> list[Tensor]:
        independent = self.profile.independent
        turned = independent and self.profile.channels_last
        # Kernels chosen without gradients may draw other random numbers than a replay will.
        with self._averaging(False), torch.set_grad_enabled(not independent):
            parts = [self.batch.take(rows, turned).losses().detach().clone() for rows in chunks]
        # Weights that autocast cached without gradients would get none in the next pass.
        torch.clear_autocast_cache()
        for part, rows in zip(parts, chunks, strict=True):
            if len(chunks) > 1 and part.ndim > 1 and len(part) != len(rows):
                raise RiskzooError(
                    f"The criterion returned the shape {tuple(part.shape)} for {len(rows)} rows. "
                    "To be split, a batch needs its rows in the first dimension."
                )
        return parts

    def _losses_of_whole(self, chunks: Sequence[Tensor]) -> Tensor | None:
        """Return the losses of a single pass, or None if the chunks may have changed them."""
        if len(chunks) > 1:
            # The first row is a witness: it must have the same losses in the last chunk.
            chunks = [*chunks[:-1], torch.cat([chunks[-1], chunks[0][:1]])]
        parts = self._first_pass(chunks)
        if not _in_rows(parts, chunks):
            return None
        if len(chunks) == 1:
            return parts[0]
        losses = _joined(parts)
        width = len(losses) // (self.batch.rows + 1)
        same = agree(losses[:width], losses[-width:], self.profile.tolerance)
        return losses[:-width] if same else None

    def _tail(self, value: Tensor, weights: Tensor, fewest: int) -> Tensor:
        counts = self.step.rows_that_count(value, weights)
        rows = counts.nonzero()[:, 0]
        self.step.planner.share = len(rows) / len(counts)
        if len(rows) < fewest:
            return counts.to(torch.int8).argsort(descending=True, stable=True)[:fewest]
        return rows

    def _backpropagate_rows(
        self, rows: Tensor, losses: Tensor, weights: Tensor, last: bool
    ) -> bool:
        """Recompute some rows and backpropagate them, unless their losses come out otherwise."""
        count = self.batch.rows
        with self._averaging(last):
            again = self.batch.take(rows).losses()
            if not agree(losses.reshape(count, -1)[rows], again, self.profile.tolerance):
                return False
            if last and self.step.replicas is not None:
                again = again + replicas.zero_from(replicas.awaited_parameters(self.step.replicas))
            share = weights.reshape(count, -1)[rows].reshape(again.shape)
            backpropagate(again, share, self._keeps_graph(last))
        return True

    def _replay(self, chunks: Sequence[Tensor], parts: list[Tensor], weights: Tensor) -> None:
        """Repeat the first pass from its starting state, so that buffers end as it left them."""
        # A risk may draw random numbers too, which the next step must not draw again.
        end = Snapshot([], self.batch.first.device)
        self.start.restore()
        shares = weights.reshape(-1).split([part.numel() for part in parts])
        repeated = []
        for rows, part, share in zip(chunks, parts, shares, strict=True):
            last = rows is chunks[-1]
            with self._averaging(last):
                losses = self.batch.take(rows).losses()
                repeated.append(agree(part, losses, self.profile.tolerance))
                if losses.numel() != share.numel():
                    break
                backpropagate(losses, share.reshape(losses.shape), self._keeps_graph(last))
            del losses
        end.restore_random()
        if not all(repeated):
            raise RiskzooError(
                "The model gave other losses when a micro-batch was repeated, so this gradient is "
                "wrong. Keep its generators and state in attributes or buffers of its modules, or "
                "leave out micro_batch_size."
            )

    def _keeps_graph(self, last: bool) -> bool:
        """Inputs that come from another network share its graph among the micro-batches."""
        given = tensors_in((self.batch.inputs, self.batch.targets))
        return not last and any(tensor.grad_fn is not None for tensor in given)

    def _averaging(self, wanted: bool) -> AbstractContextManager[Any]:
        wrapper = self.step.replicas
        return nullcontext() if wanted or wrapper is None else wrapper.no_sync()


def _in_rows(parts: Sequence[Tensor], chunks: Sequence[Tensor]) -> bool:
    """Tell whether every row has the same number of losses."""
    widths = {divmod(part.numel(), len(rows)) for part, rows in zip(parts, chunks, strict=True)}
    return len(widths) == 1 and parts[0].numel() > 0 and not widths.pop()[1]


def _joined(parts: list[Tensor]) -> Tensor:
    alike = all(part.shape[1:] == parts[0].shape[1:] for part in parts)
    return torch.cat(parts if alike else [part.reshape(-1) for part in parts])
