"""How one column becomes inputs. The fields of these classes are stored with a run."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Number:
    """A column of numbers, or of dates as days since 1970.

    Attributes:
        fill: What stands in for a missing cell: the median of the training rows.
        flag_missing: Whether a second input marks missing cells, as training saw some.
        low, high: The range of the training rows.
        decimal, unit, day_first: How the training rows were spelt, where they showed it.
    """

    name: str
    fill: float = 0.0
    flag_missing: bool = False
    kind: Literal["number", "date"] = "number"
    low: float | None = None
    high: float | None = None
    decimal: str | None = None
    unit: str = ""
    day_first: bool | None = None


@dataclass(frozen=True)
class Category:
    """A column of text.

    Attributes:
        shares: How common each level was in training. A level that training never saw gets these
            as its inputs, so that it counts as the average one.
        sparse: Whether the levels are so many that their inputs are kept sparse. An unseen level
            then has no input, and so no effect of its own.
    """

    name: str
    levels: tuple[str, ...]
    shares: tuple[float, ...]
    sparse: bool = False
