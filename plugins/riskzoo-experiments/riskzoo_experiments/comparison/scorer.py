"""Scoring many models on the same rows, and telling a lead from noise."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from riskzoo_assessment import Outcomes
from riskzoo_core import Split
from riskzoo_experiments.comparison.goal import Goal

_BLOCKS = 40
_CONFIDENCE = 0.975


@dataclass(frozen=True)
class Scorer:
    """Takes a goal of the outcomes of fixed rows.

    Attributes:
        kept: The rows that count, each once for every group that it is in.
        blocks: A block for each of those. Rows of one cluster share theirs.
    """

    goal: Goal
    kept: NDArray[np.int64]
    groups: dict[str, NDArray[np.int64]]
    blocks: NDArray[np.int64]

    @classmethod
    def of(cls, goal: Goal, rows: Split) -> Scorer:
        kept, groups = np.arange(len(rows)), {}
        if goal.needs_groups:
            kept, codes, _ = goal.counted_members(rows.groups)
            groups = {"": codes}
        units = next((each for each in (rows.clusters, rows.ids) if each is not None), None)
        units = kept if units is None else np.unique(units[kept], return_inverse=True)[1]
        blocks = np.random.default_rng(0).permutation(units.max() + 1)[units] % _BLOCKS
        return cls(goal, kept, groups, blocks)

    def score(self, outcomes: Outcomes) -> float:
        """Return the goal as a number for which lower is better."""
        return self.goal.measure.score(self._counted(outcomes))

    def is_clearly_better(self, first: Outcomes, second: Outcomes) -> bool:
        """Whether the first is better beyond noise, by a jackknife that leaves out each block."""
        pair, blocks = [self._counted(each) for each in (first, second)], np.unique(self.blocks)

        def lead(rows: NDArray[np.int64]) -> float:
            ours, theirs = (self.goal.measure.score(each.take(rows)) for each in pair)
            return theirs - ours

        whole = lead(np.arange(len(self.kept)))
        if not whole > 0 or math.isinf(whole) or len(blocks) < 2:
            return whole == math.inf
        leads = np.array([lead(np.flatnonzero(self.blocks != block)) for block in blocks])
        if not np.isfinite(leads).all():
            return False
        error = leads.std() * math.sqrt(len(blocks) - 1)
        return bool(whole > stdtrit(len(blocks) - 1, _CONFIDENCE) * error)

    def _counted(self, outcomes: Outcomes) -> Outcomes:
        """Leave out the columns that the goal does not read, as the rest are copied often."""
        lean = replace(outcomes, groups={}, ids=None, clusters=None, features=None)
        if self.goal.measure.is_risk or "ignores_classes" in self.goal.measure.traits:
            lean = replace(lean, targets=None, predictions=None, probabilities=None)
        return replace(lean.take(self.kept), groups=self.groups) if self.groups else lean
