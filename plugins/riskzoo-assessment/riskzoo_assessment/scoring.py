"""Outcomes from targets and what a model predicted for them."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskzoo_assessment.display.numerals import write_count
from riskzoo_assessment.inputs import as_array, as_numbers
from riskzoo_assessment.outcomes import About, Outcomes
from riskzoo_assessment.statistics.measures import Codes, Floats
from riskzoo_assessment.statistics.metrics import class_named, places_in
from riskzoo_core import RiskzooError
from riskzoo_functionals import choose_loss, numbered

LEAST_PROBABILITY = 1e-15

_PAIRS = ({"0", "1"}, {"-1", "1"}, {"no", "yes"}, {"n", "y"}, {"negative", "positive"})
_ROUNDING_A_CLASS = 0.005


def of_predictions(targets: Any, predictions: Any) -> Outcomes:
    """Score numbers by their squared error if either column holds fractions, and else as labels."""
    truth, predicted = _one_a_row(targets, "targets"), _one_a_row(predictions, "predictions")
    _require_same_rows(truth, predicted, "predictions")
    if any(x.dtype.kind == "f" and (x != x.round()).any() for x in (truth, predicted)) or (
        predicted.dtype.kind == "f" and not np.isin(predicted, truth).all()
    ):
        truth, predicted = as_numbers(truth, "targets"), as_numbers(predicted, "predictions")
        about = About(loss=choose_loss(None, classification=False))
        return Outcomes((predicted - truth) ** 2, None, truth, predicted, about=about)
    coded = _coded(truth), _coded(predicted)
    truth, predicted = (np.array(names)[codes] for codes, names in coded)
    if not (correct := truth == predicted).any() and not np.isin(predicted, truth).any():
        raise RiskzooError("No predicted label is among the targets. Write both the same way.")
    classes = tuple(sorted({*coded[0][1], *coded[1][1]}))
    return Outcomes((~correct).astype(np.float64), correct, truth, predicted, classes=classes)


def of_probabilities(
    targets: Any, probabilities: Any, classes: Sequence[Any] | None, positive: Any
) -> Outcomes:
    """Score the positive class's probabilities, or a column for each class, by cross-entropy."""
    codes, present = _coded(_one_a_row(targets, "targets"))
    shares = as_numbers(probabilities, "probabilities", matrix=True)
    _require_same_rows(codes, shares, "probabilities")
    if (wrong := ~((shares >= 0) & (shares <= 1))).any():
        raise RiskzooError(
            f"probabilities holds {shares[wrong][0]:g} in row {wrong.any(1).argmax():,}. A "
            "probability lies between 0 and 1."
        )
    names = present if classes is None else [_label(name) for name in as_array(classes)]
    if shares.shape[1] == 1:
        given = names[-1] if positive is None and classes is not None else positive
        names = two_classes(names, None if given is None else _label(given), "probabilities", "=")
        shares = np.hstack([1 - shares, shares])
    if len(names) != shares.shape[1]:
        raise RiskzooError(
            f"probabilities has {shares.shape[1]} columns, for "
            f"{write_count(len(names), 'class')}. Name the class of each column with classes=."
        )
    if (wrong := not_adding_up(shares)).any():
        raise RiskzooError(f"The probabilities of row {wrong.argmax():,} do not add up to 1.")
    return of_classes(places_in(np.array(present), tuple(names))[codes], shares, names)


def of_classes(codes: Codes, probabilities: Floats, classes: Sequence[str]) -> Outcomes:
    """Predict the likeliest class. A probability of 0 counts as :data:`LEAST_PROBABILITY`."""
    chances, chosen = probabilities[np.arange(len(codes)), codes], probabilities.argmax(1)
    losses = 0.0 - np.log(np.where(chances > 0, chances, LEAST_PROBABILITY))
    names = np.array(classes)
    return Outcomes(
        *(losses, chosen == codes, names[codes], names[chosen]),
        probabilities=probabilities,
        classes=tuple(classes),
        about=About(loss=choose_loss(None, classification=True)),
    )


def at_threshold(outcomes: Outcomes, threshold: float) -> Outcomes:
    """Predict the positive class wherever its probability is at least the threshold."""
    if not 0 <= threshold <= 1:
        raise RiskzooError(f"The threshold must lie between 0 and 1, not {threshold}.")
    classes, shares = outcomes.classes or (), outcomes.probabilities
    if shares is None or outcomes.targets is None or len(classes) != 2:
        raise RiskzooError("A threshold needs the probabilities of two classes.")
    positive = 1 if outcomes.positive is None else class_named(outcomes.positive, classes)
    chosen = np.where(shares[:, positive] >= threshold, positive, 1 - positive)
    correct = chosen == places_in(outcomes.targets, classes)
    losses = 1.0 - correct if outcomes.counts_errors else outcomes.losses
    return replace(outcomes, losses=losses, correct=correct, predictions=np.array(classes)[chosen])


def not_adding_up(probabilities: Floats) -> NDArray[np.bool_]:
    """Flag the rows whose probabilities are further from a total of 1 than rounding explains."""
    slack = min(_ROUNDING_A_CLASS * probabilities.shape[1], 0.1) + 1e-9
    return np.asarray(np.abs(probabilities.sum(1) - 1) > slack)


def two_classes(present: list[str], positive: str | None, name: str, style: str) -> list[str]:
    """Return the class that one column of scores stands for, after the other one.

    Args:
        style: ``--`` to word the errors for the command line, or ``=`` for Python.
    """
    if len(present) > 2:
        raise RiskzooError(
            f"The target has {len(present):,} classes, and {name!r} is one column. Give one for "
            f"each class{f', named {name}_<class>' if style == '--' else ''}."
        )
    if positive is None:
        pair = next((pair for pair in _PAIRS if {x.lower() for x in present} <= pair), None)
        if pair is None:
            choices = (
                f"--positive {shlex.quote(label)}" if style == "--" else f"positive={label!r}"
                for label in present
            )
            raise RiskzooError(f"Which class does {name!r} stand for? Add {' or '.join(choices)}.")
        positive = next((label for label in present if label.lower() == max(pair)), max(pair))
    elif len(present) == 2:
        positive = present[class_named(positive, tuple(present))]
    return [next((label for label in present if label != positive), f"not {positive}"), positive]


def _coded(labels: NDArray[Any]) -> tuple[Codes, list[str]]:
    """Number the labels in sorted order, as scikit-learn does, and write each as text."""
    codes = numbered(labels)
    distinct = np.empty(codes.max() + 1, labels.dtype)
    distinct[codes] = labels
    if any(label is None or str(label) in ("nan", "<NA>") for label in distinct):
        raise RiskzooError("A target or a predicted label is missing. Leave out those rows.")
    if labels.dtype.kind == "O" and not any(isinstance(label, str) for label in distinct):
        return _coded(labels.astype(float))
    return codes, [_label(label) for label in distinct]


def _label(value: Any) -> str:
    """Write true and false as 1 and 0, which tools use interchangeably."""
    number = isinstance(value, bool | float | np.bool_ | np.floating)
    return str(int(value) if number and float(value).is_integer() else value)


def _one_a_row(column: Any, name: str) -> NDArray[Any]:
    array = as_array(column)
    if array.ndim == 0 or array.size != len(array) or not array.size:
        raise RiskzooError(f"{name} has shape {array.shape}. Give one value a row.")
    return array.reshape(-1)


def _require_same_rows(targets: NDArray[Any], other: NDArray[Any], name: str) -> None:
    if len(targets) != len(other):
        rows = write_count(len(other), "row")
        raise RiskzooError(f"{name} has {rows}, and targets has {len(targets):,}.")
