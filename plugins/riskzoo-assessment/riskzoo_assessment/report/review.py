"""The model that a report is about, and how its results are put in plain words."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from riskzoo_assessment.assessment import Assessment
from riskzoo_assessment.display.conclusions import best_first, candidate, leading_metrics, phrase_of
from riskzoo_assessment.display.numerals import write_number
from riskzoo_assessment.display.units import Units, write_values
from riskzoo_assessment.goals import as_measure
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.statistics.measures import Measure

MOST_MODELS = 4


@dataclass(frozen=True)
class Review:
    """An assessment, with the one of its models that is up for a decision.

    Attributes:
        goal: The name of the measure that the model was chosen by, if any.
    """

    assessment: Assessment
    model: str | None
    goal: str | None = None

    @classmethod
    def of(cls, assessment: Assessment) -> Review:
        """Review the best model other than the baseline, or else the only one."""
        return cls(assessment, candidate(assessment))

    @property
    def outcomes(self) -> Outcomes:
        return self.assessment.of(self.model)

    @property
    def name(self) -> str:
        """The model's name within a sentence."""
        return str(self.model) if len(self.assessment.outcomes) > 1 else "the model"

    @cached_property
    def shown(self) -> list[str | None]:
        """The models that plots show: the baseline, this one, and the best few others."""
        first = [self.assessment.baseline, self.model]
        return list(dict.fromkeys([*first, *best_first(self.assessment)]))[:MOST_MODELS]

    @cached_property
    def collapsed(self) -> list[str | None]:
        """The models that training found collapsed, or that predict one thing for every row."""
        return [name for name, rows in self.assessment.outcomes.items() if _collapsed(rows)]

    @cached_property
    def measures(self) -> list[Measure]:
        """The goal, then what a newcomer can read: metrics, scores and errors, and then losses."""

        def place(measure: Measure) -> tuple[bool, bool]:
            plain = not measure.is_risk or self.outcomes.higher_is_better or self.units(measure)
            return measure.name != self.goal, not plain

        return sorted(leading_metrics(self.assessment), key=place)

    def measure(self, name: str) -> Measure:
        """Find the measure that a record names."""
        known = {measure.name: measure for measure in self.assessment.metrics}
        return known.get(name) or as_measure(name)

    def units(self, measure: Measure | None = None) -> Units | None:
        return Units.of(self.outcomes, measure)

    def phrase(self, measure: Measure) -> str:
        """Name a measure as it is written here, as in ``the error on the worst 10% of rows``."""
        phrase, noun = phrase_of(measure, self.assessment), "mean loss"
        if self.units(measure) or self.outcomes.counts_errors:
            noun = "error rate" if self.outcomes.counts_errors else "error"
            if phrase == "the mean loss":
                return f"the overall {noun}"
        if " of the worst " in phrase and phrase.endswith("%"):
            return phrase.replace("mean loss", noun).replace(" of the ", " on the ") + " of rows"
        words = getattr(getattr(measure, "risk", None), "description", measure.name)
        return f"the error ({words})" if self.units(measure) else phrase

    def write(self, measure: Measure, *values: float | None) -> list[str]:
        """Write values that are read together."""
        return write_values(measure, self.outcomes, values)

    def level(self, measure: Measure, amount: str) -> str:
        """Give a written value as a result: ``about $1,500 off`` where there are such units."""
        units = self.units(measure)
        return units.off(amount) if units and amount != write_number(None) else amount


def capitalised(phrase: str) -> str:
    """Start a sentence. Only our own "the" changes, as a user's name keeps its case."""
    return f"T{phrase[1:]}" if phrase.startswith("the ") else phrase


def _collapsed(rows: Outcomes) -> bool:
    given = rows.predictions if rows.probabilities is None else rows.probabilities
    constant = given is not None and len(given) > 1 and bool((given == given[0]).all())
    return constant or rows.about.collapsed
