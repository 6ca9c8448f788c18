"""The risk that a framework trains on, from one step to the next."""

import inspect
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from riskzoo_core import RiskFunctional, RiskzooError, registry
from riskzoo_functionals import is_mean
from riskzoo_gradients import across_ranks, flat_risk
from riskzoo_optimizers import among_recent, deciding_share, window_for
from riskzoo_training import trainable_parameters


def own_risk(risk: RiskFunctional | str) -> Any:
    """Build a spec anew, so that no state comes from another run, and undo ``across_ranks``."""
    return across_ranks(registry.resolve(risk, "functionals")).risk


class StepRisk:
    """The risk of a step's losses, among those of earlier steps if the step is too small for it.

    Every risk of one loss is that loss, and a tail of less than one loss is the largest. Such steps
    are weighed as the ``rolling`` optimizer weighs them.

    Args:
        window: How many earlier losses to look back on. By default none, unless steps are so small.
        groups: The group of each training row. The smallest group then stands for the tail.
    """

    def __init__(self, risk: Any, window: int | None, groups: Tensor | None = None) -> None:
        if window is not None and (not isinstance(window, int) or window < 0):
            raise RiskzooError(f"window must be a whole number of at least 0, not {window!r}.")
        self.risk, self.window, self.spec = risk, window, registry.spec_of(risk)
        self._share = deciding_share(risk, groups)
        # An optimizer's objective and a risk with parameters learn from earlier steps themselves.
        if window is None and (
            inspect.ismethod(risk) or trainable_parameters(risk) or is_mean(risk)
        ):
            self.window = 0
        self._largest_step = 0
        self._recent: dict[str, Tensor] = {}

    @property
    def tail_fraction(self) -> float | None:
        return getattr(self.risk, "tail_fraction", None)

    def parameters(self) -> list[nn.Parameter]:
        return trainable_parameters(self.risk)

    def __call__(self, losses: Tensor, **columns: Tensor) -> Tensor:
        if not len(losses):
            return losses.mean()
        self._largest_step = size = max(self._largest_step, len(losses))
        window = self.window
        if window is None and (size == 1 or size * self._share < 1 - 1e-9):
            window = window_for(self._share)
        if not window:
            return flat_risk(self.risk, losses, columns)
        step = {"losses": losses, **columns}
        known = self._recent if self._recent.keys() == step.keys() else {}
        state = {name: values.to(step[name]) for name, values in known.items()}
        memory = SimpleNamespace(state=state, counters={k: len(x) for k, x in state.items()})
        value = among_recent(memory, self.risk, losses, columns, window)
        if losses.isfinite().all():
            self._recent = {k: x[: memory.counters[k]].clone() for k, x in state.items()}
        return value

    def state_dict(self) -> dict[str, Any]:
        own = self.risk.state_dict() if hasattr(self.risk, "state_dict") else None
        return {"largest_step": self._largest_step, "recent": self._recent, "risk": own}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._largest_step, self._recent = state["largest_step"], state["recent"]
        if state["risk"] is not None and hasattr(self.risk, "load_state_dict"):
            self.risk.load_state_dict(state["risk"])
