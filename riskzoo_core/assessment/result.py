"""The result of an assessment."""

from dataclasses import dataclass

from riskzoo_core.records import Record


@dataclass(frozen=True)
class Assessment:
    """Risks of one split."""

    rows: list[Record]

    def records(self) -> list[Record]:
        return list(self.rows)
