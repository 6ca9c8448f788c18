"""Telling the user when a finished model is of no use."""

import torch
from torch import Tensor

from riskzoo_core import DivergedError, Problem, Split, registry, traits_of
from riskzoo_functionals import is_mean
from riskzoo_training.runs import Run
from riskzoo_training.scaling import Scaling
from riskzoo_training.weights import takes_weights

_WORSE_THAN_CONSTANT = 10
_RUNAWAY = 1e6
_FLAT = 0.02
_HARDLY_PREDICTED = 0.1
_ABANDONED_ROWS = 0.15
_NO_GAIN = 0.999
_MILDER = (
    "a constant is the best model when the hardest rows cannot be fitted, as with noisy labels. "
    "Try a larger alpha, a milder risk such as entropic:t=0.5, or worst_group with groups."
)


def diagnose(run: Run, problem: Problem, rows: Split) -> None:
    """Score a trained model on its training rows, and catch a divergence or a collapse."""
    predictor = run.predictor
    outputs = predictor.outputs(rows.inputs)
    targets = rows.targets.cpu() if predictor.classes else rows.targets.cpu().double()
    run.outcomes["train"] = predictor.outcomes(rows, outputs)
    if problem.weights is None and rows.weights is not None:
        repeats = torch.repeat_interleave(rows.weights.long())
        outputs, targets = outputs[repeats], targets[repeats]
    _require_converged(problem, predictor.scaling, targets, outputs)
    if note := _collapse_note(problem, targets, outputs):
        run.notes.append(note)
        run.training["collapsed"] = True
    elif not run.notes:
        run.notes += filter(None, [_no_gain_note(problem, targets, outputs)])


def _require_converged(
    problem: Problem, scaling: Scaling, targets: Tensor, outputs: Tensor
) -> None:
    """Catch a run that blew up without reaching infinity, by comparing it with a constant."""
    criterion = problem.loss_function
    losses = criterion(outputs, targets)
    constant = criterion(scaling.restore(torch.zeros_like(outputs)), targets)
    reached, baseline = _risk(problem, losses), _risk(problem, constant)
    scale = max(abs(baseline), float(constant.mean()), problem.unit)
    if not (reached <= _WORSE_THAN_CONSTANT * scale and losses.mean() <= _RUNAWAY * scale):
        raise DivergedError(
            f"Training diverged: it ended at a risk of {reached:.4g} and a mean loss of "
            f"{losses.mean():.4g}, where a constant prediction has {baseline:.4g} and "
            f"{constant.mean():.4g}. Try a lower learning rate or a milder risk."
        )


def _collapse_note(problem: Problem, targets: Tensor, outputs: Tensor) -> str | None:
    """Describe a model that ignores its inputs or has given up on classes, and what to try."""
    spec, traits = registry.spec_of(problem.risk), traits_of(problem.risk)
    classification = not targets.is_floating_point()
    if classification:
        # Measured against the spread of the labels, so that a rare class is not a collapse.
        shares = torch.bincount(targets, minlength=outputs.shape[1]) / len(targets)
        spread = outputs.softmax(1).var(0, correction=0).sum() / (1 - shares.square().sum())
        # A few rows of rare categories can be fitted while all the rest get even odds.
        decided = outputs.amax(1) - outputs.amin(1) > _FLAT
        spread *= decided.double().mean() > _FLAT
    else:
        spread = outputs.var(correction=0) / targets.var(correction=0)
    if spread.sqrt() < _FLAT:
        if "risk_seeking" in traits or is_mean(problem.risk):
            advice = "The features may hold no signal, or training may need more epochs or less l2."
        else:
            advice = f"Under {spec} {_MILDER}"
        return f"The model collapsed: it gives nearly the same prediction for every row. {advice}"
    if classification and "risk_seeking" in traits:
        counts = torch.bincount(outputs.argmax(1), minlength=len(shares))
        predicted = counts > _HARDLY_PREDICTED * shares * len(targets)
        if predicted.sum() == 1 or shares[~predicted].sum() >= _ABANDONED_ROWS:
            return (
                f"The model collapsed: it hardly predicts {int((~predicted).sum())} of the "
                f"{len(shares)} classes, as {spec} lets it ignore them. Try a risk nearer to the "
                "mean, or a longer --anneal."
            )
    return None


def _no_gain_note(problem: Problem, targets: Tensor, outputs: Tensor) -> str | None:
    """Describe a classifier on its way to collapse: even odds would have no higher a risk."""
    spec = registry.spec_of(problem.risk)
    if not problem.classifies or "convex" not in traits_of(problem.risk) or is_mean(problem.risk):
        return None
    reached, even = (
        _risk(problem, problem.loss_function(each, targets))
        for each in (outputs, torch.zeros_like(outputs))
    )
    if reached < _NO_GAIN * even:
        return None
    return (
        f"The model is no better than a constant: its training risk is {reached:.4g}, and even "
        f"odds for every row give {even:.4g}. It may need more epochs, but under {spec} {_MILDER}"
    )


def _risk(problem: Problem, losses: Tensor) -> float:
    needs_groups = "needs_groups" in traits_of(problem.risk)
    keywords = {"groups": problem.groups.cpu()} if needs_groups else {}  # type: ignore[union-attr]
    if problem.weights is not None and takes_weights(problem.risk):
        keywords["weights"] = problem.weights.cpu()
    return float(problem.risk(losses, **keywords))
