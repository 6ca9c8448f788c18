"""What a comparison aims at, and whether one model is ahead of another by more than noise."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from riskzoo_assessment import ACCURACIES, Outcomes, goal_score
from riskzoo_core import (
    Data,
    RiskFunctional,
    RiskzooError,
    Split,
    intersect,
    parse_spec,
    registry,
    traits_of,
    unknown,
)

MEAN, BALANCED, TAIL = "mean", "group_balanced", "cvar:alpha=0.1"
FEWEST_GROUP_ROWS = 30
_DEFAULT_LIMIT = 0.05
_RARE = 0.5
_NEGLIGIBLE = 0.05
_BLOCKS = 40
_CONFIDENCE = 0.975


def built_in(spec: str) -> str:
    """Return a spec for riskzoo's own risk, even where a plugin provides the same name."""
    return registry.provided_by("riskzoo-functionals", spec)


def plain_name(risk: RiskFunctional | str) -> str:
    """Name a risk as records do."""
    return registry.spec_of(risk).removeprefix("riskzoo-functionals/")


@dataclass(frozen=True)
class Goal:
    """A risk or an accuracy, as a score for which lower is better.

    Attributes:
        given: The metric, or the spec of a plugin's risk that does not remember it.
        limit: The share by which the winner's mean loss may exceed the best mean-loss model's.
        judged: The groups that have enough training rows to decide, if others have too few.
        small_groups: Those others.
        by_class: Whether each class counts as a group of its own, because one is rare.
    """

    metric: RiskFunctional | str
    given: RiskFunctional | str
    limit: float | None = None
    judged: frozenset[str] | None = None
    small_groups: tuple[str, ...] = ()
    by_class: bool = False

    @classmethod
    def of(cls, given: RiskFunctional | str | None, limit: float | str | None, data: Data) -> Goal:
        """Check the user's goal against the data, or choose the usual one."""
        by_class = given is None and _has_rare_class(data)
        limit = _DEFAULT_LIMIT if limit is None and given is None else _share(limit)
        goal = cls(given or "accuracy", "", limit, by_class=by_class)
        rows = goal.prepared(data).splits["train"]
        if given is None:
            given = "worst_group_accuracy" if rows.groups else "accuracy"
            given = given if data.classes else built_in(TAIL)
        metric = _checked(given, data.classes is not None, bool(rows.groups))
        goal = replace(goal, metric=metric, given=metric if hasattr(metric, "spec") else given)
        if not rows.groups:
            return goal
        codes, names = intersect(rows.groups)
        large = np.bincount(codes) >= FEWEST_GROUP_ROWS
        # A rare class must be seen however few rows it has, and one group is no comparison.
        if (
            large.all()
            or large.sum() < 2
            or len(np.unique(rows.targets.cpu().numpy()[large[codes]])) < 2
        ):
            return goal
        judged = frozenset(name for name, enough in zip(names, large, strict=True) if enough)
        return replace(goal, judged=judged, small_groups=tuple(n for n in names if n not in judged))

    @property
    def name(self) -> str:
        return plain_name(self.given)

    @property
    def sign(self) -> int:
        """Turns a value of the goal into a score, and back."""
        return -1 if self.metric in ACCURACIES else 1

    @cached_property
    def traits(self) -> frozenset[str]:
        grouped = self.metric == "worst_group_accuracy"
        return frozenset({"needs_groups"}) if grouped else traits_of(self.metric)

    @property
    def leaves_out_rows(self) -> bool:
        return self.judged is not None and "needs_groups" in self.traits

    def prepared(self, data: Data) -> Data:
        """Add the classes to the groups if one is rare, and they are not there already."""
        train = data.splits["train"]
        if not (self.by_class and data.classes) or groups_split_classes(train):
            return data
        labels, column = np.array(data.classes), getattr(data.encoder, "target", "class")
        splits = {
            name: replace(rows, groups={**rows.groups, column: labels[rows.targets.cpu().numpy()]})
            for name, rows in data.splits.items()
        }
        return replace(data, splits=splits)

    def for_training(self, data: Data) -> Data:
        """Merge the small groups, so that a group risk does not chase a handful of rows."""
        if self.judged is None:
            return data
        splits = dict(data.splits)
        for name in {"train", "validation"} & splits.keys():
            codes, small = self._codes(splits[name].groups)
            codes[small] = np.bincount(codes).argmax() if small.mean() < _NEGLIGIBLE else -1
            splits[name] = replace(splits[name], groups={"group": codes.astype(str)})
        return replace(data, splits=splits)

    def deciding(self, outcomes: Outcomes) -> Outcomes:
        """Return the rows that the goal is taken of."""
        if not self.leaves_out_rows or (small := self._codes(outcomes.groups)[1]).all():
            return outcomes
        return outcomes.take(np.flatnonzero(~small))

    def score(self, outcomes: Outcomes) -> float:
        return goal_score(self.metric, self.deciding(outcomes))

    def judge(self, rows: Split) -> Judge:
        """Prepare to score many models on these rows."""
        kept, groups = np.arange(len(rows)), {}
        if "needs_groups" in self.traits:
            codes, small = self._codes(rows.groups)
            kept = kept if small.all() else kept[~small]
            groups = {"": codes[kept]}
        units = next((each for each in (rows.clusters, rows.ids) if each is not None), None)
        units = kept if units is None else np.unique(units[kept], return_inverse=True)[1]
        blocks = np.random.default_rng(0).permutation(units.max() + 1)[units] % _BLOCKS
        return Judge(self.metric, kept, groups, blocks)

    def _codes(self, groups: Any) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        codes, names = intersect(groups)
        # A group that training never saw counts if it has enough rows here.
        known, sizes = set(self.small_groups), np.bincount(codes)
        small = [
            self.judged is not None
            and name not in self.judged
            and (name in known or size < FEWEST_GROUP_ROWS)
            for name, size in zip(names, sizes, strict=True)
        ]
        return codes, np.array(small)[codes]


