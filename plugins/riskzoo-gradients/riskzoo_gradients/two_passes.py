"""Cutting a batch into rows, and backpropagating only those that have weight."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from riskzoo_core import RiskzooError
from riskzoo_gradients.batch import Batch, agree, tensors_in, unmarked
from riskzoo_gradients.planner import chunk_size
from riskzoo_gradients.probe import Profile
from riskzoo_gradients.replay import Replay, not_repeated, replay_tolerance
from riskzoo_gradients.replicas import unwrapped
from riskzoo_gradients.step import Step, has_weight

# A model that calls squeeze() goes wrong on a single row.
_FEWEST_ROWS = 2


class TwoPasses:
    """A step that runs the model twice. Each public method adds to ``.grad`` and returns the risk.

    The profile may be out of date, so every step checks that the first pass changed nothing and
    that the second repeats its losses. A model that fails is marked as not independent.
    """

    def __init__(self, step: Step, batch: Batch, profile: Profile) -> None:
        self.step, self.batch, self.profile = step, batch.sharing(profile.shared), profile
        given = tensors_in(unmarked((batch.inputs, batch.targets)))
        attached = any(tensor.grad_fn is not None for tensor in given)
        owners = [unwrapped(batch.model), batch.criterion]
        self.replay = Replay(step, owners, profile.overwrites, keep_graph=attached)
        self.all_rows = torch.arange(batch.rows, device=batch.first.device)

    def tail_only(self) -> Tensor:
        """Give the gradient of a single pass, but backpropagate only the rows that have weight."""
        step, batch, profile = self.step, self.batch, self.profile
        # Losses from chunks might have to be taken back, which other processes would not expect.
        size = batch.rows if step.across_ranks else chunk_size(batch, profile)
        losses = self._losses_of_whole(_split_evenly(self.all_rows, size))
        if losses is None or self.replay.start.changed():
            profile.independent = False
            self.replay.start.restore()
            return step.single_pass(batch)

        value, weights = step.weigh(losses)
        rows = self._tail(value, weights, _FEWEST_ROWS)
        if self._backpropagate_rows(rows, losses, weights, last=True):
            return value
        profile.independent = False
        with step.alone():
            whole = batch.losses()
        repeated = agree(losses, whole, profile.tolerance)
        if not repeated and not step.across_ranks:
            # The risk was given wrong losses, and only a second call can mend that.
            step.take_back()
            return step.differentiate(whole)
        self.replay.backpropagate(True, weights, whole)
        if not repeated:
            raise not_repeated("pass skip_rows=False")
        return value

    def micro_batches(self, size: int, chunks: Sequence[Tensor] = ()) -> Tensor:
        """Give the gradient of the whole batch's risk with at most ``size`` rows in any pass."""
        chunks, profile = chunks or _split_evenly(self.all_rows, size), self.profile
        # Passes with and without gradients may round differently.
        tolerance = profile.tolerance
        if not profile.independent:
            tolerance = replay_tolerance(self.batch.model, self.batch.first.device)
        parts = self._first_pass(chunks)
        if profile.independent and (self.replay.start.changed() or not _in_rows(parts, chunks)):
            profile.independent = False
        losses = _joined(parts)
        value, weights = self.step.weigh(losses)

        if profile.independent:
            groups = _split_evenly(self._tail(value, weights, min(size, _FEWEST_ROWS)), size)
            for rows in groups:
                if not self._backpropagate_rows(rows, losses, weights, last=rows is groups[-1]):
                    break
                # Should a later group fail, the replay adds only what is still missing.
                weights.view(self.batch.rows, -1).index_fill_(0, rows, 0)
            else:
                return value
            profile.independent = False
        self.replay.second_pass(value, weights, tolerance)
        return value

    def _first_pass(self, chunks: Sequence[Tensor]) -> list[Tensor]:
        independent = self.profile.independent
        turned = independent and self.profile.channels_last
        # Kernels chosen without gradients may draw other random numbers than a replay will.
        with torch.set_grad_enabled(not independent):
            parts = self.replay.first_pass([partial(self.batch.losses, r, turned) for r in chunks])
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
            # As a check, the first row runs again in the last chunk, where its losses must recur.
            chunks = [*chunks[:-1], torch.cat([chunks[-1], chunks[0][:1]])]
        parts = self._first_pass(chunks)
        if not _in_rows(parts, chunks):
            return None
        losses = _joined(parts)
        if len(chunks) == 1:
            return losses
        width = len(losses) // (self.batch.rows + 1)
        losses, again = losses[:-width], torch.cat([losses[-width:], losses[width:-width]])
        return losses if agree(losses, again, self.profile.tolerance) else None

    def _tail(self, value: Tensor, weights: Tensor, fewest: int) -> Tensor:
        counts = has_weight(value, weights, self.batch.rows)
        found = int(counts.sum())
        self.step.planner.share = found / len(counts)
        order = counts.to(torch.int8).argsort(descending=True, stable=True)
        return order[:found] if found >= fewest else order[:fewest].sort().values

    def _backpropagate_rows(
        self, rows: Tensor, losses: Tensor, weights: Tensor, last: bool
    ) -> bool:
        """Recompute some rows and backpropagate them, unless their losses come out otherwise."""
        with self.step.alone():
            again = self.batch.losses(rows)
        if not agree(losses.reshape(self.batch.rows, -1)[rows], again, self.profile.tolerance):
            return False
        self.replay.backpropagate(last, weights.reshape(self.batch.rows, -1)[rows], again)
        return True


def _split_evenly(rows: Tensor, most: int) -> tuple[Tensor, ...]:
    """Cut into the fewest parts of at most this size. No short last part upsets batch norm."""
    return rows.tensor_split(max(-(-len(rows) // most), 1))


def _in_rows(parts: Sequence[Tensor], chunks: Sequence[Tensor]) -> bool:
    """Tell whether every row has the same number of losses."""
    widths = {divmod(part.numel(), len(rows)) for part, rows in zip(parts, chunks, strict=True)}
    return len(widths) == 1 and parts[0].numel() > 0 and not widths.pop()[1]


def _joined(parts: list[Tensor]) -> Tensor:
    alike = all(part.shape[1:] == parts[0].shape[1:] for part in parts)
    return torch.cat(parts if alike else [part.reshape(-1) for part in parts])
