"""Running micro-batches once to find their weights, and again to backpropagate them."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from riskzoo_core import RiskzooError
from riskzoo_gradients.batch import agree
from riskzoo_gradients.replicas import is_compiled
from riskzoo_gradients.snapshot import Snapshot
from riskzoo_gradients.step import Step, has_weight

Losses = Tensor | tuple[Tensor, Tensor]
"""The losses of a micro-batch, perhaps with a penalty that is averaged over the micro-batches."""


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

    def first_pass(self, parts: Sequence[Callable[[], Losses]]) -> list[Tensor]:
        """Return the detached losses of each micro-batch, and keep their ``penalties``."""
        self._parts, self._random, self._losses = parts, [], []
        self.penalties: dict[int, Tensor] = {}
        for n in range(len(parts)):
            # One graph is alive at a time, and the last one is kept to spare its repeat.
            self._newest: tuple[Tensor, ...] = ()
            self._random.append(self.start.random_state())
            self._newest = self._run(n, replayable=torch.is_grad_enabled())
            self._losses.append(self._newest[0].detach().clone())
            if len(self._newest) > 1:
                self.penalties[n] = self._newest[1].detach() / len(parts)
        self._random.append(self.start.random_state())
        # Weights that autocast cached without gradients would get none in the next pass.
        torch.clear_autocast_cache()
        return self._losses

    def second_pass(self, value: Tensor, weights: Tensor, tolerance: float) -> None:
        """Backpropagate the weights, and leave all state as the first pass left it."""
        shares = weights.reshape(-1).split([losses.numel() for losses in self._losses])
        # A micro-batch without weight is repeated only for the state that it leaves to later ones.
        stateful = self.start.changed(random=False)
        counting = [n in self.penalties or has_weight(value, x, 1) for n, x in enumerate(shares)]
        *earlier, final = range(len(shares))
        due = [n for n in earlier if stateful or counting[n]]
        if not self._newest[0].requires_grad:
            due.append(final)
        elif counting[final] or not due:
            self.backpropagate(not due, shares[final], *self._newest)
        self._newest, end, repeated = (), self._snapshot(), []
        self.start.restore()
        for n in due:
            losses, *penalty = self._run(n)
            repeated.append(agree(self._losses[n], losses, tolerance))
            if losses.numel() != shares[n].numel():
                break
            self.backpropagate(n == due[-1], shares[n], losses, *penalty)
            del losses, penalty
        end.restore()
        if not all(repeated):
            raise not_repeated("take each step in one batch")

    def backpropagate(
        self, last: bool, weights: Tensor, losses: Tensor, penalty: Tensor | None = None
    ) -> None:
        total = (losses * weights.reshape(losses.shape)).sum()
        if penalty is not None:
            total = total + self.step.scaled(penalty) / len(self._parts)
        self.step.backpropagate(total, last, self.keep_graph)

    def rewind(self, n: int) -> None:
        """Set the random state to that at the start of a micro-batch."""
        self.start.restore_random(self._random[n])

    def drew_as(self, n: int) -> bool:
        """Tell whether the random state is that in which a micro-batch first ended."""
        return self.start.is_at(self._random[n + 1])

    def _run(self, n: int, replayable: bool = True) -> tuple[Tensor, ...]:
        if replayable:
            # In the first pass too, as only this makes cuDNN draw a new seed for an RNN's dropout.
            self.rewind(n)
        with self.step.alone():
            found = self._parts[n]()
        return found if isinstance(found, tuple) else (found,)


def replay_tolerance(model: nn.Module, device: torch.device) -> float:
    """Return how far two passes may differ that have the same shapes and random numbers."""
    if device.type == "cpu" and not any(map(is_compiled, model.modules())):
        return 1e-5
    # Accelerators may add in any order, and a model may be compiled again between the passes.
    types = [weight.dtype for weight in model.parameters() if weight.is_floating_point()]
    if torch.is_autocast_enabled(device.type):
        types.append(torch.get_autocast_dtype(device.type))
    return max([1e-3, *(torch.finfo(dtype).eps for dtype in set(types) if dtype.itemsize > 1)])


def not_repeated(remedy: str) -> RiskzooError:
    return RiskzooError(
        "The model gave other losses when a micro-batch was repeated, so this gradient is wrong. "
        f"Keep its generators and state in attributes or buffers of its modules, or {remedy}."
    )