@dataclass(frozen=True)
class Judge:
    """Scores the outcomes of fixed rows. Rows of one cluster share a block."""

    metric: RiskFunctional | str
    kept: NDArray[np.int64]
    groups: dict[str, NDArray[np.int64]]
    blocks: NDArray[np.int64]

    def score(self, outcomes: Outcomes) -> float:
        return goal_score(self.metric, self._deciding(outcomes))

    def is_ahead(self, first: Outcomes, second: Outcomes) -> bool:
        """Whether the first is better beyond noise, by a jackknife that leaves out each block."""
        pair, blocks = [self._deciding(each) for each in (first, second)], np.unique(self.blocks)

        def lead(rows: NDArray[np.int64]) -> float:
            ours, theirs = (goal_score(self.metric, each.take(rows)) for each in pair)
            return theirs - ours

        whole = lead(np.arange(len(self.kept)))
        if not whole > 0 or math.isinf(whole) or len(blocks) < 2:
            return whole == math.inf
        leads = [lead(np.flatnonzero(self.blocks != block)) for block in blocks]
        error = np.std(leads) * math.sqrt(len(blocks) - 1)
        return bool(whole > stdtrit(len(blocks) - 1, _CONFIDENCE) * error)

    def _deciding(self, outcomes: Outcomes) -> Outcomes:
        correct = None if outcomes.correct is None else outcomes.correct[self.kept]
        return Outcomes(outcomes.losses[self.kept], correct, groups=self.groups)


def groups_split_classes(rows: Split) -> bool:
    """Whether the rows of each group are all of one class."""
    if not rows.groups or rows.targets.is_floating_point():
        return False
    codes, names = intersect(rows.groups)
    return len(intersect({"group": codes, "class": rows.targets.cpu().numpy()})[1]) == len(names)


def _has_rare_class(data: Data) -> bool:
    """Whether some class has under half of an even share, so that accuracy would overlook it."""
    if data.classes is None:
        return False
    counts = data.splits["train"].targets.unique(return_counts=True)[1].double()
    return bool(counts.min() < _RARE * counts.mean())


def _share(limit: float | str | None) -> float | None:
    """Read ``5%``, ``0.05`` or ``none``."""
    text = str(limit).strip().lower()
    if text in ("none", "inf"):
        return None
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share < (math.inf if text.endswith("%") else 1):
        raise RiskzooError(
            f"max_mean_increase must be a percentage such as 5%, a share below 1, or none, not "
            f"{limit!r}."
        )
    return share


def _checked(goal: RiskFunctional | str, classes: bool, groups: bool) -> RiskFunctional | str:
    """Try the goal on made-up results, so that one that does not suit the data fails at once."""
    if isinstance(goal, str) and goal not in ACCURACIES:
        names = [*ACCURACIES, *registry.names("functionals")]
        plain = [name.rpartition("/")[2] for name in names]
        if (name := parse_spec(goal)[0]).rpartition("/")[2] not in plain:
            raise unknown("goal", name, names)
        goal = registry.as_risk(goal)
    correct, labels = np.ones(2, bool) if classes else None, {"": np.zeros(2)} if groups else {}
    goal_score(goal, Outcomes(np.ones(2), correct, groups=labels))
    return goal
