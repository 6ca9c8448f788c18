"""The cells that the paper prints."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from riskzoo_core import read_config

MARKS = {"seed_sensitive": "~", "erratum": "!"}


@dataclass(frozen=True)
class Printed:
    """One cell of a table.

    Attributes:
        status: ``reproducible``, ``seed_sensitive``, ``erratum`` or ``needs_data``.
        tolerance: For a reproducible cell, how far the mean of five seeds may lie from it.
    """

    noise: float | None
    split: str
    objective: str
    metric: str
    value: float
    status: str
    tolerance: float | None


@cache
def printed_tables() -> dict[int, list[Printed]]:
    """Return the cells of each table, row by row."""
    return {
        int(number): [
            _read(row, column, text)
            for row, line in table["rows"].items()
            for column, text in zip(table["columns"].split(), line.split(), strict=True)
        ]
        for number, table in read_config(Path(__file__).with_name("published.yaml")).items()
    }


def _read(row: str, column: str, text: str) -> Printed:
    objective, _, noise = row.partition("@")
    split, _, metric = column.partition(".")
    value, _, tolerance = text.rstrip("".join(MARKS.values())).partition("/")
    marked = (status for status, mark in MARKS.items() if text.endswith(mark))
    return Printed(
        float(noise) if noise else None,
        split,
        objective,
        metric,
        float(value),
        next(marked, "reproducible" if tolerance else "needs_data"),
        float(tolerance) if tolerance else None,
    )
