"""Values for a reader who knows the target and not the loss: "about $1,500 off"."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from riskzoo_assessment.display.numerals import write_number
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.statistics.measures import Floats, Measure
from riskzoo_core import RiskzooError, registry

_AVERAGING = {"positively_homogeneous", "translation_equivariant"}
_ROWS_CHECKED = 100
_MOST_DIGITS = 7


@dataclass(frozen=True)
class Units:
    """Turns a loss that has a ``degree`` back into the size of an error.

    Attributes:
        costs: The loss of a prediction that is 1 too low, and of one that is 1 too high.
        sign: The target's currency or percent sign, if it was written with one.

    >>> dollars = Units(degree=2, costs=(1, 1), sign="$")
    >>> dollars.off(*dollars.write([2.25e6]))
    'about $1,500 off'
    """

    degree: float
    costs: tuple[float, float]
    sign: str = ""

    @classmethod
    def of(cls, outcomes: Outcomes, measure: Measure | None = None) -> Units | None:
        """Return the units of the losses, or of a risk that averages them, if they have any."""
        if measure is not None and not _averages_losses(measure):
            return None
        loss, targets, predictions = loss_of(outcomes), outcomes.targets, outcomes.predictions
        if not getattr(loss, "degree", None) or targets is None or predictions is None:
            return None
        errors = torch.tensor([[-1.0], [1.0]], dtype=torch.float64)
        low, high = loss(errors, errors.new_zeros(2)).reshape(-1).tolist()
        # Whoever holds the outcomes may have put other losses in their place.
        rows = slice(None, None, len(targets) // _ROWS_CHECKED + 1)
        with np.errstate(all="ignore"):
            residuals = predictions[rows] - targets[rows]
            expected = np.where(residuals < 0, low, high) * np.abs(residuals) ** loss.degree
            agrees = np.allclose(outcomes.losses[rows], expected, 1e-3, 1e-3 * np.median(expected))
        return cls(loss.degree, (low, high), outcomes.about.unit) if agrees else None

    @property
    def is_weighted(self) -> bool:
        """Whether an error costs more on one side than on the other."""
        return self.costs[0] != self.costs[1]

    @property
    def figure(self) -> str:
        """How the errors of several rows are combined."""
        return "root mean square" if self.degree == 2 else f"power mean of order {self.degree:g}"

    def errors(self, losses: Any) -> Floats:
        """Return the errors that have these losses. Those of a target in percent are in points."""
        sizes = np.maximum(losses, 0) / (1 if self.is_weighted else self.costs[0])
        return np.asarray(sizes ** (1 / self.degree) * (100 if self.sign == "%" else 1))

    def write(self, losses: Iterable[float | None]) -> list[str]:
        """Write losses as errors, with their sign."""
        sizes = [None if loss is None else float(self.errors(loss)) for loss in losses]
        form = "{} percentage points" if self.sign == "%" else self.sign + "{}"
        return [
            text if size is None else form.format(text)
            for size, text in zip(sizes, write_rounded(sizes), strict=True)
        ]

    def off(self, amount: str) -> str:
        """Say that a model is off by a written amount."""
        return f"about {amount} off (weighted)" if self.is_weighted else f"about {amount} off"

    def meaning(self, target: str | None) -> str:
        """Say exactly what an amount is."""
        text = f"An error is how far a prediction is from the actual {target or 'value'}."
        if self.is_weighted:
            low, high = self.costs
            text += f" It is weighted by {low:g} if it is too low, and by {high:g} if too high."
        if self.degree == 1:
            return f"{text} For several rows, the figure is their mean error."
        more = "large" if self.degree > 1 else "small"
        text += f" For several rows, the figure is the {self.figure},"
        return f"{text} so {more} errors count more."


def loss_of(outcomes: Outcomes) -> Any:
    """Return the loss that the rows were scored by, if it is known and installed."""
    with suppress(RiskzooError):
        return outcomes.about.loss and registry.as_loss(outcomes.about.loss)
    return None


def write_values(measure: Measure, outcomes: Outcomes, values: Iterable[float | None]) -> list[str]:
    """Write values of a measure that are read together, in the target's units if it has them."""
    units = Units.of(outcomes, measure)
    return units.write(values) if units else write_rounded(values)


def write_rounded(values: Iterable[float | None]) -> list[str]:
    """Write three significant digits, or as many more as tell different values apart.

    >>> write_rounded([1534.2, 0.5, None]), write_rounded([122474, 122390])
    (['1,530', '0.500', 'undefined'], ['122,500', '122,400'])
    """
    values = list(values)
    for digits in range(3, _MOST_DIGITS + 1):
        texts = [
            f"{float(f'{x:.{digits}g}'):,.{max(digits - len(f'{abs(x):.0f}'), 0)}f}"
            if x is not None and 1000 <= abs(x) < 1e15
            else write_number(x, digits)
            for x in values
        ]
        if len({*texts}) >= len({None if x is None else f"{x:.{_MOST_DIGITS}g}" for x in values}):
            break
    return texts


def in_units(measure: Measure, outcomes: Outcomes, *values: float | None) -> list[str]:
    """Return a sentence that gives a value, and any baseline's, in the target's units, or none."""
    if (units := Units.of(outcomes, measure)) is None or None in values:
        return []
    own, *others = units.write(values)
    against = "".join(f", against {other}" for other in others)
    how = f" ({units.figure})" if units.degree != 1 else ""
    return [f"In the target's units{how}, that is {units.off(own)}{against}."]


def _averages_losses(measure: Measure) -> bool:
    """Only then is the root of a value the error that every row would need to give that value."""
    return measure.is_risk and (
        getattr(measure, "is_spectral", False) or measure.traits >= _AVERAGING
    )
