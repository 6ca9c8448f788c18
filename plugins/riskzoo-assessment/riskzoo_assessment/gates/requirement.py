"""Reading a requirement, such as ``cvar:alpha=0.1<=3.5`` or ``recall>=baseline-2%``."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from riskzoo_assessment.goals import as_measure
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.statistics.measures import Measure
from riskzoo_core import RiskzooError

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_FORM = re.compile(
    rf"(?P<spec>[^<>]+)(?P<side>[<>])=?\s*"
    rf"(?:(?P<limit>[-+]?{_NUMBER})|baseline\s*(?P<margin>[-+]\s*{_NUMBER})?)\s*"
    r"(?P<percent>(?<=[\d.])%|(?<=\d )%)?\s*(?P<groups>(?:for|in) (?:every|each) group)?",
    re.IGNORECASE,
)
_EXAMPLES = "'cvar:alpha=0.1<=3.5', 'recall>=0.8 for every group' or 'mean<=baseline+2%'"


@dataclass(frozen=True)
class Requirement:
    """A limit on a risk or a metric.

    Attributes:
        side: 1 if the value must be at most the limit, and -1 if at least.
        amount: The limit or, against the baseline, what is added to the baseline's value.
        share: What is also added to it, as a share of its size.
        in_percent: The limit was written as a percentage.
    """

    text: str
    measure: Measure
    side: int
    amount: float
    against_baseline: bool = False
    share: float = 0.0
    every_group: bool = False
    in_percent: bool = False

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        """Read a requirement, or say how to write one."""
        if not (isinstance(text, str) and (found := _FORM.fullmatch(text.strip()))):
            raise RiskzooError(
                f"Cannot read the requirement {text!r}. Write it in quotes, like {_EXAMPLES}."
            )
        written, percent = found["limit"] or found["margin"] or "0", bool(found["percent"])
        number = float("".join(written.split())) / (100 if percent else 1)
        measure, paired = as_measure(found["spec"].strip()), not found["limit"]
        side, relative = 1 if found["side"] == "<" else -1, paired and percent
        if not math.isfinite(number) or (relative and number <= -1):
            raise RiskzooError(f"The number in the requirement {text!r} is out of range.")
        if percent and not paired and written[0] in "+-":
            raise RiskzooError(f"In {text!r}, write a margin like baseline+2%.")
        amount, share = (0.0, number) if relative else (number, 0.0)
        grouped, in_percent = bool(found["groups"]), percent and not paired
        return cls(text.strip(), measure, side, amount, paired, share, grouped, in_percent)

    def check_suits(self, outcomes: Outcomes, models: int) -> None:
        """Refuse a requirement that cannot apply to these outcomes, or that faces the wrong way."""
        measure = self.measure
        if measure.ideal is None and self.side != measure.sign(outcomes):
            better, sign = ("Higher", ">=") if self.side > 0 else ("Lower", "<=")
            raise RiskzooError(
                f"{better} is better for {measure.name} here, so {self.text!r} asks for a bad "
                f"model. Write {sign}."
            )
        # As a limit, 2% is 0.02, which someone who means "2% worse" does not expect.
        if self.in_percent and measure.is_risk and not _holds_shares(outcomes):
            raise RiskzooError(
                f"A limit in percent, as in {self.text!r}, needs scores from 0 to 1 or losses of "
                "0 and 1. Write a plain number, or a margin like baseline+2%."
            )
        if self.against_baseline and models < 2:
            raise RiskzooError(
                f"{self.text!r} needs a baseline. Assess a second model on the same rows."
            )
        if self.every_group and not outcomes.groups:
            raise RiskzooError(f"{self.text!r} needs groups. Name a column with --group.")


def as_requirements(texts: Iterable[str] | str) -> list[Requirement]:
    """Read one requirement or several, and drop repeats."""
    listed = [texts] if isinstance(texts, str) else texts
    return list({each.text: each for each in map(Requirement.parse, listed)}.values())


def _holds_shares(outcomes: Outcomes) -> bool:
    values = outcomes.sign * outcomes.losses
    if outcomes.higher_is_better:
        return not ((values < 0) | (values > 1)).any()
    return bool(np.isin(values, (0, 1)).all())
