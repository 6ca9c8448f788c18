"""Naming a run's loss in its folder, and getting it back when the run is opened."""

from contextlib import suppress
from inspect import isroutine
from typing import Any, NoReturn

from riskzoo_core import Loss, RiskzooError, registry


def spec_that_rebuilds(loss: Loss | str) -> str | None:
    """Return None for a loss that no spec builds, even if it shares its name with one that does."""
    if isinstance(loss, str):
        return loss
    if isinstance(loss, _MissingLoss):
        return loss.spec
    with suppress(ValueError, RuntimeError, RiskzooError):
        rebuilt = registry.as_loss(spec := registry.spec_of(loss))
        same = type(rebuilt) is type(loss) and not isroutine(loss) and vars(rebuilt) == vars(loss)
        return spec if same or rebuilt is loss else None
    return None


def read_loss(stored: dict[str, Any], given: Loss | str | None) -> Loss | str:
    """Without its loss a run still opens, and predicts unless the loss had a link."""
    reason = "This run's loss was a Python function or object, so pass it to load_run as loss."
    if spec := stored["loss"]:
        try:
            registry.as_loss(spec)
            return str(spec)
        except RiskzooError as error:
            reason = f"This run needs the loss {spec}. {error}"
    return given or _MissingLoss(spec, reason, stored.get("has_link", False))


class _MissingLoss:
    """Stands for a loss that cannot be built, and says so when it is used."""

    def __init__(self, spec: str | None, reason: str, has_link: bool) -> None:
        self.spec, self.reason = spec, reason
        if has_link:
            self.link = self.inverse_link = self

    def __call__(self, *tensors: object) -> NoReturn:
        raise RiskzooError(self.reason)
