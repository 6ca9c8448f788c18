"""The losses that transformers models average, before the averaging."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from riskzoo_core import RiskzooError

IGNORED_LABEL = -100
_REMEDY = "Give RiskTrainer a criterion(outputs, labels) that returns one loss an example."


def label_losses(model: Any, outputs: Any, labels: Any) -> tuple[Tensor, Tensor]:
    """Return a loss for each label, with the rows first, and which of them count."""
    named = outputs if isinstance(outputs, Mapping) else {}
    if "log_probs" in named and "label_mask" in named:
        # TRL's fused head never builds the logits.
        return functional.pad(-named["log_probs"], (0, 1)), targets_of(model, labels)[1]
    logits = named.get("logits")
    if not isinstance(logits, Tensor) or not isinstance(labels, Tensor):
        raise RiskzooError(f"The model has no single pair of logits and labels. {_REMEDY}")
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    targets, mask = targets_of(model, labels)
    if targets.is_floating_point():
        binary = _task(model) == "multi_label_classification"
        loss = functional.binary_cross_entropy_with_logits if binary else functional.mse_loss
        return loss(logits.reshape(labels.shape), targets.to(logits.dtype), reduction="none"), mask
    if logits.numel() != labels.numel() * logits.shape[-1]:
        raise RiskzooError(f"The logits and the labels do not line up. {_REMEDY}")
    losses = functional.cross_entropy(logits.flatten(0, -2), targets.flatten(), reduction="none")
    return losses.reshape(labels.shape), mask


def targets_of(model: Any, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return what each of the model's outputs should predict, and which of them count."""
    if labels.is_floating_point() or _task(model) == "regression":
        numbers = labels.to(torch.promote_types(labels.dtype, torch.float32))
        return numbers, torch.ones_like(labels, dtype=torch.bool)
    if labels.ndim == 2 and _predicts_next_token(model):
        labels = functional.pad(labels[:, 1:], (0, 1), value=IGNORED_LABEL)
    return labels, labels != IGNORED_LABEL


class AuxiliaryLossError(Exception):
    """The model has begun to report a loss that belongs to no row."""


class RowLosses:
    """A criterion that gives each row the mean loss of its labels, or 0 if none counts."""

    # Each step reads the model's settings, and would read them again through a ``__dict__``.
    __slots__ = ("model",)

    def __init__(self, model: Any) -> None:
        self.model = model

    def __call__(self, outputs: Any, labels: Tensor) -> Tensor:
        if reports_auxiliary_loss(outputs):
            raise AuxiliaryLossError
        losses, mask = (x.reshape(len(x), -1) for x in label_losses(self.model, outputs, labels))
        return losses.sum(1) / mask.sum(1).clamp(min=1)


def reports_auxiliary_loss(outputs: Mapping[str, Any]) -> bool:
    return any(name.endswith("_loss") and value is not None for name, value in outputs.items())


def rest_of_own_loss(outputs: Any, losses: Tensor, mask: Tensor) -> Tensor | None:
    """Return what the model's own loss adds to the mean of ours, such as a router's balance term.

    A large difference that the model does not explain by an auxiliary loss is refused.
    """
    own = outputs.get("loss")
    if own is None:
        raise RiskzooError(f"The model gave no loss of its own to check ours against. {_REMEDY}")
    # DataParallel gives one loss for each card.
    pieces = zip(own.reshape(-1), losses.chunk(own.numel()), mask.chunk(own.numel()), strict=True)
    rest = torch.stack([theirs - ours[m].mean() for theirs, ours, m in pieces if m.any()]).mean()
    if reports_auxiliary_loss(outputs):
        return rest
    ours, epsilon = losses[mask].mean().item(), torch.finfo(own.dtype).eps
    # Under autocast the model may round more coarsely than the type of its loss tells.
    if abs(rest.item()) > max(0.01, 4 * epsilon) * abs(ours) + 1e-6:
        raise RiskzooError(
            f"The model's own loss, {ours + rest.item():g}, is not the usual one for its logits "
            f"and labels, {ours:g}. {_REMEDY}"
        )
    # What may be either rounding or a small term is kept, as rounding does no harm.
    return rest if abs(rest.item()) > max(2e-6, epsilon) * abs(ours) else None


def is_encoder_decoder(model: Any) -> bool:
    return bool(getattr(getattr(model, "config", None), "is_encoder_decoder", False))


def _predicts_next_token(model: Any) -> bool:
    generates = hasattr(model, "can_generate") and model.can_generate()
    return generates and not is_encoder_decoder(model)


def _task(model: Any) -> str | None:
    return getattr(getattr(model, "config", None), "problem_type", None)
