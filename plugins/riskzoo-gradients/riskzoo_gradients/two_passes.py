"""Cutting a batch into rows, and backpropagating only those that have weight."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch import Tensor

from riskzoo_core import RiskzooError
from riskzoo_gradients.batch import Batch, agree, tensors_in, unmarked
from riskzoo_gradients.dropout import RowDropout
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
        repeats_dropout = profile.independent and profile.dropout
        self.dropout = RowDropout(unwrapped(batch.model)) if repeats_dropout else None

    def tail_only(self) -> Tensor:
        """Give the gradient of a single pass, but backpropagate only the rows that have weight."""
        step, batch, profile = self.step, self.batch, self.profile
        # Losses from chunks might have to be taken back, which other processes would not expect.
        size = batch.rows if step.across_ranks else chunk_size(batch, profile)
        losses = self._losses_of_whole(_split_evenly(self.all_rows, size))
        if losses is None or self._left_a_trace():
            profile.independent = False
            self.replay.start.restore()
            return step.single_pass(batch)

        value, weights = step.weigh(losses)
        if self._backpropagate_tail(value, losses, weights, [batch.rows], batch.rows):
            return value
        profile.independent = False
        self.replay.rewind(0)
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
        if self.dropout is not None or not profile.independent:
            tolerance = replay_tolerance(self.batch.model, self.batch.first.device)
        parts = self._first_pass(chunks)
        if profile.independent and (self._left_a_trace() or not _in_rows(parts, chunks)):
            profile.independent = False
            if self.dropout is not None:
                # A replay draws the same numbers for sure only if both passes have gradients.
                self.dropout = None
                self.replay.start.restore()
                parts = self._first_pass(chunks)
        losses = _joined(parts)
        value, weights = self.step.weigh(losses)

        if profile.independent:
            if self._backpropagate_tail(value, losses, weights, [*map(len, chunks)], size):
                return value
            profile.independent = False
        self.replay.second_pass(value, weights, tolerance)
        return value

    def _first_pass(self, chunks: Sequence[Tensor]) -> list[Tensor]:
        independent = self.profile.independent
        turned = independent and self.profile.channels_last

        def losses_of(rows: Tensor) -> Tensor:
            with nullcontext() if self.dropout is None else self.dropout.among(len(rows)):
                return self.batch.losses(rows, turned)

        # Kernels chosen without gradients may draw other random numbers than a replay will.
        with torch.set_grad_enabled(not independent):
            parts = self.replay.first_pass([partial(losses_of, rows) for rows in chunks])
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

    def _left_a_trace(self) -> bool:
        """Tell whether the first pass did what a pass on fewer rows could not repeat."""
        if self.dropout is None:
            return self.replay.start.changed()
        return not self.dropout.fits or self.replay.start.changed(random=False)

    def _backpropagate_tail(
        self, value: Tensor, losses: Tensor, weights: Tensor, sizes: list[int], most: int
    ) -> bool:
        """Recompute the rows that have weight and backpropagate them, while their losses recur.

        Args:
            sizes: The rows in each chunk of the first pass. Rows that share dropout stay together.
            most: The most rows in a pass.
        """
        counts = has_weight(value, weights, self.batch.rows)
        self.step.planner.share = int(counts.sum()) / len(counts)
        fewest = min(most, _FEWEST_ROWS)
        if self.dropout is None:
            groups = [(0, rows) for rows in _split_evenly(_flagged(counts, fewest), most)]
        else:
            chunks = counts.split(sizes)
            numbers = [n for n, chunk in enumerate(chunks) if chunk.any()] or [0]
            groups = [(n, _flagged(chunks[n], fewest)) for n in numbers]
        losses, weights = (x.reshape(self.batch.rows, -1) for x in (losses, weights))
        for n, places in groups:
            rows, last = places + sum(sizes[:n]), places is groups[-1][1]
            # A checkpointed layer draws its dropout once more in the backward pass.
            with self._same_dropout(n, sizes[n], places):
                with self.step.alone():
                    again = self.batch.losses(rows)
                fits = self.dropout is None or (self.dropout.fits and self.replay.drew_as(n))
                if not fits or not agree(losses[rows], again, self.profile.tolerance):
                    return False
                self.replay.backpropagate(last, weights[rows], again)
            # Should a later group fail, the replay adds only what is still missing.
            weights.index_fill_(0, rows, 0)
        return True

    @contextmanager
    def _same_dropout(self, n: int, size: int, places: Tensor) -> Iterator[None]:
        if self.dropout is None:
            yield
            return
        end = self.replay.start.random_state()
        self.replay.rewind(n)
        with self.dropout.among(size, places):
            yield
        self.replay.start.restore_random(end)


def _flagged(flags: Tensor, fewest: int) -> Tensor:
    """Return the places of the flags in rising order, with others if they are too few."""
    order = flags.to(torch.int8).argsort(descending=True, stable=True)
    return order[: max(int(flags.sum()), fewest)].sort().values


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
