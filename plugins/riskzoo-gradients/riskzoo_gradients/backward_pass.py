"""The exact gradient of a risk, by the fastest way that the model allows."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler
from torch.nn.modules.batchnorm import _BatchNorm

from riskzoo_core import RiskzooError
from riskzoo_gradients.batch import Batch, Joined
from riskzoo_gradients.flat import AnyRisk, flat_columns, join_columns
from riskzoo_gradients.planner import Planner, is_lazy
from riskzoo_gradients.probe import Profile
from riskzoo_gradients.replay import Losses, Replay, replay_tolerance
from riskzoo_gradients.replicas import require_accumulation, unwrapped
from riskzoo_gradients.step import Step
from riskzoo_gradients.two_passes import TwoPasses

_DEFAULT_IGNORE_INDEX = -100


def backward(
    risk: AnyRisk | str,
    model: nn.Module,
    criterion: Callable[..., Tensor],
    inputs: Any,
    targets: Any,
    micro_batch_size: int | None = None,
    *,
    scaler: GradScaler | None = None,
    skip_rows: bool = True,
    **columns: Any,
) -> Tensor:
    """Add the gradient of the batch's risk to ``.grad``, and return the detached risk.

    The result is that of ``risk(criterion(model(inputs), targets).flatten()).backward()``. Rows of
    zero weight are left out of the backward pass where that is exact and faster. With a
    DistributedDataParallel model, the batch is the rows of all the processes. Without a ``mask``,
    tokens or pixels equal to the criterion's ``ignore_index`` are left out.

    Args:
        risk: A spec, a risk or an optimizer's ``objective``.
        criterion: Returns one loss a row, or one a token or pixel with the rows first.
        inputs: A tensor, a tuple of the model's arguments or a dict of its keywords. Wrap in
            :class:`Shared` what has the length of the batch but is not one item a row.
        micro_batch_size: The most rows in any pass. The risk still sees the whole batch, but
            batch norm in training mode sees one micro-batch at a time, and gives a warning.
        scaler: Scales the gradient, as ``scaler.scale(risk).backward()`` does.
        skip_rows: False backpropagates every row, and trusts no judgement of the model.
        columns: Keywords of the risk with one value a loss, such as ``mask`` or ``indices``.

    >>> model = nn.Linear(1, 1, bias=False)
    >>> _ = nn.init.ones_(model.weight)
    >>> x = torch.tensor([[1.0], [2.0], [3.0], [4.0]])
    >>> backward("cvar:alpha=0.5", model, nn.L1Loss(reduction="none"), x, 0 * x, micro_batch_size=2)
    tensor(3.5000)
    >>> model.weight.grad
    tensor([[3.5000]])
    """
    step = Step(risk, model, scaler, _with_mask(columns, criterion, targets))
    batch, planner = Batch(model, criterion, inputs, targets), step.planner
    if micro_batch_size is not None:
        if not isinstance(micro_batch_size, Integral) or micro_batch_size < 1:
            raise RiskzooError(
                f"micro_batch_size must be a whole number of at least 1, not {micro_batch_size!r}."
            )
        if (size := int(micro_batch_size)) < batch.rows:
            require_accumulation(step.replicas)
            profile = _splittable(planner, batch, size)
            if not profile.independent:
                _warn_of_batch_norm(model)
            profile = profile if skip_rows else replace(profile, independent=False)
            return TwoPasses(step, batch, profile).micro_batches(size)
    if not batch.rows:
        return step.without_rows(batch)
    way = planner.choose(step.risk, batch) if skip_rows else "plain"
    if way == "tail_only":
        return TwoPasses(step, batch, planner.latest).tail_only()
    watch = way != "plain" and not planner.keeps_choice
    return step.single_pass(batch, watch, skip_zeros=way == "skip_zeros")


def accumulate(
    risk: AnyRisk | str,
    model: nn.Module,
    losses_of: Callable[[Any], Losses],
    batches: Sequence[Any],
    *,
    scaler: GradScaler | None = None,
    columns_of: Callable[[Any], dict[str, Tensor]] | None = None,
) -> Tensor:
    """Do as :func:`backward` does, for a step that is already cut into micro-batches.

    ``losses_of(batch)`` runs the model and returns the losses that count, in any number. It may
    return a pair of those and a penalty, whose mean over the micro-batches is added to the risk.
    ``columns_of(batch)`` is called after it, and returns keywords of the risk such as ``groups``.
    """
    step = Step(risk, model, scaler, {})
    if not batches:
        raise RiskzooError("accumulate needs at least one micro-batch.")
    if len(batches) > 1:
        require_accumulation(step.replicas)
    replay = Replay(step, [unwrapped(model)])
    parts = replay.first_pass([partial(losses_of, batch) for batch in batches])
    if columns_of is not None:
        step.columns = join_columns([*map(flat_columns, parts, map(columns_of, batches))])
    value, weights = step.weigh(torch.cat([losses.reshape(-1) for losses in parts]))
    replay.second_pass(value, weights, replay_tolerance(model, weights.device))
    return sum(replay.penalties.values(), value)


def accumulate_rows(
    risk: AnyRisk | str,
    model: nn.Module,
    criterion: Callable[..., Tensor],
    batches: Sequence[tuple[Any, Any]],
    *,
    scaler: GradScaler | None = None,
    **columns: Any,
) -> Tensor:
    """Do as :func:`accumulate` does, but leave out single rows and not only whole micro-batches.

    Each micro-batch is a pair of inputs and targets, and the criterion gives one loss a row.
    ``columns`` hold one value for each row of the whole step.
    """
    if len(batches) == 1:
        return backward(risk, model, criterion, *batches[0], scaler=scaler, **columns)
    parts = [Batch(model, criterion, *batch) for batch in batches]
    if not parts or not all(part.rows for part in parts):
        raise RiskzooError("accumulate_rows needs at least one micro-batch, and rows in each.")
    step, batch = Step(risk, model, scaler, columns), Joined(parts)
    require_accumulation(step.replicas)
    largest = max(parts, key=lambda part: part.rows)
    profile = step.planner.profile(largest, largest.rows)
    return TwoPasses(step, batch, profile).micro_batches(largest.rows, batch.chunks)


def score(
    model: nn.Module, criterion: Callable[..., Tensor], inputs: Any, targets: Any, **columns: Any
) -> dict[str, Any]:
    """Return the ``losses`` of a batch and the columns that :func:`backward` gives their risk."""
    batch = Batch(model, criterion, inputs, targets)
    if not batch.rows:
        return {"losses": torch.empty(0, device=batch.first.device)}
    return {"losses": batch.losses(), **_with_mask(columns, criterion, targets)}


def _with_mask(columns: dict[str, Any], criterion: object, targets: Any) -> dict[str, Any]:
    """An ignored token has a loss of zero, which a risk would count as an easy example."""
    ignore_index = getattr(criterion, "ignore_index", None)
    if ignore_index is None or not isinstance(targets, Tensor):
        return columns
    # Decided without reading the targets, so that no device waits and all processes agree.
    padded = targets.ndim > 1 or ignore_index != _DEFAULT_IGNORE_INDEX
    if padded and not targets.is_floating_point() and columns.get("mask") is None:
        columns["mask"] = targets != ignore_index
    return columns


def _splittable(planner: Planner, batch: Batch, size: int) -> Profile:
    """Return the model's profile, unless micro-batches would change the objective or hang."""
    if is_lazy(batch.model):
        raise RiskzooError("Run the model once before micro-batches, to create its lazy weights.")
    targets = batch.targets
    if isinstance(targets, Tensor) and targets.ndim and len(targets) != batch.rows:
        raise RiskzooError(
            f"The inputs have {batch.rows} rows and the targets have {len(targets)}. To be "
            "split, a batch needs its rows in the first dimension."
        )
    profile = planner.profile(batch, size)
    if profile.failure:
        raise RiskzooError(
            f"The model failed on a part of the batch: {profile.failure} If an argument has the "
            f"length of the batch, {batch.rows}, but not one item a row, wrap it in "
            "riskzoo_gradients.Shared."
        )
    if profile.criterion_mixes:
        raise RiskzooError(
            "The criterion gives a row a loss that depends on the other rows, so micro-batches "
            "would change the objective. Leave out micro_batch_size."
        )
    if profile.communicates:
        raise RiskzooError(
            "The model or criterion exchanges data between processes, as SyncBatchNorm does, and "
            "their micro-batches would fall out of step. Leave out micro_batch_size."
        )
    return profile


def _warn_of_batch_norm(model: nn.Module) -> None:
    if any(isinstance(layer, _BatchNorm) and layer.training for layer in model.modules()):
        warnings.warn(
            "Batch norm takes its statistics from each micro-batch, so the gradient differs from "
            "that of the whole batch. To avoid that, put those layers in eval mode or use group "
            "norm.",
            stacklevel=3,
        )
