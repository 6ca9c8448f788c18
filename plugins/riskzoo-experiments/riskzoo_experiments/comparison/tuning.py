"""Training candidates, each at the settings that do best on held-out rows."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, product

from riskzoo_assessment import goal_score
from riskzoo_core import traits_of
from riskzoo_experiments.comparison.candidates import Candidate
from riskzoo_experiments.comparison.family import Family, Tuning
from riskzoo_experiments.comparison.goal import Goal
from riskzoo_experiments.comparison.judge import Judge
from riskzoo_experiments.comparison.standing import Standing
from riskzoo_experiments.comparison.variants import at_given_threshold
from riskzoo_experiments.engine.grid import Progress, run_grid
from riskzoo_experiments.engine.store import Store
from riskzoo_experiments.engine.trial import Failure, Trial
from riskzoo_training import Run

_PENALTY_POWERS = range(-8, 7)
_LEAST_GAIN = 1e-3


@dataclass
class Tuner:
    """Runs the fits of one comparison.

    Attributes:
        l2, lr: The user's values to tune over, if any.
        prefixes: What comes before a candidate's name, by family.
        failures: The reasons of the fits that failed, by candidate.
        fits: How many fits were asked for so far.
        expected: About how many there will be in all, for the time that is left.
    """

    l2: Sequence[float]
    lr: Sequence[float]
    prefixes: dict[str, str]
    store: Store | None
    jobs: int | None
    progress: Progress | None
    failures: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    fits: int = 0
    expected: int = 0

    def tunings(self, family: Family, l2: float = 0.0) -> list[Tuning]:
        """Return the settings to try first. Trees have neither."""
        if "cross_fits" in family.traits and len(self.prefixes) > 1:
            return [Tuning()]
        rates: Sequence[float | None] = self.lr or [None]
        pairs = product(self.l2 or [l2 if family.is_linear else 0.0], rates)
        return [Tuning(*pair) for pair in dict.fromkeys(pairs)]

    def tune(
        self,
        family: Family,
        candidates: Sequence[Candidate],
        l2: float,
        search: bool,
        near: Standing | None = None,
    ) -> list[Standing]:
        """Return the candidates that could be trained, at their best settings.

        Args:
            l2: A linear model's penalty, unless the user gave any.
            search: Whether to go on from it, by powers of ten, for as long as that helps.
            near: A model of the family for solvers to start from.
        """
        # Outliers call for a large penalty only where the risk lets them pull.
        robust = min(l2, family.first_penalties[1])
        starts = {each: robust if each.is_robust else l2 for each in candidates}
        plans = [(each, tuning) for each in starts for tuning in self.tunings(family, starts[each])]
        found = self._validate(family, plans, near)
        best = []
        for candidate in candidates:
            if tried := [each for each in found if each.candidate is candidate]:
                # A model that takes many small steps costs too much to search over.
                solved = "epochs" not in tried[0].run.training
                # So does a robust classifier on a small table, which converges slowly.
                solved &= not (candidate.is_robust and family.data.classes and family.is_small)
                if search and solved and family.is_linear and not self.l2:
                    tried += _worth_taking(
                        start := min(tried, key=_merit), self._search(candidate, start)
                    )
                best.append(_best_setting(candidate, tried))
        return best

    def refit(self, standings: Sequence[Standing]) -> list[Standing]:
        """Replace the models of the folds by models of all the training rows."""
        pending = [each for each in standings if not each.family.final_is_validated(each.candidate)]  # type: ignore[arg-type]
        trials = [each.family.final(each.candidate, each.tuning) for each in pending]  # type: ignore[arg-type]
        trials = [
            _starting(own, each.candidate, each) for own, each in zip(trials, pending, strict=True)
        ]
        runs = dict(zip(pending, self._run([each.name for each in pending], trials), strict=True))
        return [
            at_given_threshold(replace(each, runs=found, predictor=found[0].predictor))
            for each in standings
            if (found := runs.get(each, each.runs))
        ]

    def _search(self, candidate: Candidate, start: Standing) -> list[Standing]:
        tried: list[Standing] = []
        # A fit that ran out of steps would fare worse still under a weaker penalty.
        converged = all(run.training.get("converged", True) for run in start.runs)
        for way in (1, -1) if converged else (1,):
            last, power = start, round(math.log10(start.tuning.l2)) + way
            while power in _PENALTY_POWERS:
                step = [(candidate, replace(start.tuning, l2=10.0**power))]
                tried += (found := self._validate(start.family, step, last))
                # An accuracy can stall where the loss still shows the way.
                if not found or not any(
                    new < old - _LEAST_GAIN * abs(old)
                    for new, old in zip(_merit(found[0]), _merit(last), strict=True)
                ):
                    break
                last, power = found[0], power + way
        return tried

    def _validate(
        self, family: Family, plans: Sequence[tuple[Candidate, Tuning]], near: Standing | None
    ) -> list[Standing]:
        names = [self.prefixes[family.name] + candidate.name for candidate, _ in plans]
        results = self._run(names, [_starting(family.validating(*p), p[0], near) for p in plans])
        found = [
            Standing(
                name,
                plan[0].name,
                family,
                family.held_outputs(plan[0], runs),
                runs[0].predictor,
                *plan,
                runs,
            )
            for name, plan, runs in zip(names, plans, results, strict=True)
            if runs
        ]
        return list(map(at_given_threshold, found))

    def _run(self, names: Sequence[str], batches: Sequence[list[Trial]]) -> list[list[Run]]:
        """Return each batch's runs, or none for a batch in which a fit failed."""
        trials, before = [trial for batch in batches for trial in batch], self.fits
        self.fits += len(trials)

        def report(done: int, _: int) -> None:
            if self.progress:
                self.progress(before + done, max(self.fits, self.expected))

        results, finished = run_grid(trials, self.store, self.jobs, report), []
        for name, batch in zip(names, batches, strict=True):
            found = [results[trial] for trial in batch]
            if reasons := [each.reason for each in found if isinstance(each, Failure)]:
                self.failures[name] += reasons
            finished.append([each for each in found if isinstance(each, Run) and not reasons])
        return finished


def _starting(
    trials: list[Trial], candidate: Candidate | None, near: Standing | None
) -> list[Trial]:
    """Start each fit from its neighbour on the same fold, where the start cannot change the end."""
    convex = candidate and "convex" in traits_of(candidate.risk) and not candidate.optimizer
    if not (convex and near and near.family.is_linear and near.runs[0].training.get("converged")):
        return trials
    return [replace(each, start=run.predictor) for each, run in zip(trials, cycle(near.runs))]


def _worth_taking(start: Standing, searched: Sequence[Standing]) -> list[Standing]:
    """Keep a weaker penalty only if it clearly helps, as too little costs more than too much."""
    own = Judge.of(Goal(start.candidate and start.candidate.risk), start.family.held_rows)
    return [
        each
        for each in searched
        if each.tuning.l2 > start.tuning.l2
        or own.is_ahead(each.held, start.held)
        or each.is_ahead_of(start)
    ]


def _best_setting(candidate: Candidate, tried: Sequence[Standing]) -> Standing:
    """Go by the training risk, which is less noisy than most goals, unless the goal is clear."""
    if len(tried) == 1:
        return tried[0]
    if candidate.infers_groups:
        # What it minimises is not the risk of the rows as they are.
        return min(tried, key=_merit)
    default = min(tried, key=lambda each: goal_score(candidate.risk, each.held))
    return next((each for each in sorted(tried, key=_merit) if each.is_ahead_of(default)), default)


def _merit(standing: Standing) -> tuple[float, float]:
    return standing.score, standing.mean_loss
