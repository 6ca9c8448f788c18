"""What an optimizer is asked to solve."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray
from torch import Tensor, nn

from riskzoo_core import registry
from riskzoo_core.data import Rows
from riskzoo_core.traits import traits_of


@dataclass(frozen=True)
class Problem:
    """Minimise ``risk(criterion(model(inputs), targets)) / unit + (l2 / 2) * |w|^2``.

    ``w`` holds the parameters of two or more dimensions, which spares intercepts.

    Attributes:
        inputs, targets: The training rows, standardised.
        loss: A per-example loss, or its spec.
        unit: Turns a loss on standardised targets into the user's units, in which the
            parameters of a risk are meant.
        groups: A group number for each row, counted from 0, or a row of them if groups overlap.
        weights: Row weights. A solver applies them; for other optimizers they decide the batches.
        batch_size: At most the number of rows.
        epochs: None leaves it to a solver.
        step_options: The user's options, such as ``lr``, that no solver can honour.
        clusters, times: As in :class:`~riskzoo_core.data.Split`, for a solver that holds rows out.
        log_exposure: Added to each row's output before the loss is taken.
        warm_start: The model holds the solution of a similar problem, for a solver to start from.
        rough: The result only serves to choose a setting, so a solver may stop early.
    """

    risk: Callable[..., Tensor]
    model: nn.Module
    inputs: Rows
    targets: Tensor
    loss: str | Callable[[Tensor, Tensor], Tensor]
    batch_size: int
    unit: float = 1.0
    l2: float = 0.0
    groups: Tensor | None = None
    weights: Tensor | None = None
    epochs: int | None = None
    seed: int = 0
    step_options: tuple[str, ...] = ()
    clusters: NDArray[Any] | None = None
    times: NDArray[Any] | None = None
    log_exposure: Tensor | None = None
    warm_start: bool = False
    rough: bool = False

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def loss_function(self) -> Callable[[Tensor, Tensor], Tensor]:
        """The loss as an object."""
        return registry.as_loss(self.loss)

    @property
    def classifies(self) -> bool:
        """Whether the targets are class numbers."""
        return "classification" in traits_of(self.loss_function)

    def criterion(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return per-example losses in the user's units."""
        losses = self.loss_function(outputs, targets)
        return losses if self.unit == 1 else losses * self.unit

    @property
    def is_linear(self) -> bool:
        """Whether the model is one ``nn.Linear`` on a matrix of features.

        A subclass may compute anything, so it counts only if it sets ``is_linear`` itself.
        """
        plain = type(self.model) is nn.Linear or vars(type(self.model)).get("is_linear", False)
        return plain and getattr(self.inputs, "ndim", 0) == 2
