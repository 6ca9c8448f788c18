"""Scoring the predictions that any tool wrote into a table."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.scoring import LEAST_PROBABILITY, not_adding_up, two_classes
from riskzoo_assessment.statistics.measures import Floats
from riskzoo_core import RiskzooError, registry, traits_of, unknown
from riskzoo_functionals import choose_loss, loss_of_predictions, unsuitable_rows
from riskzoo_tables import columns

KINDS = ("numbers", "rates", "labels", "probabilities", "logits")

_ROWS_FOR_UNIT = 1000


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

    def unit(self) -> str:
        """Return the currency or percent sign that the numbers are written with."""
        return columns.parse_column(self.frame.head(_ROWS_FOR_UNIT), self.name).unit

    def labels(self, allow_missing: bool = False, keep_case: bool = False) -> NDArray[np.str_]:
        return columns.labels(self.frame, self.name, allow_missing, keep_case)[self.order]

    def classes(self) -> NDArray[np.str_]:
        """Read labels, with true and false as 1 and 0, which tools write interchangeably."""
        found = self.labels(keep_case=True)
        # The letters of an alphabet are classes in either case.
        return _as_classes(found if found.dtype == "U1" else self.labels())

    def refuse(self, wrong: NDArray[np.bool_], reason: str) -> None:
        """Name the first cell among the flagged rows, if there is one."""
        flags = np.empty_like(wrong)
        flags[self.order] = wrong
        columns.refuse(self.frame, self.name, flags, reason)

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
    exposure: Column | None = None,
) -> Outcomes:
    """Score the column ``name``, or the columns ``name_<class>``, and ``tell`` how it was read."""
    if kind is not None and kind not in KINDS:
        raise unknown("kind of prediction", kind, KINDS)
    by_class = {} if columns.has_column(frame, name) else class_columns(frame, name)
    names = list(by_class.values()) or [columns.find_column(frame, name)]
    own = [Column(frame, each, slice(None)) for each in names]
    kind = kind or _guess_kind(name, own, bool(by_class), target, loss)
    if len(own) > 1 and kind in ("numbers", "rates", "labels"):
        raise RiskzooError(f"{name!r} stands for {len(own)} columns, and {kind} take just one.")
    how = f"Read {name} in {columns.source_of(frame)} as {kind}, against {target.name}"
    if kind == "rates" and exposure is None:
        raise RiskzooError("Rates are for one unit of exposure. Name its column with --exposure.")
    if kind in ("numbers", "rates"):
        spec = choose_loss(loss, classification=False)
        found = _score_numbers(own[0], target, spec, exposure, is_rate=kind == "rates")
        times = "" if exposure is None else f", after multiplying by {exposure.name}"
        tell(f"{how}{times}: the loss is the {_words(spec)}.")
        return found.described(loss=spec, unit=target.unit())
    if exposure is not None:
        raise RiskzooError(f"--exposure multiplies predicted numbers, and {name!r} holds {kind}.")
    if kind == "labels":
        if loss is not None:
            raise RiskzooError(f"Labels have a loss of 0 or 1, so --loss {loss} does not apply.")
        tell(f"{how}: the loss is 1 for a wrong label.")
        return _score_labels(own[0], target)
    spec = choose_loss(loss, classification=True)
    truth, (shares, logs) = target.classes(), _probabilities(own, kind)
    classes = list(by_class)
    if len(own) == 1:
        positive = positive or next(iter(by_class), None)
        positive = positive and str(_as_classes(np.array([columns.label_of(positive)]))[0])
        classes = two_classes(sorted(map(str, pd.unique(truth))), positive, name, "--")
        how += f" being {classes[1]}"
    codes = columns.positions(pd.DataFrame({"class": truth}), "class", classes)
    if (codes < 0).any():
        raise RiskzooError(
            f"{target.name!r} holds the class {str(truth[codes.argmin()])!r}, for which {name!r} "
            f"has no column. It has {', '.join(classes[:10])}."
        )
    losses, chosen = 0.0 - logs[np.arange(len(codes)), codes], logs.argmax(1)
    tell(f"{how}: the loss is the {_words(spec)}.")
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
    if loss is not None and spec != "cross_entropy":
        floored = torch.from_numpy(np.where(np.isinf(logs), np.log(LEAST_PROBABILITY), logs))
        losses = registry.as_loss(spec)(floored, torch.from_numpy(codes)).numpy()
    if name == "probability" and len(own) > 1 and "prediction" in frame.columns:
        # A run may choose classes by a moved threshold, and then `predict` writes that choice.
        written = pd.DataFrame({"class": _as_classes(columns.labels(frame, "prediction", True))})
        given = columns.positions(written, "class", classes)
        chosen = given if (given >= 0).all() else chosen
    found = Outcomes(losses, chosen == codes, np.array(classes)[codes], np.array(classes)[chosen])
    # The order of the columns does not decide which of two classes is the positive one.
    later = max(classes) if len(own) == 2 else classes[1] if len(own) == 1 else None
    found = replace(found, probabilities=shares, classes=tuple(classes), positive=later)
    return found.described(loss=spec)


def _score_numbers(
    own: Column,
    target: Column,
    loss: str,
    exposure: Column | None,
    is_rate: bool,
) -> Outcomes:
    truth, predicted = torch.tensor(target.numbers()), torch.tensor(own.numbers())
    target.refuse(truth.isinf().numpy(), "a target must be finite.")
    factors = None if exposure is None else torch.tensor(exposure.numbers())
    for role, wrong, reason in unsuitable_rows(loss, truth, factors):
        (exposure if exposure and role == "exposure" else target).refuse(wrong, reason)
    totals = predicted if factors is None else predicted * factors
    losses = loss_of_predictions(loss, totals, truth)
    own.refuse((losses.isnan() & totals.isfinite()).numpy(), f"the {loss} loss cannot score it.")
    if exposure is not None and not is_rate:
        gains = losses - loss_of_predictions(loss, predicted, truth)
        nearer = (predicted - truth).sum().abs() < (totals - truth).sum().abs()
        if nearer or gains.mean() > 2 * gains.std() / len(gains) ** 0.5:
            raise RiskzooError(
                f"{own.name!r} fits {target.name!r} better as it stands than multiplied by "
                f"{exposure.name!r}. If it includes the exposure, as what riskzoo predict writes "
                "does, leave out --exposure. If it is a rate, add --kind rates."
            )
    return Outcomes(losses.numpy(), None, truth.numpy(), totals.numpy())


def _words(loss: str) -> str:
    return str(getattr(registry.as_loss(loss), "description", f"{loss} loss"))


def _guess_kind(
    name: str, own: Sequence[Column], by_class: bool, target: Column, loss: str | None
) -> str:
    """Decide only where one reading is plausible."""
    if loss is not None and "classification" not in traits_of(registry.as_loss(loss)):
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
    if target.is_text() or loss is not None:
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


def _probabilities(own: Sequence[Column], kind: str) -> tuple[Floats, Floats]:
    """Return a column a class, and its logarithm. One column is the second of two classes."""
    values = np.stack([column.numbers() for column in own], 1)
    if kind == "logits":
        logits = values if len(own) > 1 else np.hstack([np.zeros_like(values), values])
        logs = torch.from_numpy(logits).log_softmax(1).numpy()
        # Scores in the hundreds would underflow to ties, and so lose the order that the AUC needs.
        return np.exp(logs.clip(-500)) / (1 + (-500 - logs).clip(0)), logs
    for column, shares in zip(own, values.T, strict=True):
        reason = "a probability lies between 0 and 1. For logits add --kind logits."
        columns.refuse(column.frame, column.name, (shares < 0) | (shares > 1), reason)
    if len(own) == 1:
        values = np.hstack([1 - values, values])
    reason = "the row's probabilities do not add up to 1."
    columns.refuse(own[0].frame, own[0].name, not_adding_up(values), reason)
    with np.errstate(divide="ignore"):
        return values, np.log(values)


def _points_the_other_way(chosen: NDArray[np.int64], codes: NDArray[np.int64]) -> bool:
    """Tell whether the choices oppose two true classes by over three standard errors."""
    if not (np.ptp(chosen) and np.ptp(codes)):
        return False
    return bool(np.corrcoef(chosen, codes)[0, 1] * np.sqrt(len(codes)) < -3)


def _as_classes(labels: NDArray[Any]) -> NDArray[np.str_]:
    return np.where(labels == "true", "1", np.where(labels == "false", "0", labels))
