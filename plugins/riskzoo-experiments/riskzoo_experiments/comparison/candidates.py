"""The risks that a comparison tries."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, product

import numpy as np
import torch
from numpy.typing import NDArray

from riskzoo_core import (
    Data,
    RiskFunctional,
    RiskzooError,
    Split,
    format_spec,
    is_matrix,
    missing_groups,
    parameters_of,
    parse_spec,
    registry,
    traits_of,
)
from riskzoo_experiments.comparison.goal import BALANCED, MEAN, TAIL, Goal, built_in, plain_name
from riskzoo_functionals import intersect
from riskzoo_training import BackboneEncoder

MAX_MODELS = 10_000

_FOR_IMAGES = ("cvar:alpha=0.5", "entropic:t=0.5", "entropic:t=-0.5", "entropic:t=-1")
_OUTLIER_SHARE = 0.9
_TRIMMED, _INVERTED = "trimmed:alpha=0.1", "inverted_cvar:alpha=0.9"


@dataclass(frozen=True, eq=False)
class Candidate:
    """A way to train: a risk and, where the user named one, an optimizer.

    Attributes:
        trains_on_validation: Whether it learns from the validation rows too. It is then
            cross-validated within them.
    """

    risk: RiskFunctional
    spec: str
    optimizer: str | None = None
    trains_on_validation: bool = False

    @classmethod
    def of(cls, given: RiskFunctional | str) -> Candidate:
        """A plugin's risk need not remember its parameters, so it keeps the spec it came from."""
        risk = registry.as_risk(given)
        return cls(risk, plain_name(risk if hasattr(risk, "spec") else given))

    @property
    def name(self) -> str:
        return self.spec + self.suffix

    @property
    def suffix(self) -> str:
        """What follows the risk in a name."""
        by = f" by {self.optimizer}" if self.optimizer else ""
        return by + " with validation rows" * self.trains_on_validation

    @property
    def description(self) -> str:
        """The risk in plain words, if it has any."""
        words = getattr(self.risk, "description", None)
        # A factor such as that of the variance depends on the target's units, and says little.
        return re.sub(r"\S+ x ", "", words) if words else self.spec

    @property
    def is_robust(self) -> bool:
        return "risk_seeking" in traits_of(self.risk)

    @property
    def infers_groups(self) -> bool:
        return self.optimizer is not None and infers_groups(self.optimizer)


def infers_groups(optimizer: str) -> bool:
    """Whether an optimizer weighs rows for the sake of groups that have no labels."""
    return "infers_groups" in traits_of(registry.load(parse_spec(optimizer)[0], "optimizers"))


def default_risks(
    data: Data, goal: Goal, losses: NDArray[np.float64]
) -> list[RiskFunctional | str]:
    """Return the goal itself, and the risks that may serve it better.

    Args:
        losses: Those of a mean-loss model, whose scale sets the parameters that have units.
    """
    rows = data.splits["train"]
    if data.classes and goal.needs_groups and _only_validation_has_groups(data):
        # No risk of the training rows can aim at those groups.
        return []
    if data.classes:
        # Cross-entropy is in nats whatever the data, so these parameters need no scaling.
        stressing, robust = ["entropic:t=0.5", "mean_variance:c=0.5"], ["entropic:t=-1"]
    else:
        # A tilt towards high losses must suit their spread, and one away from them their level.
        spread, level = losses.std(), np.median(losses)
        stressing = [*_scaled("mean_variance", "c", 0.25, spread)]
        robust = [_TRIMMED, *_scaled("entropic", "t", -0.1, level)]
    if data.classes and not is_matrix(rows.inputs):
        specs = list(_FOR_IMAGES)
    elif goal.needs_groups or not (goal.measure.is_risk or data.classes):
        specs = stressing[:1]
    elif not goal.measure.is_risk:
        specs = [*robust, _INVERTED, *stressing[:1]]
    elif goal.ignores_hard_rows:
        specs = [*robust, _INVERTED]
    else:
        specs = ["cvar:alpha=0.5", TAIL, *stressing]
        # Ignoring hard rows serves such a goal only where a few extreme targets spoil every fit.
        largest = np.sort(losses)[-math.ceil(len(losses) / 20) :]
        has_outliers = largest.sum() > _OUTLIER_SHARE * losses.sum()
        specs += [_TRIMMED] if has_outliers and not data.classes else []
    if rows.groups:
        specs.append("worst_group:separate=true" if goal.measure.separate else "worst_group")
    return [*[goal.given] * goal.measure.is_risk, *map(built_in, specs)]


