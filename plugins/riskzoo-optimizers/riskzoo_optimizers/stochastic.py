"""What the stochastic methods share. Each is a rule for the weights of a batch's losses."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from riskzoo_core import DivergedError, RiskzooError
from riskzoo_gradients import send


class Stochastic:
    """Wraps a torch optimizer. A subclass defines :meth:`weigh`.

    Attributes:
        optimizer: The torch optimizer, for a scheduler or a gradient scaler.
        state: The method's tensors, on the model's device.
        counters: The method's plain numbers, which the host reads without waiting for the device.
    """

    traits = frozenset({"plain_step"})

    def __init__(self, optimizer: Optimizer) -> None:
        if not hasattr(optimizer, "param_groups"):
            raise RiskzooError(
                "optimizer must be a torch optimizer, such as torch.optim.Adam(model.parameters()),"
                f" not {optimizer!r}."
            )
        self.optimizer = optimizer
        self.state: dict[str, Tensor] = {}
        self.counters: dict[str, Any] = {"steps": 0, "peak_lr": 0.0}

    def weigh(self, losses: Tensor, indices: Tensor | None) -> tuple[Tensor, Tensor]:
        """Advance the state on detached losses; return an estimate of the risk and the weights.

        Off the CPU, a batch that is not finite arrives as all NaN. Tensors that were replaced in
        ``state`` are then put back, but a change in place must skip NaN by itself.
        """
        raise NotImplementedError

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.optimizer.zero_grad(set_to_none)

    def objective(self, losses: Tensor, indices: Tensor | None = None) -> Tensor:
        """Return an estimate of the risk whose gradient is the method's weights.

        It advances the method's state, so call it once for each step of the torch optimizer.
        A loss that is not finite leaves the state alone. It raises on the CPU, and gives NaN on
        other devices, where looking would make the host wait.
        """
        losses = one_a_row(losses)
        seen = self.place(losses.detach())
        checked = seen.is_cpu or not self.counters["steps"]
        if checked:
            require_finite(seen)
        if any(value.device != seen.device for value in self.state.values()):
            self.state = {key: self.place(value) for key, value in self.state.items()}
        value, weights = self.weigh(seen, indices) if checked else self._weigh_blind(seen, indices)
        self.counters["steps"] += 1
        return (losses - losses.detach()).dot(weights.to(losses)) + value.to(losses)

    def step(self, losses: Tensor, indices: Tensor | None = None) -> Tensor:
        """Backpropagate the objective, update the model and return the detached objective."""
        value = self.objective(losses, indices)
        value.backward()
        self.optimizer.step()
        return value.detach()

    def state_dict(self) -> dict[str, Any]:
        """Return tensors and plain values, with the state of the torch optimizer."""
        return {
            "method": type(self).__name__,
            "optimizer": self.optimizer.state_dict(),
            "state": {key: value.clone() for key, value in self.state.items()},
            "counters": dict(self.counters),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        saved = state.get("state", {})
        resized = any(key in saved and saved[key].shape != v.shape for key, v in self.state.items())
        if state.get("method") != type(self).__name__ or resized:
            raise RiskzooError(
                f"This state was not saved by {type(self).__name__} with the same data and options."
            )
        self.optimizer.load_state_dict(state["optimizer"])
        self.state = {key: self.place(value).clone() for key, value in saved.items()}
        self.counters = dict(state["counters"])

    @property
    def device(self) -> torch.device:
        """Where the model is."""
        parameter: Tensor = self.optimizer.param_groups[0]["params"][0]
        return parameter.device

    def place(self, tensor: Tensor) -> Tensor:
        """Move a tensor to the model's device, in the widest float there."""
        device = self.device
        if not tensor.is_floating_point():
            return send(tensor, device)
        return tensor.to(device, widest_float(device))

    def pace(self) -> float:
        """Return the learning rate as a share of its peak, to settle down with the model."""
        lr = float(max(group["lr"] for group in self.optimizer.param_groups))
        peak = self.counters["peak_lr"] = max(self.counters["peak_lr"], lr)
        return lr / peak if peak else 1.0

    def rows_of(self, losses: Tensor, indices: Tensor | None, rows: int) -> Tensor:
        """Check that ``indices`` hold a row number for each loss, and return them on the device."""
        if indices is None:
            raise RiskzooError(
                "This optimizer needs the batch's row numbers: call step(losses, indices). A "
                "DataLoader over StackDataset(dataset, range(len(dataset))) yields them."
            )
        indices = torch.as_tensor(indices).flatten()
        if len(indices) != len(losses) or indices.is_floating_point():
            raise RiskzooError(
                f"indices must hold one integer for each of the {len(losses)} losses, not "
                f"{len(indices)} of type {indices.dtype}."
            )
        if indices.is_cpu:
            first, last = indices.aminmax()
            if int(first) < 0 or int(last) >= rows:
                raise RiskzooError(f"indices must be row numbers from 0 to {rows - 1}.")
        return self.place(indices.long())

    def _weigh_blind(self, losses: Tensor, indices: Tensor | None) -> tuple[Tensor, Tensor]:
        finite, before = losses.sum().isfinite(), dict(self.state)
        value, weights = self.weigh(losses.where(finite, math.nan), indices)
        for key, old in before.items():
            if self.state[key] is not old:
                self.state[key] = self.state[key].where(finite, old)
        return value.where(finite, math.nan), weights.where(finite, math.nan)


def one_a_row(losses: Tensor) -> Tensor:
    """Return the losses as a vector, in float32 at least."""
    if not isinstance(losses, Tensor) or losses.ndim == 0 or losses.numel() == 0:
        raise RiskzooError(
            "losses must be a tensor with one loss for each example of a batch. Build the "
            "criterion with reduction='none'."
        )
    return losses.flatten().to(torch.promote_types(losses.dtype, torch.float32))


def require_finite(losses: Tensor) -> None:
    """Raise unless every loss is finite. This waits for the device."""
    if not math.isfinite(losses.sum().item()):
        raise DivergedError(
            "Training diverged: a loss is NaN or infinite. Try a lower learning rate."
        )


def uniform(losses: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and its weights, to which each method comes at one end of its range."""
    return losses.mean(), torch.full_like(losses, 1 / len(losses))


def widest_float(device: torch.device) -> torch.dtype:
    """MPS has no float64."""
    return torch.float32 if device.type == "mps" else torch.float64


def tiny(tensor: Tensor) -> float:
    """Return a floor for divisors that no loss, in any sensible unit, comes near."""
    return math.sqrt(torch.finfo(tensor.dtype).tiny)
