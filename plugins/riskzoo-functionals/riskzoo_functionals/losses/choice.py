"""Choosing the loss of a task."""

from typing import TypeVar

from riskzoo_core import Loss, RiskzooError, registry, traits_of

Given = TypeVar("Given", bound=Loss | str)


def choose_loss(loss: Given | None, classification: bool) -> Given | str:
    """Check that a loss suits the task, or return the spec of the usual one."""
    if loss is None:
        usual = "cross_entropy" if classification else "squared"
        return registry.provided_by("riskzoo-functionals", usual)
    function = registry.as_loss(loss)
    traits = traits_of(function)
    # A plain function declares nothing, so it may serve either task.
    if (traits or isinstance(loss, str)) and ("classification" in traits) != classification:
        holds = "classes" if classification else "numbers"
        name = registry.spec_of(loss)
        raise RiskzooError(f"The {name} loss does not suit a target that holds {holds}.")
    return loss
