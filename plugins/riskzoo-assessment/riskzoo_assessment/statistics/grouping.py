"""The groups that an assessment reports on."""

from dataclasses import dataclass

import numpy as np

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.statistics.measures import Codes, Floats
from riskzoo_core import RiskzooError
from riskzoo_functionals import MAX_GROUPS, intersect, members, separate


@dataclass(frozen=True)
class Grouping:
    """Named sets of rows, which may overlap.

    Attributes:
        left_out: The names of the groups that are under the minimum size.
    """

    names: list[str]
    members: list[Codes]
    left_out: list[str]

    @classmethod
    def of(cls, outcomes: Outcomes, separately: bool = False) -> "Grouping":
        """Intersect the group columns, or take each by itself. A group of no weight is none."""
        columns, n = outcomes.groups, len(outcomes.losses)
        if not columns:
            return cls([], [], [])
        if (separately or outcomes.separate_groups) and len(columns) > 1:
            codes, names = separate(columns)
            parts = [places % n for places in members(codes.ravel())]
        else:
            codes, names = intersect(columns, MAX_GROUPS)
            parts = members(codes)
        groups = dict(zip(names, parts, strict=True))
        if (weights := outcomes.weights) is not None and weights.any():
            groups = {name: rows for name, rows in groups.items() if weights[rows].any()}
        large = {
            name: rows for name, rows in groups.items() if len(rows) >= outcomes.min_group_size
        }
        if not large:
            raise RiskzooError(
                f"No group has the minimum size of {outcomes.min_group_size:,} rows. The largest "
                f"has {max(map(len, groups.values())):,}."
            )
        return cls([*large], [*large.values()], [name for name in groups if name not in large])

    def counted(self, weights: Floats | None) -> tuple[Codes, Codes]:
        """Return each group's rows in turn, without those of no weight, and the group of each."""
        parts = [rows if weights is None else rows[weights[rows] > 0] for rows in self.members]
        sizes = [len(rows) for rows in parts if len(rows)]
        return np.concatenate(parts), np.arange(len(sizes)).repeat(sizes)
