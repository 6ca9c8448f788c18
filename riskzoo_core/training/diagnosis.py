"""Telling the user when a finished model is of no use."""

import torch
from torch import Tensor

from riskzoo_core import registry
from riskzoo_core.errors import DivergedError
from riskzoo_core.losses import LOSSES
from riskzoo_core.protocols import traits_of
from riskzoo_core.training.problem import Problem
from riskzoo_core.training.scaling import Scaling

_WORSE_THAN_CONSTANT = 10
_RUNAWAY = 1e6
_FLAT = 0.02
_ABANDONED_ROWS = 0.25


def require_converged(problem: Problem, scaling: Scaling, targets: Tensor, outputs: Tensor) -> None:
    """Catch a run that blew up without reaching infinity, by comparing it with a constant."""
    criterion = LOSSES[problem.loss]
    losses = criterion(outputs, targets)
    constant = criterion(scaling.restore(torch.zeros_like(outputs)), targets)
    needs_groups = "needs_groups" in traits_of(problem.risk)
    keywords = {"groups": problem.groups.cpu()} if needs_groups else {}  # type: ignore[union-attr]
    reached, baseline = (float(problem.risk(each, **keywords)) for each in (losses, constant))
    scale = max(abs(baseline), float(constant.mean()), problem.unit)
    if not (reached <= _WORSE_THAN_CONSTANT * scale and losses.mean() <= _RUNAWAY * scale):
        raise DivergedError(
            f"Training diverged: it ended at a risk of {reached:.4g} and a mean loss of "
            f"{losses.mean():.4g}, where a constant prediction has {baseline:.4g} and "
            f"{constant.mean():.4g}. Try a lower learning rate or a milder risk."
        )


def collapse_note(problem: Problem, targets: Tensor, outputs: Tensor) -> str | None:
    """Describe a model that ignores its inputs or has given up on classes, and what to try."""
    spec, traits = registry.spec_of(problem.risk), traits_of(problem.risk)
    classification = problem.loss == "cross_entropy"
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
        if "risk_seeking" in traits or spec == "mean":
            advice = "The features may hold no signal, or training may need more epochs or less l2."
        else:
            advice = (
                f"Under {spec} a constant is the best model when the hardest rows cannot be "
                "fitted, as with noisy labels. Try a larger alpha, a milder risk such as "
                "entropic:t=0.5, or worst_group with groups."
            )
        return f"The model collapsed: it gives nearly the same prediction for every row. {advice}"
    if classification and "risk_seeking" in traits:
        predicted = torch.bincount(outputs.argmax(1), minlength=len(shares)) > 0
        if predicted.sum() == 1 or shares[~predicted].sum() >= _ABANDONED_ROWS:
            return (
                f"The model collapsed: it predicts only {int(predicted.sum())} of {len(shares)} "
                f"classes, as {spec} lets it ignore the rest. Try a risk nearer to the mean, or "
                "a longer --anneal."
            )
    return None
