"""Printing records."""

from collections.abc import Sequence

from riskzoo_core.records import Record, to_json


def print_records(
    records: Sequence[Record], as_json: bool, confidence: float | None = 0.95
) -> None:
    """Print strict JSON, or tables for people."""
    if as_json:
        print(to_json(records))
        return
    from rich.console import Console

    from riskzoo_core.assessment.layout import tables_of
    from riskzoo_core.assessment.text import as_lines

    console = Console()
    overall, grouped = tables_of(records)
    for line in as_lines(overall + grouped, confidence, console.width):
        console.print(line, soft_wrap=True)
