"""Between a model's outputs and predictions in the target's units."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from riskzoo_core import Loss, RiskzooError, registry, traits_of
from riskzoo_functionals.losses.derivatives import loss_derivatives

_LOG_OF_NO_EXPOSURE = -1e4


def as_outputs(loss: Loss | str, predictions: Tensor) -> Tensor:
    """Return the outputs that give these predicted numbers."""
    link = getattr(registry.as_loss(loss), "link", None)
    return link(predictions) if link else predictions


def as_predictions(loss: Loss | str, outputs: Tensor) -> Tensor:
    """Return the numbers that these outputs predict."""
    inverse = getattr(registry.as_loss(loss), "inverse_link", None)
    return inverse(outputs) if inverse else outputs


def log_exposure(exposure: Tensor) -> Tensor:
    """Return what exposure adds to the outputs. For none it is finite, and its exp is still 0."""
    return exposure.double().log().clamp_min(_LOG_OF_NO_EXPOSURE)


class WithExposure:
    """A loss whose targets have the log exposure as a second column, so that rows keep theirs."""

    def __init__(self, loss: Loss) -> None:
        self.loss = loss

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.loss(outputs.reshape(-1, 1) + targets[:, 1:], targets[:, 0])

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        found = loss_derivatives(self.loss, outputs + targets[:, 1:], targets[:, 0])
        return found.first, found.second


def require_log_link(loss: Loss | str) -> None:
    """Refuse exposure under a loss that cannot take it."""
    if "log_link" not in traits_of(registry.as_loss(loss)):
        raise RiskzooError(
            "Exposure needs a loss with a log link, such as poisson, gamma or tweedie, and "
            f"{registry.spec_of(loss)} has none. Choose such a loss, or use weights instead."
        )


def loss_of_predictions(loss: Loss | str, predictions: Tensor, targets: Tensor) -> Tensor:
    """Score predicted numbers, or a matrix of probabilities against class numbers.

    A prediction that the loss does not allow gets a loss that is not finite.

    >>> import torch
    >>> loss_of_predictions("poisson", torch.tensor([0.0, 2.0, -1.0]), torch.zeros(3))
    tensor([0., 4., nan])
    """
    numbers = targets.is_floating_point()
    outputs = as_outputs(loss, predictions).reshape(-1, 1) if numbers else predictions.log()
    losses: Tensor = registry.as_loss(loss)(outputs, targets)
    return losses.reshape(-1)


def unsuitable_rows(
    loss: Loss | str, targets: Tensor, exposure: Tensor | None = None
) -> Iterator[tuple[str, NDArray[np.bool_], str]]:
    """Yield each fault: ``target`` or ``exposure``, a flag for each row, and the reason."""
    function, name, faults = registry.as_loss(loss), registry.spec_of(loss), []
    if hasattr(function, "unsuitable_targets"):
        wrong, wanted = function.unsuitable_targets(targets)
        faults.append(("target", wrong, f"the {name} loss needs {wanted}."))
    if exposure is not None:
        require_log_link(loss)
        wrong = ~exposure.isfinite() | (exposure < 0)
        faults.append(("exposure", wrong, "an exposure must be a number of 0 or more."))
        wrong = (exposure == 0) & (targets != 0).to(exposure.device)
        faults.append(("exposure", wrong, "a row with no exposure must have a target of 0."))
    return ((role, wrong.cpu().numpy(), reason) for role, wrong, reason in faults if wrong.any())
