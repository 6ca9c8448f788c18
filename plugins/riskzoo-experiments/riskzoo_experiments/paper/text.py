"""The reproduced tables as rows of text, ours above the printed value."""

from collections.abc import Sequence
from textwrap import wrap

from riskzoo_assessment import Record, text_table
from riskzoo_core import registry
from riskzoo_experiments.paper.published import MARKS
from riskzoo_experiments.paper.results import ResultTable, is_miss

KEY = "Marks: ~ depends on the seed, ! erratum in the paper, X outside the tolerance."
_SHORT = {
    "accuracy": "acc",
    "expected": "mean",
    "entropic": "entr",
    "inverted_cvar": "inv",
    "mean_variance": "m-var",
    "trimmed": "trim",
    "majority": "major",
    "minority": "minor",
}


def as_text(section: ResultTable) -> str:
    """Write a table with its title and caption."""
    headers, rows = pivot(section.records)
    table = text_table(headers + rows, gap=1)
    return "\n".join([section.title, *wrap(caption(section), 80), *table, ""])


def caption(section: ResultTable) -> str:
    """Name the rows that were scored, and say what the tail sizes mean."""
    splits = " and ".join(dict.fromkeys(record["split"] for record in section.records))
    metrics = dict.fromkeys(record["metric"] for record in section.records)
    if len(metrics) == 1:
        return f"Accuracy on the {splits} rows, by noise level."
    specs = {_SHORT.get(name, name): spec for name, spec in section.study.risks.items()}
    meanings = [
        f"{name}: {registry.get(spec).description if 'alpha' in spec else spec.partition(':')[2]}"
        for name, spec in specs.items()
        if spec != "mean"
    ]
    return f"On the {splits} rows. {'; '.join(meanings)}."


def pivot(records: Sequence[Record]) -> tuple[list[list[str]], list[list[str]]]:
    """Return the header rows, and for each model a row of our values and a row of the paper's."""
    varying = {key for key in ("noise", "split", "metric") if len({r[key] for r in records}) > 1}
    # A table of accuracies alone has room for the noise levels side by side.
    down = varying & {"noise"} if "metric" in varying else set()
    across = [key for key in ("noise", "split", "metric") if key in varying - down]
    rows: dict[str, list[Record]] = {}
    for record in sorted(records, key=lambda record: [record[key] for key in down]):
        name = " ".join(str(record[key]) for key in [*down, "objective"])
        rows.setdefault(name, []).append(record)
    first = next(iter(rows.values()))
    table: list[list[str]] = []
    headers = [["", *(f"{_SHORT.get(cell[key], cell[key])} " for cell in first)] for key in across]
    for name, cells in rows.items():
        table.append([name, *map(_ours, cells)])
        if any(cell["status"] for cell in cells):
            table.append(["  paper", *map(_printed, cells)])
    return headers, table


def _ours(record: Record) -> str:
    if record["value"] is None:
        return "failed "
    digits = 2 if record["table"] else 4
    return f"{record['value']:.{digits}f}{'X' if is_miss(record) else ' '}"


def _printed(record: Record) -> str:
    return f"{record['published']:.2f}{MARKS.get(record['status'], ' ')}"
