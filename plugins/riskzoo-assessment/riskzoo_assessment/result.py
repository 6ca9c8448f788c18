"""What an assessment found, as records and frames."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from riskzoo_assessment.calibration_curve import calibration_curve
from riskzoo_assessment.outcomes import Outcomes
from riskzoo_assessment.records import Record, reason_of
from riskzoo_assessment.statistics.grouping import Grouping
from riskzoo_assessment.statistics.measures import Floats, Measure, row_weights
from riskzoo_assessment.statistics.permutation import groups_differ
from riskzoo_assessment.statistics.risks import RiskMeasure, built_in
from riskzoo_core import RiskFunctional, RiskzooError, registry, unknown
from riskzoo_tables import to_csv, to_frame, write_text

if TYPE_CHECKING:
    from pandas import DataFrame

DEFAULT_TAIL = "cvar:alpha=0.1"
_Results = TypeVar("_Results", bound="Results")


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    """Risks of one or more models on the same rows, and who carries them.

    Attributes:
        outcomes: By model, with the rows in one order. An unnamed model is under None.
        baseline: The model that differences are taken from.
        threshold: The probability from which the positive class was predicted, if one was given.
        requirements: Those that a report shows the gates of.
        is_own_baseline: The baseline is the judged model itself, so no row can tell them apart.
    """

    _records: list[Record]
    _gaps: list[Record]
    outcomes: Mapping[str | None, Outcomes]
    metrics: Sequence[Measure]
    confidence: float | None
    split: str | None
    baseline: str | None
    threshold: float | None = None
    max_loss: float | None = None
    requirements: Sequence[str] = ()
    is_own_baseline: bool = False
    _tested: dict[tuple[str, str | None], bool] = field(default_factory=dict)
    _found: dict[object, list[Record]] = field(default_factory=dict)

    def records(self) -> list[Record]:
        """Return each model's records, then the differences, which have the key ``versus``."""
        return [copy(row) for row in self._records]

    def to_frame(self) -> DataFrame:
        """Return the records as a DataFrame."""
        return to_frame(self._records)

    def to_csv(self, path: str | Path | None = None) -> str:
        """Return the records as CSV that is safe in a spreadsheet, and write it if given a path."""
        text = to_csv(self.to_frame())
        if path is not None:
            write_text(Path(path), text)
        return text

    def withheld(self) -> list[Record]:
        """Return the records that lack an end of the interval, or both, each with a ``reason``."""
        return [row | {"reason": why} for row in self._records if (why := reason_of(row))]

    def gaps(self) -> list[Record]:
        """Return, by model and metric, how far the worst ``group`` is from the best, ``versus``.

        The interval allows for the two having been picked from all pairs. It lies above 0 only if
        :meth:`groups_differ` agrees.
        """
        metrics = {metric.name: metric for metric in self.metrics}
        return [self._checked(row, metrics[row["metric"]]) for row in self._gaps]

    def gap(self, metric: Measure, model: str | None) -> Record | None:
        """Return one of the :meth:`gaps`, without testing the others."""
        rows = (row for row in self._gaps if (row["metric"], row["model"]) == (metric.name, model))
        return next((self._checked(row, metric) for row in rows), None)

    def _checked(self, gap: Record, metric: Measure) -> Record:
        gap = copy(gap)
        if (gap["low"] or 0) > 0 and not self.groups_differ(metric, gap["model"]):
            gap["low"] = 0.0
        return gap

    def groups_differ(self, metric: Measure, model: str | None) -> bool:
        """Whether the groups differ by more than chance explains.

        For a risk a permutation test decides. Rows that have weights cannot be swapped, so for them
        and for a metric the interval of the gap does.
        """
        key = metric.name, model
        if not isinstance(metric, RiskMeasure) or self.of(model).weights is not None:
            return any((r["metric"], r["model"]) == key and (r["low"] or 0) > 0 for r in self._gaps)
        if key not in self._tested:
            self._tested[key] = groups_differ(metric, self.of(model), 1 - (self.confidence or 0.95))
        return self._tested[key]

    def calibration(self, bins: int = 10) -> list[Record]:
        """Return each model's calibration curve, with the rows in bins of about equal size.

        A record holds a bin's mean ``predicted`` probability and its ``observed`` share of positive
        rows, with an interval. Among several classes it is about each row's likeliest one.
        """
        return [
            row
            for model, outcomes in self.outcomes.items()
            for row in calibration_curve(outcomes, bins, self.confidence, self.split, model)
        ]

    def worst_rows(
        self, risk: RiskFunctional | str | None = None, model: str | None = None, count: int = 10
    ) -> DataFrame:
        """List the rows that add most to a risk: by default :attr:`tail`, of the last model.

        The index is the row's position, and ``weight`` is how much the row counts in the risk.
        """
        import pandas as pd

        outcomes, weights = self.of(model), self.weights(risk, model)
        # Scores may be positive or zero, so theirs is the distance from the best.
        best = np.nanmin(outcomes.losses) if outcomes.higher_is_better else 0.0
        added = np.nan_to_num(weights * (outcomes.losses - best))
        rows = pd.Series(added)[weights != 0].nlargest(count).index.to_numpy()
        part = outcomes.take(rows)
        noun = "score" if part.higher_is_better else "loss"
        columns = {"id": part.ids, noun: part.sign * part.losses + 0.0, "weight": weights[rows]}
        columns |= {"target": part.targets, "prediction": part.predictions}
        columns = {name: values for name, values in columns.items() if values is not None}
        for name, labels in part.groups.items():
            columns[f"group {name}" if name in columns else name] = labels
        return pd.DataFrame(columns, pd.Index(rows, name="row"))

    def group_shares(
        self, risk: RiskFunctional | str | None = None, model: str | None = None
    ) -> DataFrame:
        """Set each group's share of the rows beside its share of a risk's weight, largest first."""
        import pandas as pd

        outcomes = self.of(model)
        if not outcomes.groups:
            raise RiskzooError("This assessment has no groups. Pass groups= to assess.")
        groups = Grouping.of(outcomes)
        shares: dict[str, list[float]] = {"rows": [len(rows) for rows in groups.members]}
        for name, each in (("rows", row_weights(outcomes)), ("risk", self.weights(risk, model))):
            shares[f"share_of_{name}"] = [each[rows].sum() / each.sum() for rows in groups.members]
        frame = pd.DataFrame(shares, pd.Index(groups.names, name="group"))
        return frame.sort_values("share_of_risk", ascending=False, kind="stable")

    def weights(self, risk: RiskFunctional | str | None = None, model: str | None = None) -> Floats:
        """Return how much each row counts in a risk."""
        return (self.tail if risk is None else RiskMeasure(risk)).weights(self.of(model))

    def write_report(self, path: str | Path, require: Sequence[str] | str = ()) -> None:
        """Write one self-contained HTML page, with the gates of any requirements."""
        texts = [require] if isinstance(require, str) else require
        write_report([replace(self, requirements=texts or self.requirements)], Path(path))

    @property
    def tail(self) -> RiskMeasure:
        """The first risk that weighs a tail of high losses, or else the mean of the worst 10%."""
        risks = (m for m in self.metrics if isinstance(m, RiskMeasure))
        tails = (m for m in risks if m.tail_fraction < 1 and "convex" in m.traits)
        return next(tails, None) or RiskMeasure(built_in(DEFAULT_TAIL))

    def of(self, model: str | None = None) -> Outcomes:
        """Return a model's outcomes; by default the last one's."""
        if model is not None and model not in self.outcomes:
            raise unknown("model", model, map(str, self.outcomes))
        return self.outcomes[[*self.outcomes][-1] if model is None else model]


def write_report(assessments: Sequence[Results], path: Path) -> None:
    """Have a plugin write one page for the assessments of several splits."""
    hook = registry.catalog().plugins.hook.riskzoo_write_report
    if not hook(assessments=assessments, path=path):
        raise RiskzooError(f"No plugin can write {path}.")


def leading(assessments: Sequence[_Results]) -> _Results:
    """Return the assessment of the test split, or else the last."""
    return next((each for each in assessments if each.split == "test"), assessments[-1])
