"""Running micro-batches once to find their weights, and again to backpropagate them."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from riskzoo_core import RiskzooError
from riskzoo_gradients.batch import agree
from riskzoo_gradients.snapshot import Snapshot
from riskzoo_gradients.step import Step, has_weight


class Replay:
    """Two passes over the same micro-batches, with the same random numbers and state.

    Args:
        owners, parameters: What a pass may change, as for :class:`Snapshot`.
        keep_graph: Whether the micro-batches share a graph, as inputs from another network do.
    """

    def __init__(
        self, step: Step, owners: list[object], parameters: bool = False, keep_graph: bool = False
    ) -> None:
        step.begin()
        self.step, self.keep_graph = step, keep_graph
        self._snapshot = partial(Snapshot, owners, parameters)
        self.start = self._snapshot()

    def first_pass(self, parts: Sequence[Callable[[], Tensor]]) -> list[Tensor]:
        """Return the detached losses of each micro-batch."""
        self._parts, self._random, self._losses = parts, [], []
        with self.step.alone():
            for part in parts:
                # One graph is alive at a time, and the last one is kept to spare its repeat.
                self._newest: Tensor | None = None
                self._random.append(self.start.random_state())
                self._newest = part()
                self._losses.append(self._newest.detach().clone())
        # Weights that autocast cached without gradients would get none in the next pass.
        torch.clear_autocast_cache()
        return self._losses

    def second_pass(self, value: Tensor, weights: Tensor, tolerance: float) -> None:
        """Backpropagate the weights, and leave all state as the first pass left it."""
        shares = weights.reshape(-1).split([losses.numel() for losses in self._losses])
        # A micro-batch without weight is repeated only for the state that it leaves to later ones.
        stateful = self.start.changed(random=False)
        *earlier, final = range(len(shares))
        due = [n for n in earlier if stateful or has_weight(value, shares[n], 1)]
        if self._newest is not None and self._newest.requires_grad:
            self.backpropagate(self._newest, shares[final], last=not due)
        else:
            due.append(final)
        self._newest, end, repeated = None, self._snapshot(), []
        self.start.restore()
        for n in due:
            self.start.restore_random(self._random[n])
            with self.step.alone():
                losses = self._parts[n]()
            repeated.append(agree(self._losses[n], losses, tolerance))
            if losses.numel() != shares[n].numel():
                break
            self.backpropagate(losses, shares[n], last=n == due[-1])
            del losses
        end.restore()
        if not all(repeated):
            raise RiskzooError(
                "The model gave other losses when a micro-batch was repeated, so this gradient is "
                "wrong. Keep its generators and state in attributes or buffers of its modules, or "
                "take each step in one batch."
            )

    def backpropagate(self, losses: Tensor, weights: Tensor, last: bool) -> None:
        total = (losses * weights.reshape(losses.shape)).sum()
        self.step.backpropagate(total, last, self.keep_graph)
