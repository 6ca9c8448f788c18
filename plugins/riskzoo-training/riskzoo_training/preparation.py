"""From rows, a model and a risk to the problem that an optimizer is given."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from riskzoo_core import (
    Data,
    OptimizerPlan,
    Problem,
    RiskFunctional,
    Split,
    is_matrix,
    missing_groups,
    registry,
    traits_of,
)
from riskzoo_functionals import group_codes, log_exposure
from riskzoo_gradients import keep_on
from riskzoo_tables import as_dense
from riskzoo_training.holding_out import with_validation
from riskzoo_training.outliers import OUTLIER_SIGMAS
from riskzoo_training.predictor import Predictor, for_one_unit
from riskzoo_training.risk_state import load_risk_state, risk_state
from riskzoo_training.scaling import Scaling, grows_slowly, predicts_target
from riskzoo_training.settings import Settings, default_batch_size
from riskzoo_training.weights import can_weigh, repeated, rows_that_count

_FEWEST_CLUSTERS = 5


@dataclass(frozen=True)
class Prepared:
    """A problem with its optimizer.

    Attributes:
        data: The rows that are trained on, and any that choose the epoch.
        risk: As it was given. The problem holds a copy.
    """

    data: Data
    predictor: Predictor
    risk: RiskFunctional | str
    settings: Settings
    problem: Problem
    plan: OptimizerPlan

    @property
    def has_solver(self) -> bool:
        return hasattr(self.plan.factory, "solve")

    def changed(self, **fields: Any) -> Prepared:
        """Return the same optimizer with some fields of the problem replaced."""
        problem = replace(self.problem, **fields)
        return replace(self, problem=problem, plan=OptimizerPlan(self.plan.spec, problem))

    def starting_from(self, model: nn.Module | None) -> Prepared:
        """Offer a linear model's solver the weights that solved a similar problem."""
        if model is None or not (self.has_solver and self.problem.is_linear):
            return self
        self.problem.model.load_state_dict(model.state_dict())
        return self.changed(warm_start=True)

    def trained_risk(self) -> RiskFunctional | str:
        """Return a new risk with the state that training has reached, or the given one if none."""
        if not (state := risk_state(self.problem.risk)):
            return self.risk
        load_risk_state(copy := registry.new_risk(self.risk), state)
        return copy

    def largest_loss(self) -> float:
        """Higher losses are those of outliers, which the risk is meant to ignore."""
        ignored = self.settings.standardize and _ignores_outliers(self.problem.risk, self.settings)
        if ignored and _scales_target(self.predictor, self.data.splits["train"]):
            return self.problem.unit * OUTLIER_SIGMAS**2
        return math.inf


def prepare(
    data: Data,
    predictor: Predictor,
    risk: RiskFunctional | str,
    optimizer: str,
    settings: Settings,
    has_callbacks: bool = False,
) -> Prepared:
    """Choose the optimizer, and give it the rows that it needs in the scale that it needs."""
    fresh = registry.new_risk(risk)
    # A model that cross-fits owes an output to every training row.
    counted = rows_that_count(data.splits["train"], "cross_fits" in traits_of(predictor.model))
    data = replace(data, splits={**data.splits, "train": counted})
    if isinstance(fresh, nn.Module):
        fresh.to(predictor.device)

    def attempt(data: Data, scaling: Scaling) -> Prepared:
        scaled = replace(predictor, scaling=scaling)
        problem = _problem(data.splits["train"], scaled, fresh, settings, has_callbacks)
        plan = OptimizerPlan(optimizer, problem)
        if hasattr(plan.factory, "solve") and "takes_sparse" not in traits_of(plan.factory):
            problem = replace(problem, inputs=as_dense(problem.inputs, plan.spec))
        return Prepared(data, scaled, risk, settings, problem, plan)

    def scaled(data: Data) -> Prepared:
        rows = data.splits["train"]
        if settings.l2_in_given_units:
            # A solver needs no scaling, and could not penalise each scaled feature differently.
            inputs, centered = rows.inputs, predictor.model.bias is not None
            prepared = attempt(data, Scaling.without_constants(inputs) if centered else Scaling())
            if prepared.has_solver:
                return prepared
        return attempt(data, _standard_scaling(rows, predictor, fresh, settings))

    prepared = scaled(held := _with_held_out_rows(data, predictor, settings))
    if prepared.has_solver and held is not data:
        prepared = scaled(data)
    rows = prepared.data.splits["train"]
    if rows.weights is None or can_weigh(prepared.plan.factory, fresh):
        return prepared
    reason = f"{prepared.plan.spec} cannot weigh rows under {registry.spec_of(risk)}"
    width, splits = rows.inputs[torch.arange(1)].numel(), prepared.data.splits
    return scaled(replace(data, splits={**splits, "train": repeated(rows, width, reason)}))


