"""Which fits a comparison makes: the baselines, then the risks, in each family worth the time."""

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
from riskzoo_experiments.comparison.family import Family, Tuning
from riskzoo_experiments.comparison.goal import MEAN
from riskzoo_experiments.comparison.standing import Standing, mean_loss
from riskzoo_experiments.comparison.tuning import Tuner
from riskzoo_training import BackboneEncoder

_USUAL_CANDIDATES = 5


def train_candidates(
    families: Sequence[Family],
    risks: Sequence[RiskFunctional | str] | None,
    optimizers: Sequence[str],
    tuner: Tuner,
    may_drop: bool,
) -> list[Standing]:
    """Train every candidate in every family.

    Args:
        may_drop: Whether, on a large table, a linear model must first lead on one fold.
    """
    data, goal = families[0].data, families[0].goal
    mean, *_ = named = list_candidates(data, risks or (), optimizers)
    require_few(len(named) * sum(len(tuner.tunings(each)) * each.seeds for each in families))
    count = len(named) if risks else _USUAL_CANDIDATES
    tuner.expected = count * sum(len(each.validating(mean, Tuning())) for each in families)
    candidates: list[Candidate] = []
    standings: list[Standing] = []
    for family in sorted(families, key=lambda each: each.is_linear):
        must_lead = may_drop and standings and not family.is_small
        if must_lead and (behind := _behind(family, standings, tuner)):
            standings += behind
            continue
        search = family.has_few_rows or not must_lead
        if not (first := tuner.tune(family, [mean], family.first_penalties[0], search)):
            continue
        if must_lead and not _is_worth_more(first[0], standings):
            standings += first
            continue
        if not candidates:
            tried = risks or default_risks(data, goal, first[0].held.losses)
            candidates = list_candidates(data, tried, optimizers)[1:]
        l2 = first[0].tuning.l2
        search = family.has_few_rows or l2 > family.first_penalties[0]
        # Where the mean is the goal, the default risks only show the trade, at the mean's penalty.
        search &= bool(risks) or goal.name != MEAN or any(each.is_robust for each in candidates)
        if goal.needs_groups and isinstance(family.data.encoder, BackboneEncoder):
            # Few rows decide what is learnt of a small group, whatever penalty suited the mean.
            l2, search = max(l2, family.first_penalties[0]), True
        free = family.is_linear and not (risks or optimizers)
        further = last_layer_candidates(family.data, goal) if free else []
        standings += [*first, *tuner.tune(family, [*candidates, *further], l2, search, first[0])]
    standings = tuner.refit(standings)
    if not any(each.candidate is mean and not each.dropped for each in standings):
        reason = list(tuner.failures.values())[-1][0]
        raise RiskzooError(f"The mean-loss baseline could not be trained. {reason}")
    return standings


def _is_worth_more(mean: Standing, leaders: Sequence[Standing]) -> bool:
    """Whether a family's mean-loss model leads, or says nothing because outliers spoil them all."""
    best = min(leaders, key=lambda each: each.score).candidate
    return mean.mean_loss < leaders[0].mean_loss or bool(best and best.is_robust)


def _behind(family: Family, leaders: Sequence[Standing], tuner: Tuner) -> list[Standing]:
    """Try the mean on one fold, and any robust risk that leads. Return them if they trail there."""
    brief, best = replace(family, most_folds=1, seeds=1), min(leaders, key=lambda each: each.score)
    rivals = [leaders[0], *([best] if best.candidate and best.candidate.is_robust else [])]
    candidates = [each.candidate for each in rivals if each.candidate]
    found = tuner.tune(brief, candidates, family.first_penalties[0], family.has_few_rows)
    for ours in found:
        rival = next(each for each in rivals if each.candidate is ours.candidate)
        theirs = rival.held.take(np.arange(len(brief.held_rows)))
        if ours.mean_loss < mean_loss(theirs) or ours.score < brief.judge.score(theirs):
            return []
    return [replace(each, dropped=True) for each in found]
