"""Risks whose gradient is as short a formula as their value."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from riskzoo_functionals.batch import Batch, has_tangent, needs_gradient

Formula = Callable[[Batch], tuple[Tensor, Callable[[], Tensor]]]
"""Returns the value, with its last axis kept, and a function that returns the gradient in the
losses. That function runs outside autograd, so it may overwrite what the value was made from."""


def differentiate(formula: Formula, batch: Batch) -> Tensor:
    """Evaluate a formula. On the host that is one autograd node, which costs less than many."""
    losses, weights = batch.losses, batch.weights
    usual = batch.on_host and losses.requires_grad and torch.is_grad_enabled()
    if usual and not has_tangent(losses) and (weights is None or not needs_gradient(weights)):
        value: Tensor = _OneNode.apply(losses, weights, batch.padded, formula)
        return value
    return formula(batch)[0].squeeze(-1)


class _OneNode(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, losses: Tensor, weights: Tensor | None, padded: bool, formula: Formula
    ) -> Tensor:
        value, gradient = formula(Batch(losses, weights, True, padded))
        ctx.save_for_backward(losses, weights, gradient())
        ctx.padded, ctx.formula = padded, formula
        return value.squeeze_(-1)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, None, None, None]:
        losses, weights, gradient = ctx.saved_tensors
        outer = outer.unsqueeze(-1)
        if not torch.is_grad_enabled():
            return gradient * outer, None, None, None
        # A second derivative needs the whole graph after all.
        value, _ = ctx.formula(Batch(losses, weights, True, ctx.padded))
        return torch.autograd.grad(value, losses, outer, create_graph=True)[0], None, None, None
