"""What a method needs of its arguments and of the problem."""

from numbers import Integral

from torch import Tensor

from riskzoo_core import Problem, RiskzooError, UnsuitableError, number, registry, traits_of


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
    # A trimmed mean rests on most rows, but has to find the few that it drops.
    declared = "alpha" if risk_name(risk) == "trimmed" else "tail_fraction"
    return getattr(risk, declared, None) or 1.0
