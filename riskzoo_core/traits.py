"""Traits: what a component claims about itself, so that others need not know it by name."""

from typing import Literal

_Property = Literal["monotone", "convex", "translation_equivariant", "positively_homogeneous"]
_Formula = Literal["exponential_tilt", "softplus_tail", "cressie_read_ball", "largest_group_mean"]
Trait = Literal[_Property, _Formula, "risk_seeking", "needs_groups", "quantile"]
"""The traits of a risk."""


def traits_of(component: object) -> frozenset[str]:
    """Return the traits that a component declares. A class lacks those that vary by instance."""
    traits = getattr(component, "traits", ())
    return frozenset(() if isinstance(traits, property) else traits)


def has_plain_step(optimizer: type) -> bool:
    """Whether ``step`` only backpropagates ``objective`` and steps the torch optimizer.

    The class that defines ``step`` must claim it, as a subclass may do more there.
    """
    owner = next((base for base in optimizer.__mro__ if "step" in vars(base)), object)
    return "plain_step" in vars(owner).get("traits", ())
