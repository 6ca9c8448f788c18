"""A risk of the losses as a measure, on NumPy arrays."""

import math
import pickle
from bisect import bisect
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.statistics.grouping import Grouping
from riskzoo_assessment.statistics.measures import Codes, Floats, Measure
from riskzoo_core import (
    RiskFunctional,
    RiskzooError,
    example_weights,
    missing_groups,
    registry,
    takes,
    traits_of,
)
from riskzoo_functionals import cvar_level, repeat_counts

_BUILT_IN = "riskzoo-functionals"
_SMALLEST_REPEATED_SAMPLE = 1000
_MOST_REPEATED_ROWS = 20_000_000


class RiskMeasure(Measure):
    """A risk. Row weights go to its keyword ``weights``, or to its spectrum, or repeat the rows."""

    is_risk = True

    def __init__(self, risk: RiskFunctional | str) -> None:
        self.name = registry.spec_of(risk).removeprefix(f"{_BUILT_IN}/")
        self.risk: Any = registry.new_risk(risk)
        self.traits = traits_of(self.risk)
        self.needs_groups = "needs_groups" in self.traits
        self.separate = self.needs_groups and getattr(self.risk, "separate", False)
        self.is_spectral = callable(getattr(self.risk, "cumulative_spectrum", None))
        self.tail_fraction = float(getattr(self.risk, "tail_fraction", None) or 1.0)
        self.takes_weights = takes(self.risk, "weights")
        self._working_copy: Any = deepcopy(self.risk)
        self._initial_state, self._stateless = _state(self._working_copy), False

    @property
    def words(self) -> str | None:
        """The risk's own description, where its name leaves something to explain."""
        explains = ":" in self.name or self.tail_fraction < 1
        return getattr(self.risk, "description", None) if explains else None

    @property
    def phrase(self) -> str:
        if "largest_group_mean" in self.traits:
            return "the mean loss of the worst group"
        if (alpha := cvar_level(self.risk)) is None:
            return f"the risk {self.label}"
        return "the mean loss" if alpha == 1 else f"the mean loss of the worst {100 * alpha:g}%"

    @staticmethod
    def losses(outcomes: Outcomes) -> Floats:
        """Return the losses in a form that torch can share."""
        return np.require(outcomes.losses, np.float64, ["C", "W"])

    def value(
        self, losses: Floats, groups: Codes | None = None, weights: Floats | None = None
    ) -> float:
        """Evaluate on one sample, which is a single group unless ``groups`` are given."""
        if not len(losses):
            return math.nan
        if weights is not None and not self.takes_weights and self.is_spectral:
            return float(np.sum(self._by_spectrum(losses, weights) * losses))
        # Indexing copies, and nothing stops a third party's risk from sorting its input in place.
        rows, keywords = self._arguments(losses, groups, weights)
        result = self._call(losses.copy() if rows is None else losses[rows], **keywords)
        if np.prod(np.shape(result)) != 1:
            raise RiskzooError(f"{self.name} must return one number, not {np.shape(result)}.")
        return float(result)

    def slopes(
        self, losses: Floats, groups: Codes | None = None, weights: Floats | None = None
    ) -> Floats:
        """Return how much each loss counts in the value."""
        if weights is not None and not self.takes_weights and self.is_spectral:
            return self._by_spectrum(losses, weights)
        rows, keywords = self._arguments(losses, groups, weights)
        given = torch.tensor(losses if rows is None else losses[rows])
        found = example_weights(deepcopy(self.risk), given, **keywords)[1].numpy()
        return found if rows is None else np.asarray(np.bincount(rows, found), np.float64)

    def weights(self, outcomes: Outcomes) -> Floats:
        """Return how much each row counts in the value."""
        rows, losses, groups, weights = self._counted(outcomes)
        found = np.zeros(len(outcomes.losses))
        np.add.at(found, rows, self.slopes(losses, groups, weights))
        return found

    def repeats(self, weights: Floats) -> Codes:
        """Return the smallest whole numbers that are in the proportions of the weights."""
        return repeat_counts(weights, _MOST_REPEATED_ROWS, f"{self.name} takes no weights")

    def reweighted(self, losses: Floats, counts: Floats) -> Floats:
        """Evaluate once for each row of ``counts``, which says how often each loss occurs."""
        if self.takes_weights and takes(self.risk, "dim"):
            rows, weights = np.tile(losses, (len(counts), 1)), torch.from_numpy(counts)
            values = self._call(rows, weights=weights, dim=-1, **self._arguments(losses)[1])
            return np.asarray(values.cpu(), np.float64)
        if self.takes_weights:
            return np.array([self.value(losses, None, row) for row in counts])
        if (counts != counts.round()).any():
            counts = counts * max(1, _SMALLEST_REPEATED_SAMPLE / counts[0].sum())
        return np.array([self.value(losses.repeat(row)) for row in counts.round().astype(int)])

    @torch.no_grad()
    def spectrum(self, levels: Floats) -> Floats:
        """Return the total weight of the best ``levels`` share of the losses."""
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
    def _call(self, losses: Floats, **keywords: Any) -> Any:
        """Call a copy of the risk, which serves again only if calls leave it as it was."""

        def unchanged() -> bool:
            return self._stateless or _state(self._working_copy) == self._initial_state

        risk = self._working_copy if unchanged() else deepcopy(self.risk)
        result = risk(torch.from_numpy(losses), **keywords)
        self._stateless = unchanged()
        return result

    def _of(self, outcomes: Outcomes) -> float:
        return outcomes.sign * self.value(*self._counted(outcomes)[1:])

    def _counted(self, outcomes: Outcomes) -> tuple[Any, Floats, Codes | None, Floats | None]:
        """Return the rows that the risk is taken of, and their losses, groups and weights."""
        weights, codes = outcomes.weights, None
        rows: Codes | slice = slice(None) if weights is None else np.flatnonzero(weights)
        if self.needs_groups:
            if not outcomes.groups:
                raise missing_groups(self.name)
            rows, codes = Grouping.of(outcomes, self.separate).counted(weights)
        return rows, self.losses(outcomes)[rows], codes, None if weights is None else weights[rows]

    def _arguments(
        self, losses: Floats, groups: Codes | None = None, weights: Floats | None = None
    ) -> tuple[Codes | None, dict[str, Tensor]]:
        """Return the rows to call the risk with, if any must be repeated, and its keywords."""
        rows, keywords = None, {}
        if weights is not None and self.takes_weights:
            keywords["weights"] = torch.tensor(weights)
        elif weights is not None:
            rows = np.arange(len(losses)).repeat(self.repeats(weights))
        if self.needs_groups:
            groups = np.zeros(len(losses), int) if groups is None else groups
            keywords["groups"] = torch.tensor(groups if rows is None else groups[rows])
        return rows, keywords

    def _by_spectrum(self, losses: Floats, weights: Floats) -> Floats:
        order, slopes = losses.argsort(), np.empty(len(losses))
        totals = np.append(0, weights[order].cumsum())
        slopes[order] = np.diff(self.spectrum(totals / totals[-1]))
        return slopes


def _state(risk: object) -> object:
    try:
        return pickle.dumps(risk)
    except Exception:
        return object()


def built_in(spec: str) -> str:
    """Return a spec for riskzoo's own risk, even where a plugin provides the same name."""
    return registry.provided_by(_BUILT_IN, spec)
