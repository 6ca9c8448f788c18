"""What a method needs of its arguments and of the problem."""

from numbers import Integral

import torch
from torch import Tensor, nn

from riskzoo_core import Problem, RiskzooError, UnsuitableError, traits_of
from riskzoo_functionals import cvar_level, is_mean, number

_AMPLE_TAIL_ROWS = 25


def count(name: str, value: object) -> int:
    """Return an argument that counts something, if it is 1 or more."""
    if isinstance(value, Integral) and int(value) >= 1:
        return int(value)
    raise RiskzooError(f"{name} must be a whole number of at least 1, not {value!r}.")


def tail_share(alpha: object) -> float:
    """Return the size of a tail."""
    return number("alpha", alpha, above=0, most=1)


def require_fixed(component: object, noun: str = "risk") -> None:
    """Refuse a risk or a loss that has parameters to train."""
    if isinstance(component, nn.Module) and any(p.requires_grad for p in component.parameters()):
        raise UnsuitableError(f"It cannot train the {noun}'s own parameters.")


def cvar_options(problem: Problem, wanted: str = "the risk cvar") -> dict[str, float]:
    """Return the ``alpha`` of a CVaR, known by its spectrum, and refuse any other risk."""
    require_fixed(problem.risk)
    if (alpha := cvar_level(problem.risk)) is None:
        raise UnsuitableError(f"It needs {wanted}.")
    return {"alpha": alpha}


def declared_options(problem: Problem, trait: str, wanted: str, *names: str) -> dict[str, float]:
    """Return the parameters of a risk that declares a formula, and refuse any other risk."""
    require_fixed(problem.risk)
    if trait not in traits_of(problem.risk):
        raise UnsuitableError(f"It needs {wanted}, or another with the trait {trait}.")
    return {name: float(getattr(problem.risk, name)) for name in names}


def batches_mislead(problem: Problem) -> bool:
    """Whether the average risk of a batch differs from the risk of all the rows."""
    return problem.batch_size < len(problem) and not is_mean(problem.risk)


def batches_lack_tail(problem: Problem) -> bool:
    """Whether a batch holds too few of the rows that decide the risk."""
    if not batches_mislead(problem):
        return False
    return (
        problem.batch_size * deciding_share(problem.risk, problem.groups, problem.weights)
        < _AMPLE_TAIL_ROWS
    )


def specialist_rating(problem: Problem, trait: str) -> float:
    """Rate a method that is made for the risks with a trait."""
    return 60 if trait in traits_of(problem.risk) and batches_mislead(problem) else 0


def group_shares(groups: Tensor, weights: Tensor | None) -> Tensor:
    """Return each numbered group's share of the rows, or of their weight."""
    codes = groups.cpu().reshape(len(groups), -1)
    masses = torch.ones(len(codes)).double() if weights is None else weights.cpu().double()
    return codes.flatten().bincount(masses.repeat_interleave(codes.shape[1])) / masses.sum()


def deciding_share(risk: object, groups: Tensor | None, weights: Tensor | None = None) -> float:
    """Return the share of the rows that a risk may rest on: its tail, or the smallest group."""
    if groups is not None and "needs_groups" in traits_of(risk):
        shares = group_shares(groups, weights)
        return float(shares[shares > 0].min())
    declared = getattr(risk, "tail_fraction", None) or getattr(risk, "dropped_fraction", None)
    return declared or cvar_level(risk) or 1.0
