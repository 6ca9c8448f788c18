"""Metrics: risks and accuracies behind one face, on NumPy arrays, with lower always better."""

import pickle
from bisect import bisect
from collections.abc import Iterable
from copy import copy, deepcopy
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_core import (
    RiskFunctional,
    RiskzooError,
    example_weights,
    intersect,
    missing_groups,
    registry,
    takes,
    traits_of,
)

Floats = NDArray[np.float64]
Codes = NDArray[np.int64]

_BUILT_IN = "riskzoo-functionals"
_SMALLEST_REPEATED_SAMPLE = 1000


class _Accuracy:
    def __call__(self, scores: Tensor) -> Tensor:
        return scores.mean()

    def cumulative_spectrum(self, levels: Tensor) -> Tensor:
        return levels


class _WorstGroupAccuracy:
    traits = frozenset({"needs_groups"})

    def __call__(self, scores: Tensor, groups: Tensor) -> Tensor:
        return (groups.bincount(scores) / groups.bincount()).max()


ACCURACIES = {"accuracy": _Accuracy(), "worst_group_accuracy": _WorstGroupAccuracy()}


class Metric:
    """A risk of the losses, or an accuracy as the mean of -1 for a right row and 0 for a wrong one.

    Attributes:
        sign: Turns a value into the number that is reported.
    """

    def __init__(self, risk: RiskFunctional | str) -> None:
        self.name = registry.spec_of(risk).removeprefix(f"{_BUILT_IN}/")
        self.is_accuracy = isinstance(risk, str) and risk in ACCURACIES
        self.sign = -1.0 if self.is_accuracy else 1.0
        self.risk: Any = ACCURACIES[self.name] if self.is_accuracy else registry.new_risk(risk)
        self.traits = traits_of(self.risk)
        self.needs_groups = "needs_groups" in self.traits
        self.is_spectral = callable(getattr(self.risk, "cumulative_spectrum", None))
        self.tail_fraction = float(getattr(self.risk, "tail_fraction", None) or 1.0)
        self._working_copy: Any = deepcopy(self.risk)
        self._initial_state, self._stateless = _state(self._working_copy), False

    @property
    def words(self) -> str | None:
        """The risk's own description, where its name leaves something to explain."""
        explains = ":" in self.name or self.tail_fraction < 1
        return getattr(self.risk, "description", None) if explains else None

    @property
    def label(self) -> str:
        """The name for tables, as in ``worst 10% (cvar:alpha=0.1)``."""
        return f"{self.words} ({self.name})" if self.words else self.name

    def scores(self, outcomes: Outcomes) -> Floats:
        """Return the numbers that this metric is taken of, one a row."""
        if self.needs_groups and not outcomes.groups:
            raise missing_groups(self.name)
        if not self.is_accuracy:
            return np.require(outcomes.losses, np.float64, ["C", "W"])
        if outcomes.correct is None:
            raise RiskzooError(f"{self.name} needs a target that holds classes.")
        return -outcomes.correct.astype(np.float64)

    def groups(self, outcomes: Outcomes) -> Codes | None:
        """Return each row's group, if this metric needs it."""
        return intersect(outcomes.groups)[0] if self.needs_groups else None

    def value(self, scores: Floats, groups: Codes | None = None) -> float:
        """Evaluate on one sample, which is a single group unless ``groups`` are given."""
        # A copy, since nothing stops a third party's risk from sorting its input in place.
        result = self._call(scores.copy(), **self.keywords(scores, groups))
        if np.prod(np.shape(result)) != 1:
            raise RiskzooError(f"{self.name} must return one number, not {np.shape(result)}.")
        return float(result)

    def weights(self, scores: Floats, groups: Codes | None = None) -> Floats:
        """Return how much each row counts in the value."""
        keywords = self.keywords(scores, groups)
        return example_weights(deepcopy(self.risk), torch.tensor(scores), **keywords)[1].numpy()

    def keywords(self, scores: Floats, groups: Codes | None = None) -> dict[str, Tensor]:
        """Return what the risk is called with beside the scores."""
        if not self.needs_groups:
            return {}
        return {"groups": torch.tensor(np.zeros(len(scores), int) if groups is None else groups)}

    def reweighted(self, scores: Floats, counts: Floats) -> Floats:
        """Evaluate once for each row of ``counts``, which says how often each score occurs."""
        if self._takes_weights:
            rows, weights = np.tile(scores, (len(counts), 1)), torch.from_numpy(counts)
            values = self._call(rows, weights=weights, dim=-1, **self.keywords(scores))
            return np.asarray(values.cpu(), np.float64)
        if (counts != counts.round()).any():
            counts = counts * max(1, _SMALLEST_REPEATED_SAMPLE / counts[0].sum())
        return np.array([self.value(scores.repeat(row)) for row in counts.round().astype(int)])

    @torch.no_grad()
    def spectrum(self, levels: Floats) -> Floats:
        """Return the total weight of the best ``levels`` share of the scores."""
        return np.asarray(self.risk.cumulative_spectrum(torch.from_numpy(levels)), np.float64)

    @cached_property
    def quantile_level(self) -> float | None:
        """The level of a risk with the trait ``quantile``: where its spectrum jumps."""
        if "quantile" not in self.traits:
            return None
        if not self.is_spectral:
            return 1 - self.tail_fraction if self.tail_fraction < 1 else None
        steps = 10**9
        return (
            bisect(range(steps), 0.25, key=lambda i: self.spectrum(np.array([i / steps]))[0])
            / steps
        )

    @torch.no_grad()
    def _call(self, scores: Floats, **keywords: Any) -> Any:
        """Call a copy of the risk, which serves again only if calls leave it as it was."""

        def unchanged() -> bool:
            return self._stateless or _state(self._working_copy) == self._initial_state

        risk = self._working_copy if unchanged() else deepcopy(self.risk)
        result = risk(torch.from_numpy(scores), **keywords)
        self._stateless = unchanged()
        return result

    @cached_property
    def _takes_weights(self) -> bool:
        return takes(self.risk, "weights") and takes(self.risk, "dim")


def _state(risk: object) -> object:
    try:
        return pickle.dumps(risk)
    except Exception:
        return object()


def built_in(spec: str) -> str:
    """Return a spec for riskzoo's own risk, even where a plugin provides the same name."""
    return registry.provided_by(_BUILT_IN, spec)


def as_metric(risk: RiskFunctional | str) -> Metric:
    """Return a metric of one's own, building a spec's risk only once."""
    if not isinstance(risk, str):
        return Metric(risk)
    return copy(_of_spec(risk, tuple((entry, entry.target) for entry in registry.entries())))


@lru_cache(maxsize=64)
def _of_spec(spec: str, _providers: object) -> Metric:
    return Metric(spec)


def as_metrics(risks: Iterable[RiskFunctional | str] | RiskFunctional | str) -> list[Metric]:
    """Drop repeats, and number different risks that share a name, as two lambdas do."""
    listed = [risks] if isinstance(risks, str) or not isinstance(risks, Iterable) else risks
    metrics: dict[str, Metric] = {}
    for metric in map(as_metric, {r if isinstance(r, str) else id(r): r for r in listed}.values()):
        is_named_in_full = metric.is_accuracy or "<" not in getattr(metric.risk, "spec", "<")
        if metric.name in metrics and not is_named_in_full:
            metric.name += f" #{len(metrics) + 1}"
        metrics.setdefault(metric.name, metric)
    if not metrics:
        raise RiskzooError("risks is empty. Name at least one, such as 'cvar:alpha=0.1'.")
    return list(metrics.values())
