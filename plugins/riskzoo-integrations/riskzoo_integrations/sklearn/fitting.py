"""Fitting a linear model in the user's own units, with whichever optimizer suits the risk."""

from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from riskzoo_core import (
    Data,
    OptimizerPlan,
    Problem,
    Solver,
    SpectralRisk,
    Split,
    registry,
    traits_of,
)
from riskzoo_integrations.sklearn.rows import repeated_rows, takes_weights
from riskzoo_training import (
    Loop,
    Scaling,
    Settings,
    collapse_note,
    default_batch_size,
    require_converged,
)


class BlankLinear(nn.Linear):
    """A model that starts at zero, and so draws none of the user's random numbers."""

    is_linear = True

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)


def fit_linear(problem: Problem, optimizer: str) -> dict[str, Any]:
    """Solve a problem whose rows are not standardised. Return diagnostics, with ``notes``."""
    plan = OptimizerPlan(optimizer, problem)
    solver = isinstance(plan.factory, Solver)
    if problem.weights is not None and not (solver and _can_be_weighted(problem)):
        problem = _with_repeated_rows(problem, problem.weights, plan.spec)
        return fit_linear(problem, optimizer)
    report = plan.build().solve(problem) if solver else _train(problem, plan.spec)
    notes = list(report.get("notes", []))
    if registry.spec_of(problem.risk) != "mean":
        notes += filter(None, [collapse_note(problem, problem.targets, _outputs(problem))])
    return {"optimizer": plan.spec, **report, "notes": notes}


def _can_be_weighted(problem: Problem) -> bool:
    by_spectrum = isinstance(problem.risk, SpectralRisk) and "convex" in traits_of(problem.risk)
    return by_spectrum or takes_weights(problem.risk)


def _with_repeated_rows(problem: Problem, weights: Tensor, optimizer: str) -> Problem:
    inputs = cast(Tensor, problem.inputs)
    reason = f"{optimizer} cannot weigh rows under {registry.spec_of(problem.risk)}"
    rows = repeated_rows(weights, inputs.shape[1], reason)
    return replace(
        problem,
        inputs=inputs[rows],
        targets=problem.targets[rows],
        groups=None if problem.groups is None else problem.groups[rows],
        weights=None,
        batch_size=min(default_batch_size(problem.risk, tabular=True), len(rows)),
    )


@torch.no_grad()
def _outputs(problem: Problem) -> Tensor:
    parts = cast(Tensor, problem.inputs).split(4096)
    return torch.cat([problem.model(part.double()) for part in parts])


@torch.enable_grad()
def _train(problem: Problem, optimizer: str) -> dict[str, Any]:
    """Run the core's loop on standardised rows, and convert the model back."""
    model, regression = cast(nn.Linear, problem.model), problem.loss != "cross_entropy"
    scaling = _scaling(problem, regression, centered=model.bias is not None)
    scales = torch.tensor(scaling.feature_scales, dtype=torch.float64)
    scaled = replace(
        problem,
        inputs=scaling.features(problem.inputs, torch.float64),
        targets=scaling.targets(problem.targets, torch.float64) if regression else problem.targets,
        unit=scaling.target_scale ** getattr(registry.as_loss(problem.loss), "degree", 0),
        l2=0.0,
    )
    data = Data({"train": Split(scaled.inputs, scaled.targets)})
    loop = Loop(scaled, OptimizerPlan(optimizer, scaled), data, Settings())

    def penalize(*_: object) -> None:
        # One penalty on the user's coefficients is another on each standardised feature.
        if model.weight.grad is not None:
            model.weight.grad.addcmul_(model.weight.detach(), scales**-2, value=problem.l2)

    if problem.l2:
        loop.torch_optimizer.register_step_pre_hook(penalize)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(problem.seed)
        loop.run()

    outputs = scaling.restore(_outputs(scaled))
    require_converged(scaled, scaling, problem.targets, outputs)
    with torch.no_grad():
        model.weight.mul_(scaling.target_scale / scales)
        if model.bias is not None:
            centers = torch.tensor(scaling.feature_centers, dtype=torch.float64)
            model.bias.copy_(scaling.restore(model.bias) - model.weight @ centers)
    return loop.diagnostics()


def _scaling(problem: Problem, regression: bool, centered: bool) -> Scaling:
    """Standardise, without centring where no intercept could undo it."""
    fitted = Scaling.fit(Split(problem.inputs, problem.targets), regression)
    centers = torch.tensor([*fitted.feature_centers, fitted.target_center], dtype=torch.float64)
    scales = torch.tensor([*fitted.feature_scales, fitted.target_scale], dtype=torch.float64)
    if not centered:
        centers, scales = torch.zeros_like(centers), scales.hypot(centers)
    # Blowing up a tiny feature would blow up its penalty too.
    features = (scales[:-1].square() + problem.l2).sqrt()
    return Scaling(centers[:-1].tolist(), features.tolist(), centers[-1].item(), scales[-1].item())
