"""The policy gradient of a risk, from the risk's derivative in its weights.

A policy does not change an episode's reward, but how likely the episode is. So the gradient runs
through ``weights``, and not through the losses as it does in supervised learning.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from riskzoo_core import RiskzooError, registry, takes, traits_of
from riskzoo_gradients.flat import AnyRisk, flat_columns, flat_risk

_NUDGE = 1e-7
_ROUNDING = 1e-12
_TRIAL_POINTS = 8001
_TRIAL_RANGE = 14.0
_TRIAL_SHIFT = 0.2
_TRIAL_TOLERANCE = 0.01
_checked: "WeakValueDictionary[int, AnyRisk]" = WeakValueDictionary()


def advantages(
    risk: AnyRisk | str,
    rewards: Any,
    *,
    dim: int | Sequence[int] | None = None,
    mask: Any = None,
    groups: Any = None,
) -> Tensor:
    """Return one advantage an episode, for a policy gradient that minimises ``risk(-rewards)``.

    Backpropagate ``-(advantages * log_probs).mean()``. Advantages have the shape and the units of
    the rewards, and sum to zero. Under the mean they are ``rewards - rewards.mean()``.

    Args:
        risk: A spec, or a risk that is differentiable in its ``weights``.
        rewards: The total reward of each episode; higher is better.
        dim: The dimensions along which episodes are compared, such as the rollouts of one prompt.
            By default all of them.
        mask: True where an episode counts. The others get 0; leave them out of the mean too.
        groups: Integer codes, for a risk that needs groups.

    >>> advantages("cvar:alpha=0.5", [0.0, 1.0, 4.0, 5.0, 9.0])
    tensor([-5.2000, -3.2000,  2.8000,  2.8000,  2.8000])
    """
    risk = registry.as_risk(risk)
    with torch.inference_mode(False), torch.enable_grad():
        _require_derivative(risk)
        given = _as_rewards(rewards)
        losses = -given.to("cpu" if given.is_mps else given.device).double()
        order = _places(losses, dim)
        flat = flat_columns(losses, {"mask": True if mask is None else mask, "groups": groups})
        columns = {name: values[order] for name, values in flat.items()}
        losses, counts = losses.reshape(-1)[order], columns.pop("mask").bool()
        if not losses[counts].isfinite().all():
            raise RiskzooError("A reward is NaN or infinite. Leave such episodes out with mask.")
        slopes = _slopes(risk, losses.where(counts, 0), counts, columns)
        if not slopes.any():
            _require_room(risk, losses.size(1), losses.device)
        # Adding zero turns -0.0 into 0.0.
        found = slopes.new_empty(given.numel()).index_put_((order,), -slopes) + 0.0
    return found.reshape(given.shape).to(given.device, given.dtype)


def _as_rewards(rewards: Any) -> Tensor:
    try:
        plain = isinstance(rewards, Tensor | list | tuple)
        given = torch.as_tensor(rewards if plain else np.array(rewards))
    except (TypeError, ValueError, RuntimeError) as error:
        raise RiskzooError(f"rewards must be an array of numbers: {error}") from None
    if not given.ndim or not given.numel() or given.is_complex():
        raise RiskzooError("rewards must hold one real number for each of several episodes.")
    return given.detach().to(torch.promote_types(given.dtype, torch.float32))


def _places(losses: Tensor, dim: int | Sequence[int] | None) -> Tensor:
    """Return the flat positions of the episodes, with a row for those that are compared."""
    dims = np.atleast_1d(range(losses.ndim) if dim is None else dim).tolist()
    places = torch.arange(losses.numel(), device=losses.device).reshape(losses.shape)
    try:
        moved = places.movedim(dims, tuple(range(-len(dims), 0)))
    except (IndexError, TypeError, RuntimeError):
        raise RiskzooError(
            f"dim must be from {-losses.ndim} to {losses.ndim - 1}, each once, not {dim!r}."
        ) from None
    return moved.reshape(-1, math.prod(losses.size(axis) for axis in dims))


def _slopes(risk: AnyRisk, losses: Tensor, counts: Tensor, columns: dict[str, Tensor]) -> Tensor:
    """Return how fast each row's risk rises as probability moves to one of its episodes."""
    sizes = counts.sum(1, keepdim=True)
    # Where a tail ends exactly between two episodes the risk has a kink, and one side of it would
    # give the tail's last episode no say. A nudge each way averages the two sides.
    centred = (losses - losses.sum(1, keepdim=True) / sizes).where(counts, 0)
    nudge = _NUDGE * (centred / centred.abs().amax(1, keepdim=True)).nan_to_num()
    weights = torch.ones_like(losses, requires_grad=True)
    total = losses.new_zeros(())
    for nudged in (weights + nudge, weights - nudge):
        if takes(risk, "dim") and takes(risk, "mask"):
            values = risk(losses, weights=nudged, mask=counts, dim=-1, **columns)
            total = total + values[sizes[:, 0] > 0].sum()
            continue
        for row in sizes[:, 0].nonzero()[:, 0].tolist():
            own = {name: x[row] for name, x in (columns | {"weights": nudged}).items()}
            total = total + flat_risk(risk, losses[row], own | {"mask": counts[row]})
    slopes = _derivative(total / 2, weights).where(counts, 0)
    if not slopes.isfinite().all():
        raise RiskzooError(f"{registry.spec_of(risk)} has no finite derivative at these rewards.")
    slopes = (slopes * sizes - slopes.sum(1, keepdim=True)).where(counts, 0)
    # Tied rewards leave rounding errors, which a caller who normalises would blow up.
    felt = slopes.abs().amax(1, keepdim=True) > _ROUNDING * losses.abs().amax(1, keepdim=True)
    return slopes.where(felt, 0)


