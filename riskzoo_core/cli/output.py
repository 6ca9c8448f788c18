"""Printing records."""

from collections.abc import Sequence

from riskzoo_core import registry
from riskzoo_core.cli.terminal import printable
from riskzoo_core.errors import RiskzooError
from riskzoo_core.records import Record, to_json


def print_records(records: Sequence[Record], as_json: bool) -> None:
    """Print strict JSON, or a table for people."""
    if as_json:
        print(to_json(records))
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table("split", "group", "metric", "value", "n", box=None)
    for row in records:
        value = "undefined" if row["value"] is None else f"{row['value']:.4g}"
        cells = [row["split"], row["group"] or "all", _in_words(row["metric"]), value, row["n"]]
        table.add_row(*(Text(printable(cell)) for cell in cells))
    Console().print(table)


def _in_words(metric: str) -> str:
    try:
        return f"{metric} ({registry.as_risk(metric).description})"  # type: ignore[attr-defined]
    except (RiskzooError, AttributeError):
        return metric
