"""Choosing each candidate's settings, and then a candidate, from validation rows alone."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from riskzoo_assessment import Outcomes, goal_score
from riskzoo_core import RiskFunctional, RiskzooError, registry
from riskzoo_experiments.comparison.candidates import Candidate
from riskzoo_experiments.engine.trial import Failure, Trial
from riskzoo_gradients import choose_device
from riskzoo_training import Run


@dataclass(frozen=True)
class Standing:
    """A candidate at its best settings.

    Attributes:
        cells, runs: One for each seed; none if every setting failed.
        score: The goal on the validation rows, averaged over the seeds. Lower is better, so an
            accuracy is negated.
        failures: Why models of this candidate, at any setting, could not be trained.
    """

    candidate: Candidate
    cells: Sequence[Trial] = ()
    runs: Sequence[Run] = ()
    score: float = math.inf
    failures: Sequence[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.candidate.name

    @property
    def run(self) -> Run:
        """The model of the first seed, which is the one that is reported and saved."""
        return self.runs[0]

    @property
    def collapsed(self) -> bool:
        """Whether, under any seed, it ignores its inputs or has given up on classes."""
        return any(run.training.get("collapsed") for run in self.runs)

    def tested(self, repeat: int = 0) -> Outcomes:
        """Score one seed's model on the test rows. Nothing that chooses may call this."""
        run, cell = self.runs[repeat], self.cells[repeat]
        if "test" not in run.outcomes:
            run.predictor.model.to(choose_device(cell.settings.device))
            run.outcomes["test"] = run.predictor.outcomes(cell.data.splits["test"])
            run.predictor.model.cpu()
        return run.outcomes["test"]


def tune(
    candidate: Candidate,
    tunings: Sequence[Sequence[Trial]],
    results: Mapping[Trial, Run | Failure],
    goal: RiskFunctional | str,
) -> Standing:
    """Pick the setting that validates best among those that trained under every seed."""
    finished = [[results[cell] for cell in cells] for cells in tunings]
    failures = [each.reason for seeds in finished for each in seeds if isinstance(each, Failure)]
    complete = []
    for cells, seeds in zip(tunings, finished, strict=True):
        runs = [run for run in seeds if isinstance(run, Run)]
        if len(runs) == len(cells):
            score = fmean(goal_score(goal, run.outcomes["validation"]) for run in runs)
            complete.append(Standing(candidate, cells, runs, score, failures))
    nothing = Standing(candidate, failures=failures)
    return min(complete, key=lambda each: (each.collapsed, each.score), default=nothing)


def rank(standings: Sequence[Standing], goal: RiskFunctional | str) -> list[Standing]:
    """Order the trained candidates, best first. The first given is the mean-loss baseline.

    It wins ties, and is the only one that may win although it collapsed.
    """
    baseline = standings[0]
    if not baseline.runs:
        raise RiskzooError(f"The mean-loss baseline could not be trained. {baseline.failures[0]}")
    trained = [each for each in standings if each.runs]
    ranked = sorted(trained, key=lambda each: (each.collapsed and each is not baseline, each.score))
    if not math.isfinite(ranked[0].score):
        raise RiskzooError(f"The goal {registry.spec_of(goal)} is not finite for any model.")
    return ranked
