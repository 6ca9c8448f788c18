"""Which fits a comparison makes: the mean loss first, then the risks where they may pay."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from riskzoo_core import RiskFunctional, RiskzooError
from riskzoo_experiments.comparison.candidates import (
    Candidate,
    default_risks,
    last_layer_candidates,
    list_candidates,
    require_few,
)
from riskzoo_experiments.comparison.goal import MEAN
from riskzoo_experiments.comparison.learner import Learner
from riskzoo_experiments.comparison.scored import ScoredModel, mean_loss
from riskzoo_experiments.comparison.tuning import Tuner

_USUAL_CANDIDATES = 5
_MANY_CLASSES = 10


class Search:
    """Trains the candidates with each learner, and drops a learner that falls behind.

    Args:
        risks, optimizers: Those that the user named, if any.
        may_drop: False if the user named the learners, which are then all tried in full.
    """

    def __init__(
        self,
        tuner: Tuner,
        learners: Sequence[Learner],
        risks: Sequence[RiskFunctional | str],
        optimizers: Sequence[str],
        may_drop: bool,
    ) -> None:
        self.tuner, self.risks, self.optimizers, self.may_drop = tuner, risks, optimizers, may_drop
        # Trees go first, as they win on most large tables and a linear model is cheap to screen.
        self.learners = sorted(learners, key=lambda each: each.is_linear)
        self.data, self.goal = learners[0].data, learners[0].goal
        named = list_candidates(self.data, risks, optimizers)
        require_few(len(named) * sum(len(tuner.grid(each)) * each.seeds for each in learners))
        self.mean, self._count = named[0], len(named) if risks else _USUAL_CANDIDATES
        self._candidates: list[Candidate] | None = None

    def run(self) -> list[ScoredModel]:
        """Return the final model of every candidate that was trained."""
        many_classes = len(self.data.classes or ()) >= _MANY_CLASSES
        models = self._leaders_only() if self.may_drop and many_classes else self._in_turn()
        models = self.tuner.refit(models)
        if not any(each.candidate is self.mean and not each.dropped for each in models):
            reason = list(self.tuner.failures.values())[-1][0]
            raise RiskzooError(f"The mean-loss baseline could not be trained. {reason}")
        return models

    def _in_turn(self) -> list[ScoredModel]:
        """On a large table, a later learner must lead on one fold, and then on all, to go on."""
        models: list[ScoredModel] = []
        for number, learner in enumerate(self.learners):
            screened = bool(self.may_drop and models and not learner.is_small)
            if screened and (dropped := self._behind_on_one_fold(learner, models)):
                models += dropped
                continue
            later = [x for x in self.learners[number + 1 :] if x.is_small or not self.may_drop]
            self.tuner.expect([learner, *later], self.mean, self._count)
            for mean in self._train_mean(learner, search=learner.has_few_rows or not screened):
                # Where a robust risk leads, outliers spoil all mean losses, which then say nothing.
                trails = screened and mean.mean_loss >= models[0].mean_loss
                stops = trails and not _robust_leader(models)
                models += [mean] if stops else [mean, *self._train_risks(mean)]
        return models

    def _leaders_only(self) -> list[ScoredModel]:
        """With many classes every fit is costly, so only a learner that leads gets the risks."""
        self.tuner.expect(self.learners, self.mean, self._count)
        means = [mean for each in self.learners for mean in self._train_mean(each, search=True)]
        if not means:
            return []
        best = min(means, key=lambda each: each.mean_loss)
        leaders = [each for each in means if each is best or each.is_clearly_better_than(best)]
        self.tuner.expect([each.learner for each in leaders], self.mean, self._count - 1)
        return [*means, *(model for each in leaders for model in self._train_risks(each, True))]

    def _train_mean(self, learner: Learner, search: bool) -> list[ScoredModel]:
        """Return the model for the mean loss, or none if it fails."""
        return self.tuner.tune(learner, [self.mean], learner.first_l2, search)

    def _train_risks(self, mean: ScoredModel, screen: bool = False) -> list[ScoredModel]:
        """Train the other candidates, starting from this model's weights and penalty.

        Args:
            screen: Drop the default risks that do not beat this model on the first fold.
        """
        learner, l2 = mean.learner, mean.hyperparameters.l2
        if self._candidates is None:
            risks = self.risks or default_risks(self.data, self.goal, mean.held_out.losses)
            self._candidates = list_candidates(self.data, risks, self.optimizers)[1:]
        candidates = self._candidates
        search = learner.has_few_rows or l2 > learner.first_l2
        if self.goal.name == MEAN and not (self.risks or any(x.is_robust for x in candidates)):
            # These risks cannot win. They only show what a better tail would cost.
            search = False
        if self.goal.needs_groups and learner.has_backbone:
            # Few rows decide what is learnt of a small group, whatever penalty suited the mean.
            l2, search = max(l2, learner.first_l2), True
        if learner.is_linear and not (self.risks or self.optimizers):
            candidates = [*candidates, *last_layer_candidates(learner.data, self.goal)]
        dropped = []
        if screen and learner.is_linear and learner.is_cross_validated and not self.risks:
            tried = self.tuner.tune(learner.on_first_fold, candidates, l2, False, near=mean)
            dropped = [replace(x, dropped=True) for x in tried if _trails(x, mean)]
            candidates = [x for x in candidates if all(x is not y.candidate for y in dropped)]
        return [*self.tuner.tune(learner, candidates, l2, search, near=mean), *dropped]

    def _behind_on_one_fold(
        self, learner: Learner, earlier: Sequence[ScoredModel]
    ) -> list[ScoredModel]:
        """Try the mean on one fold, and any robust risk that leads. Return them if all trail."""
        one_fold = learner.on_first_fold
        rivals = {each.candidate: each for each in [earlier[0], *_robust_leader(earlier)]}
        candidates = [each for each in rivals if each]
        found = self.tuner.tune(one_fold, candidates, learner.first_l2, learner.has_few_rows)
        for ours in found:
            if not _trails(ours, rivals[ours.candidate]):
                return []
        return [replace(each, dropped=True) for each in found]


def _trails(model: ScoredModel, rival: ScoredModel) -> bool:
    """Whether a model of the first fold is no better there, on the goal or on the mean loss."""
    theirs = rival.held_out.take(np.arange(len(model.learner.held_rows)))
    return model.mean_loss >= mean_loss(theirs) and model.score >= model.learner.scorer.score(
        theirs
    )


def _robust_leader(models: Sequence[ScoredModel]) -> list[ScoredModel]:
    """Return the model that is best on the goal if its risk plays down hard rows, or else none."""
    best = min(models, key=lambda each: each.score)
    return [best] if best.candidate and best.candidate.is_robust else []
