"""The result of a comparison."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from riskzoo_experiments.comparison.consequences import unfit_probabilities
from riskzoo_experiments.comparison.findings import Findings
from riskzoo_experiments.comparison.goal import Goal
from riskzoo_experiments.comparison.selection import Choice
from riskzoo_experiments.comparison.standing import references
from riskzoo_experiments.comparison.text import as_text
from riskzoo_experiments.comparison.verdict import verdict


class Comparison(Findings):
    """The result of :func:`~riskzoo_experiments.compare`. It prints as a table and a verdict."""

    @classmethod
    def of(
        cls, goal: Goal, choice: Choice, failures: Mapping[str, Sequence[str]], size: int
    ) -> Comparison:
        """Complete the winner's run with its test results, now that the choice is made."""
        others = references(choice.mean)
        made = cls(goal, choice.standings, others, choice.mean, choice.unlimited, failures, size)
        winner, run = made.winner, made.winner.run
        held = winner.held.take(np.arange(winner.family.held_count))
        run.outcomes = {"train": winner.trained(), "validation": held, "test": winner.tested()}
        run.notes += unfit_probabilities(made)
        run.assess(winner.family.data)
        return made

    @property
    def verdict(self) -> str:
        """The conclusion in plain words."""
        return " ".join(sentence for paragraph in verdict(self) for sentence in paragraph)

    def write_report(self, path: str | Path) -> None:
        """Write the comparison as one self-contained HTML page."""
        # Matplotlib is slow to import.
        from riskzoo_experiments.comparison.page import write_page

        write_page(self, Path(path))

    def __repr__(self) -> str:
        return as_text(self)