def _derivative(value: Tensor, argument: Tensor) -> Tensor:
    if not value.requires_grad:
        return torch.zeros_like(argument)
    return torch.autograd.grad(value, argument, materialize_grads=True)[0]


def _require_derivative(risk: AnyRisk) -> None:
    """Refuse a risk whose derivative in the weights does not tell how it follows a distribution.

    A quantile fails because it moves in jumps, and so does a risk that detaches its weights.
    """
    if _checked.get(id(risk)) is risk:
        return
    spec = registry.spec_of(risk)
    if not takes(risk, "weights"):
        raise RiskzooError(
            f"{spec} has no policy gradient, because it takes no weights. Give it the keyword "
            "weights, and use them with torch operations."
        )
    # A finely divided logistic distribution, whose far tails are still seen, is shifted a little.
    grid = torch.linspace(-_TRIAL_RANGE, _TRIAL_RANGE, _TRIAL_POINTS, dtype=torch.float64)
    losses, copy = (grid / 8).exp(), registry.new_risk(risk)
    copy = copy.cpu() if isinstance(copy, torch.nn.Module) else copy

    def value_at(shift: Tensor) -> Tensor:
        density = (grid - shift).sigmoid() * (shift - grid).sigmoid()
        return flat_risk(
            copy, losses, _one_group(risk, losses) | {"weights": density / density.mean()}
        )

    shifts = torch.linspace(0, _TRIAL_SHIFT, 9, dtype=torch.float64, requires_grad=True)
    values = torch.stack([value_at(shift) for shift in shifts])
    predicted = torch.trapezoid(_derivative(values.sum(), shifts), shifts).item()
    rise = (values[-1] - values[0]).item()
    agrees = math.isclose(predicted, rise, rel_tol=_TRIAL_TOLERANCE)
    if "quantile" in traits_of(risk) or not agrees or not rise:
        raise RiskzooError(
            f"{spec} has no policy gradient, because its derivative in the weights does not show "
            "how it changes, as with any quantile. Use a risk such as cvar."
        )
    with suppress(TypeError):  # Some objects allow no weak reference.
        _checked[id(risk)] = risk


def _require_room(risk: AnyRisk, size: int, device: torch.device) -> None:
    """Refuse so few episodes that no rewards at all would give a gradient."""
    losses = torch.arange(1, size + 1, dtype=torch.float64, device=device)[None]
    if not _slopes(risk, losses, losses > 0, _one_group(risk, losses)).any():
        raise RiskzooError(
            f"Among {size} episodes, {registry.spec_of(risk)} rests on a single one, so every "
            "advantage is 0 and nothing would be learned. Compare more episodes, or widen the tail."
        )


def _one_group(risk: AnyRisk, losses: Tensor) -> dict[str, Tensor]:
    needed = "needs_groups" in traits_of(risk)
    return {"groups": torch.zeros_like(losses, dtype=torch.int64)} if needed else {}