def _standard_scaling(
    rows: Split, predictor: Predictor, risk: RiskFunctional, settings: Settings
) -> Scaling:
    scaling, robust = Scaling(), not settings.format_1
    if not settings.standardize:
        return scaling
    if "raw_features" not in traits_of(predictor.model):
        scaling = Scaling.of_features(
            rows.inputs, _is_network(predictor, rows), robust, rows.weights
        )
    if _scales_target(predictor, rows):
        # Where outliers decide the optimum, as for the mean squared error, they set the scale.
        slow = grows_slowly(registry.as_loss(predictor.loss), rows.targets)
        without_outliers = robust and (slow or _ignores_outliers(risk, settings))
        scaling = scaling.with_target(rows.targets, without_outliers, rows.weights)
    elif hasattr(loss := registry.as_loss(predictor.loss), "link"):
        scaling = scaling.with_link(loss, rows)
    if settings.l2_in_given_units:
        scaling = scaling.for_given_units(settings.l2 or 0, predictor.model.bias is not None)
    return scaling


def _scales_target(predictor: Predictor, rows: Split) -> bool:
    return not predictor.classes and predicts_target(registry.as_loss(predictor.loss), rows.targets)


def _ignores_outliers(risk: RiskFunctional, settings: Settings) -> bool:
    return bool({"risk_seeking", "quantile"} & traits_of(risk)) and not settings.format_1


def _with_held_out_rows(data: Data, predictor: Predictor, settings: Settings) -> Data:
    """Give a network rows on which to choose its epoch, if it has none and can spare them."""
    rows = data.splits["train"]
    if "validation" in data.splits or not _is_network(predictor, rows):
        return data
    independent = len(rows if rows.clusters is None else np.unique(rows.clusters))
    share = settings.holdout_for(len(rows)) if independent >= _FEWEST_CLUSTERS else 0
    return with_validation(data, share, settings.seed) if share else data


def _is_network(predictor: Predictor, rows: Split) -> bool:
    linear = predictor.is_linear and getattr(rows.inputs, "ndim", 0) == 2
    return not linear and any(weight.requires_grad for weight in predictor.model.parameters())


def _problem(
    rows: Split,
    predictor: Predictor,
    risk: RiskFunctional,
    settings: Settings,
    has_callbacks: bool,
) -> Problem:
    device, scaling = predictor.device, predictor.scaling
    if not rows.groups and "needs_groups" in traits_of(risk):
        raise missing_groups(registry.spec_of(risk))
    targets = rows.targets
    if not predictor.classes:
        linked = hasattr(registry.as_loss(predictor.loss), "link")
        targets = (Scaling() if linked else scaling).targets(targets, predictor.dtype)
    exposure = None if rows.exposure is None else log_exposure(rows.exposure)
    batch_size = settings.batch_size or default_batch_size(risk, is_matrix(rows.inputs))
    loss, unit = scaling.loss(predictor.loss, rows)
    return Problem(
        risk=risk,
        model=predictor.model,
        inputs=keep_on(
            device, predictor.model_inputs(rows.inputs, for_one_unit(rows.base, rows.exposure))
        ),
        targets=targets.to(device),
        loss=loss,
        batch_size=min(batch_size, len(rows)),
        unit=unit,
        l2=settings.l2 or 0.0,
        groups=group_codes(risk, rows.groups).to(device) if rows.groups else None,
        weights=rows.weights,
        epochs=settings.epochs,
        seed=settings.seed,
        step_options=(*settings.step_options(), *["callbacks"] * has_callbacks),
        clusters=rows.clusters,
        times=rows.times,
        log_exposure=None if exposure is None else exposure.to(device, predictor.dtype),
    )
