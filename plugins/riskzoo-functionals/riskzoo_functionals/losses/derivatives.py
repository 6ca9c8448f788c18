"""The derivatives of any loss in a model's outputs."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from riskzoo_core import Loss, require_gradient

Hessian = Tensor | Callable[[Tensor], Tensor]


class Derivatives:
    """Each row's derivatives, detached. The second ones are computed when first used.

    Attributes:
        first: The gradient of each row's loss, in the shape of the outputs.
    """

    def __init__(self, first: Tensor, hessian: Hessian) -> None:
        self.first, self._hessian = first, hessian

    def times_hessian(self, change: Tensor) -> Tensor:
        """Multiply a change of the outputs by each row's Hessian."""
        return self._hessian(change) if callable(self._hessian) else self._hessian * change

    @cached_property
    def second(self) -> Tensor:
        """The diagonal of each row's Hessian, in the shape of the outputs."""
        first = self.first
        if not callable(self._hessian) or first.ndim == 1:
            return self.times_hessian(torch.ones_like(first))
        if hasattr(self._hessian, "diagonal"):
            return torch.as_tensor(self._hessian.diagonal())
        units = torch.eye(first.shape[1], dtype=first.dtype, device=first.device)
        columns = [self._hessian(unit.expand_as(first))[:, i] for i, unit in enumerate(units)]
        return torch.stack(columns, 1)


def loss_derivatives(loss: Loss, outputs: Tensor, targets: Tensor) -> Derivatives:
    """Differentiate a loss, by its own ``derivatives`` method or else by autograd.

    >>> found = loss_derivatives(lambda x, y: (x - y) ** 4, torch.tensor([3.0]), torch.ones(1))
    >>> found.first, found.second
    (tensor([32.]), tensor([48.]))
    """
    if hasattr(loss, "derivatives"):
        return Derivatives(*loss.derivatives(outputs.detach(), targets))
    with torch.inference_mode(False), torch.enable_grad():
        leaf = outputs.detach().clone().requires_grad_()
        # Some of torch's losses have no second derivative for mixed types.
        dtype = leaf.dtype if targets.is_floating_point() else targets.dtype
        losses = loss(leaf, targets.to(dtype, copy=targets.is_inference()))
        require_gradient(loss, losses)
        (first,) = torch.autograd.grad(losses.sum(), leaf, create_graph=True)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def times_hessian(change: Tensor) -> Tensor:
        along = (first * change.clone()).sum()
        return torch.autograd.grad(along, leaf, retain_graph=True, materialize_grads=True)[0]

    # The gradient of a piecewise linear loss may not depend on the outputs at all.
    return Derivatives(first.detach(), times_hessian if first.requires_grad else leaf.new_zeros(()))
