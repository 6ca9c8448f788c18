"""The result of a comparison."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from riskzoo_assessment import Assessment, Record, as_measure, assess
from riskzoo_experiments.comparison.caveats import unfit_probabilities
from riskzoo_experiments.comparison.conclusion import conclusion
from riskzoo_experiments.comparison.evaluation import Evaluation
from riskzoo_experiments.comparison.goal import MEAN, Goal, built_in
from riskzoo_experiments.comparison.scored import references
from riskzoo_experiments.comparison.selection import Choice
from riskzoo_experiments.comparison.text import as_text


class Comparison(Evaluation):
    """The result of :func:`~riskzoo_experiments.compare`. It prints as a table and a verdict."""

    @classmethod
    def of(cls, goal: Goal, choice: Choice, failures: Mapping[str, Sequence[str]]) -> Comparison:
        """Complete the winner's run with its test results, now that the choice is result."""
        others = references(choice.mean)
        result = cls(goal, choice.models, others, choice.mean, choice.unlimited, failures)
        winner, run = result.winner, result.winner.run
        held = winner.held_out.take(np.arange(winner.learner.held_count))
        run.outcomes = {
            "train": winner.train_outcomes(),
            "validation": held,
            "test": winner.test_outcomes(),
        }
        run.notes += unfit_probabilities(result)
        run.assess(winner.learner.data)
        return result

    @property
    def verdict(self) -> str:
        """The conclusion in plain words."""
        return " ".join(sentence for paragraph in conclusion(self) for sentence in paragraph)

    @cached_property
    def release(self) -> Assessment:
        """The winner's test rows beside the baseline's, under the names that sentences use.

        The baseline is the user's existing model, or else the best mean-loss model.
        """
        rival, winner = self.existing or self.mean, self.winner
        name = "your model" if self.existing else "the ordinary model"
        name = "itself" if rival is winner else name
        models = {name: rival.test_outcomes(), "the winner": winner.run.outcomes["test"]}
        goal = as_measure(self.goal.given)
        # Segments take the place of the groups of a goal such as the worst group's accuracy.
        within = "accuracy" if winner.predictor.classes and not goal.is_risk else built_in(MEAN)
        measure = within if goal.needs_groups else self.goal.given
        found = assess(models, measure, None, self.confidence, split="test")
        return replace(found, is_own_baseline=rival is winner)

    def segments(self) -> list[Record]:
        """Return the segments of the winner's test rows; none unless the data is a table."""
        release = self.release
        return [] if release.of().features is None else self._named(release.segments())

    def gates(self, requirements: Iterable[str] | str) -> list[Record]:
        """Return a record for each requirement on the winner, as an assessment does."""
        return self._named(self.release.gates(requirements))

    def require(self, requirements: Iterable[str] | str) -> None:
        """Raise ``RequirementError`` unless the winner passes every requirement."""
        self.release.require(requirements)

    def write_report(self, path: str | Path, require: Sequence[str] | str = ()) -> None:
        """Write the comparison as one self-contained HTML page, with any requirements' gates."""
        # Matplotlib is slow to import.
        from riskzoo_experiments.comparison.page import write_page

        write_page(self, replace(self.release, requirements=require), Path(path))

    def _named(self, records: Iterable[Record]) -> list[Record]:
        """Name the models as the other records do."""
        rival, winner = (self.existing or self.mean).name, {"model": self.winner.name}
        keys = "versus", "baseline"
        return [row | winner | {key: rival for key in keys if row.get(key)} for row in records]

    def __repr__(self) -> str:
        return as_text(self)
