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
    logits = outputs.get("logits") if isinstance(outputs, Mapping) else None
    if not isinstance(logits, Tensor) or not isinstance(labels, Tensor):
        raise RiskzooError(f"The model has no single pair of logits and labels. {_REMEDY}")
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    task = getattr(getattr(model, "config", None), "problem_type", None)
    if labels.is_floating_point() or task == "regression":
        binary = task == "multi_label_classification"
        loss = functional.binary_cross_entropy_with_logits if binary else functional.mse_loss
        losses = loss(logits.reshape(labels.shape), labels.to(logits.dtype), reduction="none")
        return losses, torch.ones_like(losses, dtype=torch.bool)
    if logits.numel() != labels.numel() * logits.shape[-1]:
        raise RiskzooError(f"The logits and the labels do not line up. {_REMEDY}")
    if logits.ndim == 3 and _predicts_next_token(model):
        labels = functional.pad(labels[:, 1:], (0, 1), value=IGNORED_LABEL)
    losses = functional.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none")
    return losses.reshape(labels.shape), labels != IGNORED_LABEL


def row_means(losses: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Average each row's labels. A row without any does not count."""
    counts = mask.reshape(len(mask), -1).sum(1)
    return losses.reshape(len(mask), -1).sum(1) / counts.clamp(min=1), counts > 0


def matches_own_loss(outputs: Any, losses: Tensor, mask: Tensor) -> bool:
    """Refuse a model whose own loss is not the mean of ours. False if this batch cannot tell."""
    ours, theirs = losses[mask].mean().item(), outputs.get("loss", losses + torch.inf).mean().item()
    tolerance = max(1e-3, 4 * torch.finfo(outputs["logits"].dtype).eps)
    if abs(ours - theirs) > tolerance * abs(ours) + 1e-6:
        raise RiskzooError(
            f"The model's own loss, {theirs:g}, is not the usual one for its logits and labels, "
            f"{ours:g}. {_REMEDY}"
        )
    return bool(mask.any())


def is_encoder_decoder(model: Any) -> bool:
    return bool(getattr(getattr(model, "config", None), "is_encoder_decoder", False))


def _predicts_next_token(model: Any) -> bool:
    generates = hasattr(model, "can_generate") and model.can_generate()
    return generates and not is_encoder_decoder(model)
