"""What a comparison aims at, and which groups are large enough to count."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from riskzoo_assessment import Measure, Outcomes, as_measure, as_requirements
from riskzoo_core import Data, Loss, RiskFunctional, RiskzooError, Split, is_matrix, registry
from riskzoo_functionals import choose_loss, intersect, separate
from riskzoo_training import BackboneEncoder

MEAN, BALANCED, TAIL = "mean", "group_balanced", "cvar:alpha=0.1"
MIN_GROUP_SIZE, _FEWEST_GROUP_ROWS, _GROUP_SHARE = 30, 5, 0.01
_DEFAULT_LIMIT = 0.05
_RARE, _MOST_CLASSES_AS_GROUPS = 0.5, 20
_NEGLIGIBLE = 0.05

Codes = NDArray[np.int64]
Groups = Mapping[str, NDArray[Any]]


def built_in(spec: str) -> str:
    """Return a spec for riskzoo's own risk, even where a plugin provides the same name."""
    return registry.provided_by("riskzoo-functionals", spec)


def plain_name(risk: RiskFunctional | str) -> str:
    """Name a risk as records do."""
    return registry.spec_of(risk).removeprefix("riskzoo-functionals/")


@dataclass(frozen=True)
class Goal:
    """A risk or a metric, with the terms on which it is pursued.

    Attributes:
        given: The risk or metric, or its spec.
        limit: The share by which the winner's mean loss may exceed the best mean-loss model's.
        threshold: The user's probability from which the second of two classes is predicted.
        large_groups: The groups that have enough training rows to decide, if others have too few.
        small_groups: Those others.
        by_class: Whether each class counts as a group of its own.
    """

    given: Any
    limit: float | None = None
    threshold: float | None = None
    min_group_size: int = MIN_GROUP_SIZE
    large_groups: frozenset[str] | None = None
    small_groups: tuple[str, ...] = ()
    by_class: bool = False

    @classmethod
    def of(
        cls,
        given: Any,
        data: Data,
        loss: Loss | str | None = None,
        limit: float | str | None = None,
        threshold: float | None = None,
        min_group_size: int | None = None,
    ) -> Goal:
        """Check the user's goal against the data, or choose the usual one."""
        if given is None and not data.classes and _is_asymmetric(loss):
            given = built_in(MEAN)
        asked, is_default = limit is not None, given is None
        limit = _DEFAULT_LIMIT if not asked and is_default else _share(limit)
        if threshold is not None and len(data.classes or ()) != 2:
            raise RiskzooError("--threshold needs a target with two classes.")
        grouped = bool(data.splits.get("validation", data.splits["train"]).groups)
        by_class = is_default and _has_rare_class(data)
        if by_class and not grouped and len(data.classes or ()) > _MOST_CLASSES_AS_GROUPS:
            # Among so many classes the worst has an accuracy near zero, whatever the model.
            given, by_class = "balanced_accuracy", False
        if given is None:
            given = "worst_group_accuracy" if grouped or by_class else "accuracy"
            given = given if data.classes else built_in(TAIL)
        if is_default and not asked and data.classes and _has_images_or_text(data):
            # Of images and text it is the class that is wanted. Ignoring wrong labels, or a
            # shortcut that suits most rows, raises the mean loss of the very model that does so.
            limit = None
        if min_group_size is None:
            # In small data, 30 rows can be the very minority that the groups were named for.
            share = math.ceil(_GROUP_SHARE * len(data.splits["train"]))
            min_group_size = min(max(share, _FEWEST_GROUP_ROWS), MIN_GROUP_SIZE)
        goal = cls(given, limit, threshold, min_group_size)
        by_class |= bool(goal.needs_groups and data.classes and not grouped)
        goal = replace(goal, by_class=by_class)
        # A goal that does not suit the data must fail before any training.
        goal.measure.score(_example_outcomes(data.classes, grouped or by_class))
        return goal._with_sizes(goal.prepared(data).splits["train"])

    @cached_property
    def measure(self) -> Measure:
        return as_measure(self.given)

    @property
    def name(self) -> str:
        return self.measure.name

    @property
    def phrase(self) -> str:
        return self.measure.phrase

    @property
    def needs_groups(self) -> bool:
        return self.measure.needs_groups

    @property
    def ignores_hard_rows(self) -> bool:
        return "risk_seeking" in self.measure.traits

    @property
    def leaves_out_rows(self) -> bool:
        return self.large_groups is not None and self.needs_groups

    def errors_counted(self, classes: tuple[str, ...]) -> int:
        """Of the first two classes, count those whose mistakes it minds at equal probabilities."""
        right, *wrong = (
            self.measure.score(_example_outcomes(classes, True, each)) for each in (-1, 0, 1)
        )
        return sum(each > right for each in wrong)

    def check_requirements(self, requirements: Sequence[str] | str, data: Data) -> None:
        """Refuse a requirement that the winner's test rows could not be checked against."""
        rows = _example_outcomes(data.classes, bool(self.prepared(data).splits["test"].groups))
        for each in as_requirements(requirements):
            each.check_suits(rows, models=2)
            each.measure.score(rows)

    def prepared(self, data: Data) -> Data:
        """Add the classes to the groups if they count apart, and are not there already."""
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
        if self.large_groups is None:
            return data
        splits = dict(data.splits)
        for name in {"train", "validation"} & splits.keys():
            columns, _, too_small = self._groups(splits[name].groups)
            for codes, small in zip(columns, too_small, strict=True):
                codes[small] = np.bincount(codes).argmax() if small.mean() < _NEGLIGIBLE else -1
            merged = {f"group {i}": codes.astype(str) for i, codes in enumerate(columns)}
            splits[name] = replace(splits[name], groups=merged)
        return replace(data, splits=splits)

    def counted_members(self, groups: Groups) -> tuple[Codes, Codes, list[str]]:
        """List each row once for every group of it that counts, with that group's code."""
        codes, names, small = self._groups(groups)
        counts = ~small | small.all()
        return np.nonzero(counts)[1], codes[counts], names

    def counted(self, outcomes: Outcomes) -> Outcomes:
        """Return the rows that the goal is taken of."""
        if not self.leaves_out_rows:
            return outcomes
        rows, codes, names = self.counted_members(outcomes.groups)
        if not self.measure.separate:
            return outcomes.take(rows)
        # A row now stands in several groups, and its copies are not independent.
        clusters = rows if outcomes.clusters is None else outcomes.clusters[rows]
        groups = {"group": np.array(names)[codes]}
        return replace(outcomes.take(rows), groups=groups, clusters=clusters, ids=None)

    def score(self, outcomes: Outcomes) -> float:
        """Return the goal as a number for which lower is better."""
        return self.measure.score(self.counted(outcomes))

    def _with_sizes(self, rows: Split) -> Goal:
        if not rows.groups:
            return self
        codes, names, _ = self._groups(rows.groups)
        large = np.bincount(codes.ravel()) >= self.min_group_size
        # A rare class must be seen however few rows it has, and one group is no comparison.
        targets = rows.targets.cpu().numpy()[large[codes].any(0)]
        if large.all() or large.sum() < 2 or len(np.unique(targets)) < 2:
            return self
        kept = frozenset(name for name, enough in zip(names, large, strict=True) if enough)
        small = tuple(name for name in names if name not in kept)
        return replace(self, large_groups=kept, small_groups=small)

    def group_codes(self, groups: Groups) -> tuple[Codes, list[str]]:
        """Return a row of codes for each way of grouping, and the groups' names."""
        codes, names = (separate if self.measure.separate else intersect)(groups)
        return np.atleast_2d(codes), names

    def _groups(self, groups: Groups) -> tuple[Codes, list[str], NDArray[np.bool_]]:
        """Return those codes and names, and where groups are small."""
        codes, names = self.group_codes(groups)
        # A group that training never saw counts if it has enough rows here.
        known, sizes = set(self.small_groups), np.bincount(codes.ravel())
        small = [
            self.large_groups is not None
            and name not in self.large_groups
            and (name in known or size < self.min_group_size)
            for name, size in zip(names, sizes, strict=True)
        ]
        return codes, names, np.array(small)[codes]


