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
from riskzoo_experiments.comparison.goal import Goal
from riskzoo_experiments.comparison.learner import Hyperparameters, Learner
from riskzoo_experiments.comparison.scored import ScoredModel, score_and_loss
from riskzoo_experiments.comparison.scorer import Scorer
from riskzoo_experiments.comparison.variants import at_given_threshold
from riskzoo_experiments.engine.grid import Progress, run_grid
from riskzoo_experiments.engine.store import Store
from riskzoo_experiments.engine.trial import Failure, Trial
from riskzoo_training import Run

_FOLDS = 5
_PENALTY_POWERS = range(-8, 7)
_LEAST_GAIN = 1e-3


@dataclass
class Tuner:
    """Runs the fits of one comparison.

    Attributes:
        l2, lr: The user's values to tune over, if any.
        prefixes: What comes before a candidate's name, by learner.
        failures: The reasons of the fits that failed, by candidate.
        done, expected: The work so far and in all, counted in fits on one fold.
    """

    l2: Sequence[float]
    lr: Sequence[float]
    prefixes: dict[str, str]
    store: Store | None
    jobs: int | None
    progress: Progress | None
    failures: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    done: int = 0
    expected: int = 0

    def expect(self, learners: Sequence[Learner], example: Candidate, count: int) -> None:
        """Note that each learner has about so many candidates to go, for the time that is left."""
        plans = [(each, values) for each in learners for values in self.grid(each)]
        work = sum(_work(each.validation_trials(example, values)) for each, values in plans)
        self.expected = self.done + count * work

    def grid(self, learner: Learner, l2: float = 0.0) -> list[Hyperparameters]:
        """Return the settings to try first. Trees have neither."""
        if "cross_fits" in learner.traits and len(self.prefixes) > 1:
            return [Hyperparameters()]
        rates: Sequence[float | None] = self.lr or [None]
        pairs = product(self.l2 or [l2 if learner.is_linear else 0.0], rates)
        return [Hyperparameters(*pair) for pair in dict.fromkeys(pairs)]

    def tune(
        self,
        learner: Learner,
        candidates: Sequence[Candidate],
        l2: float,
        search: bool,
        near: ScoredModel | None = None,
    ) -> list[ScoredModel]:
        """Return the candidates that could be trained, at their best settings.

        Args:
            l2: A linear model's penalty, unless the user gave any.
            search: Whether to go on from it, by powers of ten, for as long as that helps.
            near: A model of the same learner, for solvers to start from.
        """
        robust = min(l2, learner.largest_robust_l2)
        starts = {each: robust if each.is_robust else l2 for each in candidates}
        plans = [(each, values) for each in starts for values in self.grid(learner, starts[each])]
        found = self._validate(learner, plans, near)
        best = []
        for candidate in candidates:
            if tried := [each for each in found if each.candidate is candidate]:
                # A model that takes many small steps costs too much to search over.
                solved = "epochs" not in tried[0].run.training
                # So does a robust classifier on a small table, which converges slowly.
                solved &= not (candidate.is_robust and learner.data.classes and learner.is_small)
                if search and solved and learner.is_linear and not self.l2:
                    start = min(tried, key=score_and_loss)
                    tried += _worth_taking(start, self._search_l2(candidate, start))
                best.append(_best_setting(candidate, tried))
        return best

    def refit(self, models: Sequence[ScoredModel]) -> list[ScoredModel]:
        """Replace the models of the folds by models of all the training rows."""
        pending = {
            each: _warm_started(
                each.learner.final_trials(candidate, each.hyperparameters), candidate, each
            )
            for each in models
            if (candidate := each.candidate) and not each.learner.final_is_validated(candidate)
        }
        fitted = self._run([each.name for each in pending], list(pending.values()))
        runs = dict(zip(pending, fitted, strict=True))
        return [
            at_given_threshold(replace(each, runs=found, predictor=found[0].predictor))
            for each in models
            if (found := runs.get(each, each.runs))
        ]

    def _search_l2(self, candidate: Candidate, start: ScoredModel) -> list[ScoredModel]:
        tried: list[ScoredModel] = []
        # A fit that ran out of steps would fare worse still under a weaker penalty.
        converged = all(run.training.get("converged", True) for run in start.runs)
        for way in (1, -1) if converged else (1,):
            last, power = start, round(math.log10(start.hyperparameters.l2)) + way
            while power in _PENALTY_POWERS:
                step = [(candidate, replace(start.hyperparameters, l2=10.0**power))]
                tried += (found := self._validate(start.learner, step, last))
                if not (found and _gains(found[0], last)):
                    break
                last, power = found[0], power + way
        return tried

    def _validate(
        self,
        learner: Learner,
        plans: Sequence[tuple[Candidate, Hyperparameters]],
        near: ScoredModel | None,
    ) -> list[ScoredModel]:
        names = [self.prefixes[learner.name] + candidate.name for candidate, _ in plans]
        results = self._run(
            names, [_warm_started(learner.validation_trials(*p), p[0], near) for p in plans]
        )
        found = [
            ScoredModel(
                name,
                plan[0].name,
                learner,
                learner.held_outputs(plan[0], runs),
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
        trials, before = [trial for batch in batches for trial in batch], self.done
        self.done += (work := _work(trials))

        def report(finished: int, count: int) -> None:
            if self.progress:
                # The final fits and the test are still to come, even after the last expected fit.
                total = max(self.done, self.expected) + _FOLDS
                self.progress(before + work * finished // count, total)

        results, finished = run_grid(trials, self.store, self.jobs, report), []
        for name, batch in zip(names, batches, strict=True):
            found = [results[trial] for trial in batch]
            if reasons := [each.reason for each in found if isinstance(each, Failure)]:
                self.failures[name] += reasons
            finished.append([each for each in found if isinstance(each, Run) and not reasons])
        return finished


def _work(trials: Sequence[Trial]) -> int:
    """A boosted model fits all its folds in one trial."""
    return sum(_FOLDS if each.shares_work else 1 for each in trials)


def _warm_started(
    trials: list[Trial], candidate: Candidate, near: ScoredModel | None
) -> list[Trial]:
    """Start each fit from its neighbour on the same fold, where the start cannot change the end."""
    convex = "convex" in traits_of(candidate.risk) and not candidate.optimizer
    if not (convex and near and near.learner.is_linear and near.runs[0].training.get("converged")):
        return trials
    return [replace(each, start=run.predictor) for each, run in zip(trials, cycle(near.runs))]


def _gains(new: ScoredModel, old: ScoredModel) -> bool:
    """The mean loss counts too, as an accuracy can stall where the loss still shows the way."""
    pairs = zip(score_and_loss(new), score_and_loss(old), strict=True)
    return any(after < before - _LEAST_GAIN * abs(before) for after, before in pairs)


def _worth_taking(start: ScoredModel, searched: Sequence[ScoredModel]) -> list[ScoredModel]:
    """Keep a weaker penalty only if it clearly helps, as too little costs more than too much."""
    own = Scorer.of(Goal(start.candidate and start.candidate.risk), start.learner.held_rows)
    return [
        each
        for each in searched
        if each.hyperparameters.l2 > start.hyperparameters.l2
        or own.is_clearly_better(each.held_out, start.held_out)
        or each.is_clearly_better_than(start)
    ]


def _best_setting(candidate: Candidate, tried: Sequence[ScoredModel]) -> ScoredModel:
    """Go by the training risk, which is less noisy than most goals, unless the goal is clear."""
    if len(tried) == 1:
        return tried[0]
    if candidate.infers_groups:
        # What it minimises is not the risk of the rows as they are.
        return min(tried, key=score_and_loss)
    default = min(tried, key=lambda each: goal_score(candidate.risk, each.held_out))
    ranked = sorted(tried, key=score_and_loss)
    return next((each for each in ranked if each.is_clearly_better_than(default)), default)
