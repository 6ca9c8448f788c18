"""What a method needs of its arguments and of the problem."""

import math
from numbers import Integral, Real

from torch import Tensor

from riskzoo_core import registry
from riskzoo_core.errors import RiskzooError, UnsuitableError
from riskzoo_core.protocols import traits_of
from riskzoo_core.training.problem import Problem


def number(
    name: str,
    value: object,
    *,
    above: float = -math.inf,
    least: float = -math.inf,
    most: float = math.inf,
) -> float:
    """Return an argument as a float, if it is a finite number in its range."""
    found = float(value) if isinstance(value, Real) else math.nan
    if math.isfinite(found) and above < found <= most and found >= least:
        return found
    words = [("above", above), ("at least", least), ("at most", most)]
    wanted = " and".join(f" {word} {limit:g}" for word, limit in words if math.isfinite(limit))
    raise RiskzooError(f"{name} must be a finite number{wanted}, not {value!r}.")


def count(name: str, value: object) -> int:
    """Return an argument that counts something, if it is 1 or more."""
    if isinstance(value, Integral) and int(value) >= 1:
        return int(value)
    raise RiskzooError(f"{name} must be a whole number of at least 1, not {value!r}.")


def tail_share(alpha: object) -> float:
    """Return the size of a tail."""
    return number("alpha", alpha, above=0, most=1)


def risk_name(risk: object) -> str:
    """Return the name in a risk's spec."""
    return registry.spec_of(risk).partition(":")[0]


def risk_parameters(problem: Problem, **accepted: tuple[str, ...]) -> dict[str, float]:
    """Read the parameters of the problem's risk, given those wanted of each accepted risk."""
    wanted = accepted.get(risk_name(problem.risk))
    if wanted is None or not all(hasattr(problem.risk, key) for key in wanted):
        raise UnsuitableError(f"It needs the risk {' or '.join(accepted)}.")
    return {key: getattr(problem.risk, key) for key in wanted}


def deciding_share(risk: object, groups: Tensor | None) -> float:
    """Return the share of the rows that a risk may rest on: its tail, or the smallest group."""
    if groups is not None and "needs_groups" in traits_of(risk):
        return int(groups.unique(return_counts=True)[1].min()) / len(groups)
    return getattr(risk, "tail_fraction", None) or 1.0