def last_layer_candidates(data: Data, goal: Goal) -> list[Candidate]:
    """Return the further ways in which a linear classifier can serve a goal over groups."""
    if not (data.classes and goal.needs_groups):
        return []
    train, held_out = data.splits["train"], data.splits.get("validation", data.splits["train"])
    frozen, found = isinstance(data.encoder, BackboneEncoder), []
    if not _has_groups_within_classes(train) and (frozen or _has_groups_within_classes(held_out)):
        mean = Candidate.of(built_in(MEAN))
        specs = (registry.provided_by("riskzoo-models", name) for name in ("jtt", "afr"))
        found += [replace(mean, optimizer=spec) for spec in specs]
    # Validation rows often hold most of what is known of the small groups (Kirichenko et al.).
    if frozen and held_out is not train and _has_groups_within_classes(held_out):
        found.append(replace(Candidate.of(built_in(BALANCED)), trains_on_validation=True))
    return found


def _only_validation_has_groups(data: Data) -> bool:
    train, held_out = data.splits["train"], data.splits.get("validation", data.splits["train"])
    within = [_has_groups_within_classes(rows) for rows in (train, held_out)]
    return is_matrix(train.inputs) and within == [False, True]


def _has_groups_within_classes(rows: Split) -> bool:
    classes = rows.targets.cpu().numpy()
    return len(intersect({**rows.groups, "": classes})[1]) > len(np.unique(classes))


def _scaled(name: str, key: str, size: float, scale: float) -> Iterator[str]:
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


def require_few(number: int) -> None:
    """Refuse a grid that is empty or could not be finished."""
    if not 0 < number <= MAX_MODELS:
        raise RiskzooError(f"A grid must hold from 1 to {MAX_MODELS:,} models, not {number:,}.")


def list_candidates(
    data: Data, risks: Sequence[RiskFunctional | str], optimizers: Sequence[str]
) -> list[Candidate]:
    """Return the mean and, with groups, their balanced mean; then each risk with each optimizer."""
    baselines = [MEAN, BALANCED] if data.splits["train"].groups else [MEAN]
    distinct = {name: Candidate.of(built_in(name)) for name in baselines}
    asked: dict[str, Candidate] = {}
    for given in (each for listed in risks for each in expand(listed)):
        candidate = Candidate.of(given)
        if "needs_groups" in traits_of(candidate.risk) and not data.splits["train"].groups:
            raise missing_groups(candidate.spec)
        # Different risks may print alike, as two lambdas do.
        for number in count(1):
            spec = candidate.spec if number == 1 else f"{candidate.spec} #{number}"
            if _same(distinct.setdefault(spec, replace(candidate, spec=spec)).risk, candidate.risk):
                break
        asked[spec] = distinct[spec]
        require_few(len(distinct))
    named = [None if optimizer == "auto" else optimizer for optimizer in optimizers] or [None]
    return [
        *(distinct[name] for name in baselines),
        *(
            replace(candidate, optimizer=optimizer)
            for name, candidate in asked.items()
            for optimizer in dict.fromkeys(named)
            if optimizer or name not in baselines
        ),
    ]


def _same(first: RiskFunctional, second: RiskFunctional) -> bool:
    """Tell two risks apart by their values on made-up losses."""
    if first is second:
        return True
    losses = torch.linspace(0.1, 2, 1000, dtype=torch.float64).square()

    def value(risk: RiskFunctional) -> float:
        groups = {"groups": (losses > 1).long()} if "needs_groups" in traits_of(risk) else {}
        return float(registry.new_risk(risk)(losses.clone(), **groups).detach())

    return value(first) == value(second)
