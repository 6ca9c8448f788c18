"""The risks that a comparison tries."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from riskzoo_assessment import ACCURACIES
from riskzoo_core import (
    Data,
    RiskFunctional,
    RiskzooError,
    format_spec,
    is_matrix,
    missing_groups,
    parameters_of,
    parse_spec,
    registry,
    traits_of,
)

MEAN, BALANCED = "mean", "group_balanced"
TAIL = "cvar:alpha=0.1"
MAX_CELLS = 10_000

_FOR_IMAGES = ("cvar:alpha=0.5", "entropic:t=0.5", "entropic:t=-0.5", "entropic:t=-1")
_BY_RANK = ("cvar:alpha=0.5", TAIL, "trimmed:alpha=0.1", "inverted_cvar:alpha=0.9")
# Cross-entropy is in nats whatever the data, so these parameters need no scaling.
_FOR_CLASSES = ("entropic:t=0.5", "mean_variance:c=0.5", "entropic:t=-0.5", "entropic:t=-1")


@dataclass(frozen=True)
class Candidate:
    """A way to train: a risk and, where the user named one, an optimizer."""

    risk: RiskFunctional
    spec: str
    optimizer: str | None = None

    @classmethod
    def of(cls, given: RiskFunctional | str) -> Candidate:
        """A plugin's risk need not remember its parameters, so it keeps the spec it came from."""
        risk = registry.as_risk(given)
        return cls(risk, registry.spec_of(risk if hasattr(risk, "spec") else given))

    @property
    def name(self) -> str:
        return f"{self.spec} by {self.optimizer}" if self.optimizer else self.spec


def default_goal(data: Data) -> str:
    """Aim at the tail for numbers, and for classes at accuracy, the worst group's if any."""
    if data.classes is None:
        return TAIL
    return "worst_group_accuracy" if data.splits["train"].groups else "accuracy"


def baseline_names(data: Data) -> list[str]:
    """What a risk has to beat."""
    return [MEAN, BALANCED] if data.splits["train"].groups else [MEAN]


def default_risks(
    data: Data, goal: RiskFunctional | str, pilot: Callable[[], NDArray[np.float64]]
) -> list[RiskFunctional | str]:
    """Return risks that stress hard rows, risks that discount them, and the goal itself.

    Args:
        pilot: Gives the losses of a mean-loss model, whose scale sets the parameters with units.
    """
    rows = data.splits["train"]
    risks: list[RiskFunctional | str] = [] if goal in ACCURACIES else [goal]
    risks += ["worst_group"] if rows.groups else []
    if data.classes is None:
        return [*risks, *_BY_RANK, *_scaled_to(pilot())]
    return [*risks, *((*_BY_RANK, *_FOR_CLASSES) if is_matrix(rows.inputs) else _FOR_IMAGES)]


def _scaled_to(losses: NDArray[np.float64]) -> Iterator[str]:
    """A tilt towards high losses must suit their spread, and one away from them their level."""
    for name, key, size, scale in [
        ("entropic", "t", 0.25, losses.std()),
        ("mean_variance", "c", 0.25, losses.std()),
        ("entropic", "t", -0.25, losses.mean()),
    ]:
        if 0 < scale < math.inf:
            yield format_spec(name, {key: float(f"{size / scale:.3g}")})


def expand(risk: RiskFunctional | str) -> Iterator[RiskFunctional | str]:
    """Give one risk for each value where a spec has a list in place of a number.

    >>> list(expand("cvar:alpha=[0.1,0.5]"))
    ['cvar:alpha=0.1', 'cvar:alpha=0.5']
    """
    if not isinstance(risk, str):
        yield risk
        return
    name, given = parse_spec(risk)
    parameters = parameters_of(registry.load(name, "functionals"))
    numbers = {key for key, known in parameters.items() if known.annotation in (float, int)}
    axes = [v if key in numbers and isinstance(v, list) else [v] for key, v in given.items()]
    require_few(math.prod(map(len, axes)))
    for values in product(*axes):
        yield format_spec(name, dict(zip(given, values, strict=True)))


def require_few(count: int) -> None:
    """Refuse a grid that is empty or could not be finished."""
    if not 0 < count <= MAX_CELLS:
        raise RiskzooError(f"A grid must hold from 1 to {MAX_CELLS:,} models, not {count:,}.")


def list_candidates(
    data: Data, risks: Sequence[RiskFunctional | str], optimizers: Sequence[str]
) -> list[Candidate]:
    """Return the baselines, then each risk with each optimizer."""
    baselines = baseline_names(data)
    found = {name: Candidate.of(name) for name in baselines}
    named = [None if optimizer == "auto" else optimizer for optimizer in optimizers] or [None]
    for given in (each for listed in risks for each in expand(listed)):
        plain = Candidate.of(given)
        if "needs_groups" in traits_of(plain.risk) and not data.splits["train"].groups:
            raise missing_groups(plain.spec)
        for optimizer in [] if plain.spec in baselines else named:
            candidate = replace(plain, optimizer=optimizer)
            earlier = found.setdefault(candidate.name, candidate).risk
            if not (earlier is plain.risk or isinstance(given, str) or hasattr(given, "spec")):
                raise RiskzooError(f"Two risks are called {plain.spec}. Give each its own `spec`.")
            require_few(len(found))
    return list(found.values())
