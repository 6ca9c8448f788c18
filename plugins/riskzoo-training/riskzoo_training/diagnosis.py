"""Telling the user when a finished model is of no use."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from riskzoo_core import DivergedError, RiskFunctional, Split, registry, traits_of
from riskzoo_functionals import is_mean
from riskzoo_training.outliers import moments
from riskzoo_training.runs import Run
from riskzoo_training.scaling import predicts_target, with_exposure
from riskzoo_training.weights import takes_weights, weighted_risk

_WORSE_THAN_CONSTANT = 10
_RUNAWAY = 1e6
_FLAT = 0.02
_HARDLY_PREDICTED = 0.1
_ABANDONED_ROWS = 0.15
_NO_GAIN = 0.999
_NO_RATE = math.log(1e5)
_MILDER = (
    "a constant is the best model when the hardest rows cannot be fitted, as with noisy labels. "
    "Try a larger alpha, a milder risk such as entropic:t=0.5, or worst_group with groups."
)


def diagnose(run: Run, risk: RiskFunctional, rows: Split, unit: float) -> None:
    """Score a trained model on its training rows, and catch a divergence or a collapse."""
    predictor = run.predictor
    outputs, loss = predictor.outputs_for(rows), registry.as_loss(predictor.loss)
    run.outcomes["train"] = predictor.outcomes(rows, outputs)
    losses = torch.from_numpy(run.outcomes["train"].losses)
    if rows.weights is not None and not rows.weights.all():
        kept = rows.weights.nonzero()[:, 0]
        rows, outputs, losses = rows.take(kept.numpy()), outputs[kept], losses[kept]
    targets = rows.targets.cpu() if predictor.classes else rows.targets.cpu().double()
    # This check is coarse, so it may do without weights that the risk cannot take.
    weights = rows.weights if takes_weights(risk) else None
    blank = predictor.scaling.restore(torch.zeros_like(outputs[:1])).expand_as(outputs)
    constant = loss(with_exposure(blank, rows), targets)
    reached, baseline = (weighted_risk(risk, x, rows.groups, weights) for x in (losses, constant))

    # A run can blow up without reaching infinity, and a risk of the best rows may hide that.
    scale = max(abs(baseline), float(constant.mean()), unit)
    if not (
        reached <= _WORSE_THAN_CONSTANT * scale
        and (losses <= _RUNAWAY * scale).double().mean() > 0.5
    ):
        raise DivergedError(
            f"Training diverged: it ended at a risk of {reached:.4g} and a mean loss of "
            f"{losses.mean():.4g}, where a constant prediction has {baseline:.4g} and "
            f"{constant.mean():.4g}. Try a lower learning rate or a milder risk."
        )
    no_gain = "convex" in traits_of(risk) and reached >= _NO_GAIN * baseline
    if not run.config["model_context"]["in_features"]:
        return
    if "log_link" in traits_of(loss) and (
        count := int(((outputs < blank - _NO_RATE)[:, 0] & (targets == 0)).sum())
    ):
        run.notes.append(
            f"{count:,} training rows get a rate of practically 0, as when a category has no "
            "target above 0. New rows like them will too. A small l2, such as 1e-4, avoids it."
        )
    if note := _collapse_note(risk, loss, targets, outputs):
        run.notes.append(note)
        run.training["collapsed"] = True
    elif predictor.classes and no_gain and not run.notes and not is_mean(risk):
        run.notes.append(
            f"The model is no better than a constant: its training risk is {reached:.4g}, and even "
            f"odds for every row give {baseline:.4g}. It may need more epochs, but under "
            f"{registry.spec_of(risk)} {_MILDER}"
        )


def _drops_easy_rows_more(risk: RiskFunctional) -> bool:
    """Whether a risk that leaves out the very worst rows still rests on hard ones."""
    tail, dropped = (getattr(risk, name, None) for name in ("tail_fraction", "dropped_fraction"))
    return bool(tail and dropped and 1 - tail - dropped > dropped)


def _collapse_note(
    risk: RiskFunctional, loss: Callable[..., Tensor], targets: Tensor, outputs: Tensor
) -> str | None:
    """Describe a model that ignores its inputs or has given up on classes, and what to try."""
    spec, risk_seeking = registry.spec_of(risk), "risk_seeking" in traits_of(risk)
    classification = not targets.is_floating_point()
    if classification:
        # Measured against the spread of the labels, so that a rare class is not a collapse.
        shares = torch.bincount(targets, minlength=outputs.shape[1]) / len(targets)
        logits = outputs.T.contiguous()
        variance = logits.softmax(0).var(1, correction=0).sum() / (1 - shares.square().sum())
        # A few rows of rare categories can be fitted while all the rest get even odds.
        decided = logits.amax(0) - logits.amin(0) > _FLAT
        spread = variance.sqrt() * (decided.double().mean() > _FLAT)
    else:
        spread = outputs.std(correction=0)
        if predicts_target(loss, targets):
            spread = spread / moments(targets[:, None], without_outliers=True)[1]
    if spread < _FLAT:
        if is_mean(risk) or (risk_seeking and not _drops_easy_rows_more(risk)):
            advice = "The features may hold no signal, or training may need more epochs or less l2."
        else:
            advice = f"Under {spec} {_MILDER}"
        return f"The model collapsed: it gives nearly the same prediction for every row. {advice}"
    if classification and risk_seeking:
        counts = torch.bincount(outputs.argmax(1), minlength=len(shares))
        predicted = counts > _HARDLY_PREDICTED * shares * len(targets)
        if predicted.sum() == 1 or shares[~predicted].sum() >= _ABANDONED_ROWS:
            return (
                f"The model collapsed: it hardly predicts {int((~predicted).sum())} of the "
                f"{len(shares)} classes, as {spec} lets it ignore them. Try a risk nearer to the "
                "mean, or a longer --anneal."
            )
    return None
