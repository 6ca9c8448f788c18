"""What all the built-in risks share: their arguments, their spec and their validation."""

import math
from typing import Any, ClassVar

from torch import Tensor, nn

from riskzoo_core import RiskzooError, format_spec
from riskzoo_functionals.arguments import number
from riskzoo_functionals.batch import Batch, Dim, as_losses, read


class Risk(nn.Module):
    """A risk with ``mask``, ``weights`` and ``dim``. A subclass defines :meth:`evaluate`."""

    name: ClassVar[str]
    parameter_names: ClassVar[tuple[str, ...]] = ()

    def evaluate(self, batch: Batch) -> Tensor:
        """Reduce the last axis of the batch's losses."""
        raise NotImplementedError

    def forward(
        self, losses: Any, *, mask: Any = None, weights: Any = None, dim: Dim = None
    ) -> Tensor:
        """Return the risk of the losses.

        Args:
            losses: One loss an example; higher is worse.
            mask: True where an example counts. Broadcasts to the losses.
            weights: How many rows each example stands for. Broadcasts to the losses.
            dim: The dimensions to reduce. By default all of them.
        """
        batch, defined = read(as_losses(losses), mask, weights, dim, compact=True)
        value = self.evaluate(batch)
        return value if defined is None else value.where(defined, math.nan)

    @property
    def spec(self) -> str:
        """The string that rebuilds this risk."""
        return format_spec(self.name, {key: getattr(self, key) for key in self.parameter_names})

    def __setattr__(self, key: str, value: Any) -> None:
        # Spectra and radii are derived from the parameters once, and specs share their risks.
        if key in self.parameter_names and key in self.__dict__:
            raise RiskzooError(f"{self.name}: {key} is fixed. Build another risk to change it.")
        super().__setattr__(key, value)

    def __repr__(self) -> str:
        return self.spec

    def checked(self, argument: str, value: object, **limits: float) -> float:
        """Return a parameter as a float, if it is a finite number within the limits."""
        return number(f"{self.name}: {argument}", value, **limits)


def traits_where(**conditions: bool) -> frozenset[str]:
    """Return the traits that hold. Adding a constant to all losses adds it to every risk here."""
    holding = (trait for trait, holds in conditions.items() if holds)
    return frozenset(("translation_equivariant", *holding))


COHERENT = traits_where(monotone=True, convex=True, positively_homogeneous=True)


def percent(share: float) -> str:
    """Write a share for a description.

    >>> percent(1 - 0.9)
    '10%'
    """
    return f"{100 * share:g}%"
