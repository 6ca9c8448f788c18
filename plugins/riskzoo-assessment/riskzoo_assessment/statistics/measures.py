"""Measures: one interface for risks and metrics, in which lower can always be better."""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_core import missing_groups

Floats = NDArray[np.float64]
Codes = NDArray[np.int64]


class Measure(ABC):
    """A risk of the losses or a metric of the predictions.

    Attributes:
        name: As in records.
        separate: It takes each group column by itself.
        ideal: The best value, if neither higher nor lower is simply better.
        tail_fraction: The share of the rows that the value mainly rests on.
    """

    name: str
    traits: frozenset[str]
    is_risk: bool
    needs_groups: bool
    separate: bool
    needs_probabilities = higher_is_better = False
    ideal: float | None = None
    tail_fraction = 1.0

    @property
    def words(self) -> str | None:
        """A description, where the name leaves something to explain."""
        return None

    @property
    def label(self) -> str:
        """The name for tables, as in ``worst 10% (cvar:alpha=0.1)``."""
        return f"{self.words} ({self.name})" if self.words else self.name

    @property
    @abstractmethod
    def phrase(self) -> str:
        """The name for sentences, as in ``the mean loss of the worst 10%``."""

    def sign(self, outcomes: Outcomes) -> float:
        """Return -1 where a higher reported value is better, and else 1."""
        return outcomes.sign if self.is_risk else -1.0 if self.higher_is_better else 1.0

    def of(self, outcomes: Outcomes) -> float:
        """Return the value as it is reported, or NaN if it is undefined on these rows."""
        if self.needs_groups and not outcomes.groups:
            raise missing_groups(self.name)
        with np.errstate(all="ignore"):
            return self._of(outcomes)

    def score(self, outcomes: Outcomes) -> float:
        """Return a number for which lower is better. An undefined value ranks last."""
        value = self.of(outcomes)
        score = self.sign(outcomes) * value if self.ideal is None else abs(value - self.ideal)
        return math.inf if math.isnan(score) else score

    @abstractmethod
    def _of(self, outcomes: Outcomes) -> float: ...


def row_weights(outcomes: Outcomes) -> Floats:
    """Return the rows' weights, which are 1 if there are none."""
    return np.ones(len(outcomes.losses)) if outcomes.weights is None else outcomes.weights


def effective_size(weights: Floats) -> float:
    """Return how many rows of equal weight give a mean as closely (Kish's formula)."""
    shares = weights / weights.sum()
    return 1 / float(np.sum(shares * shares))
