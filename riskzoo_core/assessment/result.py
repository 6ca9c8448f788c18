"""The result of an assessment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass

from riskzoo_core.assessment.metrics import Metric
from riskzoo_core.outcomes import Outcomes
from riskzoo_core.records import Record


@dataclass(frozen=True)
class Assessment:
    """Risks of one or more models on the same rows."""

    _records: list[Record]
    _gaps: list[Record]
    outcomes: Mapping[str | None, Outcomes]
    metrics: Sequence[Metric]
    confidence: float | None
    split: str | None
    baseline: str | None

    def records(self) -> list[Record]:
        return [copy(row) for row in self._records]