def groups_split_classes(rows: Split) -> bool:
    """Whether the rows of each group are all of one class."""
    if not rows.groups or rows.targets.is_floating_point():
        return False
    codes, names = intersect(rows.groups)
    return len(intersect({"group": codes, "class": rows.targets.cpu().numpy()})[1]) == len(names)


def _is_asymmetric(loss: Loss | str | None) -> bool:
    """Whether a loss treats too high and too low differently, as for a count or a quantile.

    Only its mean then gives the total or the quantile that it was chosen for.
    """
    outputs = torch.tensor([[0.25], [0.75]], dtype=torch.float64)
    function = registry.as_loss(choose_loss(loss, False))
    try:
        below, above = function(outputs, outputs.new_full((2,), 0.5))
    except (RuntimeError, TypeError, ValueError, IndexError):
        # Training tries a user's loss too, and says what is wrong with it.
        return False
    return not below.allclose(above)


def _has_images_or_text(data: Data) -> bool:
    return isinstance(data.encoder, BackboneEncoder) or not is_matrix(data.splits["train"].inputs)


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


def _example_outcomes(
    classes: tuple[str, ...] | None, grouped: bool, mistaken: int = -1
) -> Outcomes:
    """Return two rows of each class, all predicted rightly but one of the ``mistaken`` class."""
    targets = np.arange(len(classes or "1")).repeat(2)
    ones, groups = np.ones(len(targets)), {"": np.zeros(len(targets))} if grouped else {}
    if classes is None:
        return Outcomes(ones, None, ones, ones, groups)
    labels = np.array(classes, dtype=object)
    chosen = (targets + (np.arange(len(targets)) == 2 * mistaken)) % len(classes)
    rows = Outcomes(ones, chosen == targets, labels[targets], labels[chosen], groups)
    return replace(rows, probabilities=np.eye(len(classes))[targets], classes=classes)
