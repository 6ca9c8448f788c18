"""Scoring the predictions that any tool wrote into a table."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_core import RiskzooError, registry, unknown
from riskzoo_functionals import choose_loss
from riskzoo_tables import columns

KINDS = ("numbers", "labels", "probabilities", "logits")
LEAST_PROBABILITY = 1e-15

_PAIRS = ({"0", "1"}, {"-1", "1"}, {"no", "yes"}, {"n", "y"}, {"negative", "positive"})
_ROUNDING_A_CLASS = 0.005


@dataclass(frozen=True)
class Column:
    """A column of a table, with the order that lines its rows up with the predictions."""

    frame: pd.DataFrame
    name: str
    order: NDArray[np.int64] | slice

    def numbers(self) -> NDArray[np.float64]:
        return self._numbers[self.order]

    @cached_property
    def _numbers(self) -> NDArray[np.float64]:
        return columns.numbers(self.frame, self.name)

    def labels(self, allow_missing: bool = False, keep_case: bool = False) -> NDArray[np.str_]:
        return columns.labels(self.frame, self.name, allow_missing, keep_case)[self.order]

    def classes(self) -> NDArray[np.str_]:
        """Read labels, with true and false as 1 and 0, which tools write interchangeably."""
        found = self.labels(keep_case=True)
        # The letters of an alphabet are classes in either case.
        return _as_classes(found if found.dtype == "U1" else self.labels())

    def is_text(self) -> bool:
        """A few cells of text among numbers are mistakes, which :meth:`numbers` will name."""
        with suppress(RiskzooError):
            self.numbers()
            return False
        parsed = columns.parse_column(self.frame, self.name)
        return bool(parsed.text.sum() > (~np.isnan(parsed.values) | parsed.ambiguous).sum())


def class_columns(frame: pd.DataFrame, stem: str) -> dict[str, str]:
    """Find ``<stem>_<class>`` columns, by class. Columns without a header count from class 0."""
    pattern = re.compile(rf"{re.escape(stem.rstrip('_ '))}(?:[_ .]|(?=\d))(.+)", re.IGNORECASE)
    found = {m[1]: name for name in frame.columns if (m := pattern.fullmatch(str(name)))}
    if stem == "column":
        return {str(place): name for place, name in enumerate(found.values())}
    labels = _as_classes(np.array([columns.label_of(label) for label in found], str))
    return dict(zip(labels.tolist(), found.values(), strict=True))


def score_predictions(
    frame: pd.DataFrame,
    name: str,
    target: Column,
    kind: str | None,
    loss: str | None,
    positive: str | None,
    tell: Callable[[str], None],
) -> Outcomes:
    """Score the column ``name``, or the columns ``name_<class>``, and ``tell`` how it was read."""
    if kind is not None and kind not in KINDS:
        raise unknown("kind of prediction", kind, KINDS)
    by_class = {} if columns.has_column(frame, name) else class_columns(frame, name)
    names = list(by_class.values()) or [columns.find_column(frame, name)]
    own = [Column(frame, each, slice(None)) for each in names]
    kind = kind or _guess_kind(name, own, bool(by_class), target, loss)
    if len(own) > 1 and kind in ("numbers", "labels"):
        raise RiskzooError(f"{name!r} stands for {len(own)} columns, and {kind} take just one.")
    how = f"Read {name} in {columns.source_of(frame)} as {kind}, against {target.name}"
    if kind == "numbers":
        loss = choose_loss(loss, classification=False)
        values, predicted = target.numbers(), own[0].numbers()
        if np.isinf(values).any():
            infinite = np.isinf(columns.numbers(target.frame, target.name))
            columns.refuse(target.frame, target.name, infinite, "a target must be finite.")
        tell(f"{how}: the loss is the {loss} error.")
        losses = registry.as_loss(loss)(torch.tensor(predicted), torch.tensor(values)).numpy()
        return Outcomes(losses, None, values, predicted)
    if kind == "labels":
        if loss is not None:
            raise RiskzooError(f"Labels have a loss of 0 or 1, so --loss {loss} does not apply.")
        tell(f"{how}: the loss is 1 for a wrong label.")
        return _score_labels(own[0], target)
    choose_loss(loss, classification=True)
    truth, logs = target.classes(), _log_probabilities(own, kind)
    classes = list(by_class)
    if len(own) == 1:
        classes = _two_classes(truth, positive or next(iter(by_class), None), name)
        how += f" being {classes[1]}"
    codes = columns.positions(pd.DataFrame({"class": truth}), "class", classes)
    if (codes < 0).any():
        raise RiskzooError(
            f"{target.name!r} holds the class {str(truth[codes.argmin()])!r}, for which {name!r} "
            f"has no column. It has {', '.join(classes[:10])}."
        )
    losses, chosen = 0.0 - logs[np.arange(len(codes)), codes], logs.argmax(1)
    tell(f"{how}: the loss is the cross-entropy.")
    if len(own) == 1 and _points_the_other_way(chosen, codes):
        tell(
            f"Warning: {name} does far worse than guessing, as if it stood for "
            f"{classes[0]}. If so, pass --positive {classes[0]!r}."
        )
    if kind == "probabilities" and (zeros := np.isinf(losses)).any():
        losses[zeros] = -np.log(LEAST_PROBABILITY)
        tell(
            f"Warning: {zeros.sum():,} rows give the true class a probability of 0, which counts "
            f"as {LEAST_PROBABILITY:g}. Save more digits, or logits."
        )
    if name == "probability" and len(own) > 1 and "prediction" in frame.columns:
        # A run may choose classes by a moved threshold, and then `predict` writes that choice.
        written = pd.DataFrame({"class": _as_classes(columns.labels(frame, "prediction", True))})
        given = columns.positions(written, "class", classes)
        chosen = given if (given >= 0).all() else chosen
    return Outcomes(losses, chosen == codes, truth, np.array(classes)[chosen])


def _guess_kind(
    name: str, own: Sequence[Column], by_class: bool, target: Column, loss: str | None
) -> str:
    """Decide only where one reading is plausible."""
    if loss in ("squared", "absolute"):
        return "numbers"
    if not by_class and own[0].is_text():
        return "labels"
    if name.lower().startswith("logit"):
        return "logits"
    values = np.stack([column.numbers() for column in own], 1)
    shares, whole = ((values >= 0) & (values <= 1)).all(), (values == values.round()).all()
    if name.lower().startswith("prob") or (len(own) > 1 and shares):
        return "probabilities"
    if len(own) > 1 and (values < 0).any():
        return "logits"
    if target.is_text() or loss == "cross_entropy":
        if shares and not whole:
            return "probabilities"
    elif len(own) == 1:
        truth = target.numbers()
        binary = np.isin(truth, (0, 1)).all() or np.isin(truth, (-1, 1)).all()
        if binary and np.isin(values, (-1, 0, 1)).all():
            return "labels"
        if binary and shares:
            return "probabilities"
        if not binary and not (whole and (truth == truth.round()).all()):
            return "numbers"
    raise RiskzooError(
        f"Cannot tell what {name!r} in {columns.source_of(own[0].frame)} holds. Add --kind with "
        f"one of {', '.join(KINDS)}."
    )


def _score_labels(own: Column, target: Column) -> Outcomes:
    truth, predicted = target.classes(), own.classes()
    known = np.unique(truth).tolist()
    codes = columns.positions(pd.DataFrame({"class": predicted}), "class", known)
    if predicted.dtype != "U1":
        predicted = np.where(codes < 0, predicted, np.array(known)[codes])
    strays = sorted(set(pd.unique(predicted)) - set(known))
    # A model may name a class that these rows lack, but hardly one of two, or only such classes.
    unrelated = len(known) == 2 or (len(known) > 2 and not np.isin(predicted, known).any())
    if strays and unrelated:
        raise RiskzooError(
            f"{own.name!r} holds the label {str(strays[0])!r}, and {target.name!r} has "
            f"{', '.join(known[:10])}. Write the classes the same way in both."
        )
    correct = truth == predicted
    return Outcomes((~correct).astype(np.float64), correct, truth, predicted)


def _log_probabilities(own: Sequence[Column], kind: str) -> NDArray[np.float64]:
    """Return one column a class. A single column stands for the second of two classes."""
    values = np.stack([column.numbers() for column in own], 1)
    if kind == "logits":
        logits = values if len(own) > 1 else np.hstack([np.zeros_like(values), values])
        return torch.from_numpy(logits).log_softmax(1).numpy()
    for column, shares in zip(own, values.T, strict=True):
        reason = "a probability lies between 0 and 1. For logits add --kind logits."
        columns.refuse(column.frame, column.name, (shares < 0) | (shares > 1), reason)
    if len(own) == 1:
        values = np.hstack([1 - values, values])
    off = np.abs(values.sum(1) - 1) > min(_ROUNDING_A_CLASS * len(own), 0.1) + 1e-9
    reason = "the row's probabilities do not add up to 1."
    columns.refuse(own[0].frame, own[0].name, off, reason)
    with np.errstate(divide="ignore"):
        return np.log(values)


def _points_the_other_way(chosen: NDArray[np.int64], codes: NDArray[np.int64]) -> bool:
    """Tell whether the choices oppose two true classes by over three standard errors."""
    if not (np.ptp(chosen) and np.ptp(codes)):
        return False
    return bool(np.corrcoef(chosen, codes)[0, 1] * np.sqrt(len(codes)) < -3)


def _two_classes(truth: NDArray[np.str_], positive: str | None, name: str) -> list[str]:
    present = sorted(map(str, pd.unique(truth)))
    if len(present) > 2:
        raise RiskzooError(
            f"The target has {len(present):,} classes, and {name!r} is one column. Give one for "
            f"each class, named {name}_<class>."
        )
    if positive is None:
        for pair in _PAIRS:
            if {label.lower() for label in present} <= pair:
                positive = next((p for p in present if p.lower() == max(pair)), max(pair))
                break
        else:
            raise RiskzooError(
                f"Which class does {name!r} stand for? Add --positive with {' or '.join(present)}."
            )
    positive = str(_as_classes(np.array([columns.label_of(positive)]))[0])
    others = [label for label in present if label != positive]
    if len(others) > 1:
        raise unknown("class", positive, present)
    return [*(others or [f"not {positive}"]), positive]


def _as_classes(labels: NDArray[Any]) -> NDArray[np.str_]:
    return np.where(labels == "true", "1", np.where(labels == "false", "0", labels))
