"""Arranging records as tables, for a terminal, a notebook and a report alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import Any

from riskzoo_assessment.display.numerals import write_count, write_number, write_record
from riskzoo_assessment.goals import metric_named
from riskzoo_assessment.records import Record, ends_of, reason_of
from riskzoo_assessment.statistics.bounds import BOUND
from riskzoo_assessment.statistics.risks import RiskMeasure, built_in
from riskzoo_core import RiskzooError

_GROUPS_IN_BRIEF = 12
_MOST_GROUPS = 100


@dataclass(frozen=True)
class DisplayCell:
    """A number, its interval or the reason for none, and ``better``, ``worse`` or ``worst``."""

    value: str = ""
    detail: str = ""
    mark: str = ""


@dataclass(frozen=True)
class DisplayTable:
    """Rows of text or cells, each starting with its label.

    A row may be shorter than the header. A label that starts with a space belongs to the row above.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str | DisplayCell]]
    title: str = ""

    def to_html(self) -> str:
        """Return a ``table`` element in which all text is escaped."""
        nested = any(str(row[0]).startswith(" ") for row in self.rows)
        head = "".join(f'<th scope="col">{escape(name)}</th>' for name in self.header)
        lines = [f"<caption>{escape(self.title)}</caption>" if self.title else ""]
        lines.append(f"<thead><tr>{head}</tr></thead><tbody>")
        for label, *cells in self.rows:
            inner = str(label).startswith(" ")
            kind = "inner" if inner else "outer" if nested else "plain"
            span = "" if cells else f' colspan="{len(self.header)}"'
            style = "text-align:left" + (";padding-left:1.2em;font-weight:400" if inner else "")
            body = "".join(map(_cell_html, cells, self.header[1:]))
            lines.append(
                f'<tr class="{kind}"><th scope="row" style="{style}"{span}>'
                f"{escape(str(label).strip())}</th>{body}</tr>"
            )
        # Notebooks typeset whatever stands between dollar signs, except under these classes.
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</tbody></table>'


def tables_of(
    records: Sequence[Record], labels: Mapping[str, str] | None = None, brief: bool = True
) -> tuple[list[DisplayTable], list[DisplayTable]]:
    """Return the tables of all rows and those of the groups.

    Args:
        labels: Names for the metrics.
        brief: Show only the worst dozen groups, of the test split or else the last, and where
            there are differences only their intervals.
    """
    names = {name: (labels or {}).get(name) or label_of(name) for name in _by(records, "metric")}
    whole = [row for row in records if row["group"] is None]
    if len(_by(whole, "model")) > 1:
        overall = [_by_model(rows, names) for rows in _by(whole, "split").values()]
    else:
        overall = [_by_split(whole, names)] if whole else []
    splits = _by((row for row in records if row["group"] is not None), "split")
    if brief and splits:
        leading = "test" if "test" in splits else [*splits][-1]
        splits = {leading: splits[leading]}
    return overall, [_by_group(rows, names, brief) for rows in splits.values()]


def label_of(metric: str) -> str:
    """Name a metric in words where its spec can be rebuilt."""
    if metric.startswith(BOUND):
        return BOUND + label_of(metric.removeprefix(BOUND))
    try:
        return RiskMeasure(built_in(metric)).label
    except RiskzooError:
        return metric


def verdict_of(row: Record) -> str:
    """Say ``better`` or ``worse`` of a difference whose interval excludes zero."""
    low, high = ends_of(row)
    if "versus" not in row or low <= 0 <= high or not (direction := direction_of(row)):
        return ""
    return "better" if (low > 0) == (direction > 0) else "worse"


def direction_of(row: Record) -> int:
    """Return 1 where a higher value is better, -1 where a lower is, and 0 where neither is."""
    if (known := getattr(row, "direction", None)) is not None:
        return int(known)
    metric = metric_named(row["metric"])
    if metric is not None and metric.ideal is not None:
        return 0
    return 1 if row.get("higher_is_better") or (metric and metric.higher_is_better) else -1


def badness(row: Record) -> float:
    """Order the records of one metric from best to worst. An undefined value is worst."""
    if row["value"] is None:
        return float("inf")
    if direction := direction_of(row):
        return float(-direction * row["value"])
    metric = metric_named(row["metric"])
    return 0.0 if "versus" in row or metric is None else float(abs(row["value"] - metric.ideal))


def _by_split(records: Sequence[Record], names: Mapping[str, str]) -> DisplayTable:
    splits = _by(records, "split")
    header = [_rows_of(rows[0]) for rows in splits.values()]
    rows: list[list[str | DisplayCell]] = [
        [names[metric], *_cells(found, splits, lambda row: row["split"])]
        for metric, found in _by(records, "metric").items()
    ]
    return DisplayTable(["", *header], rows)


def _by_model(records: Sequence[Record], names: Mapping[str, str]) -> DisplayTable:
    columns = _by(records, "versus")
    same_rows = len(_by(records, "n")) == 1
    rows: list[list[str | DisplayCell]] = []
    for metric, found in _by(records, "metric").items():
        rows.append([names[metric]])
        for model, own in _by(found, "model").items():
            label = f"  {model}" if same_rows else f"  {model} ({write_count(own[0]['n'], 'row')})"
            rows.append([label, *_cells(own, columns, lambda row: row.get("versus"))])
    header = ["value" if versus is None else f"minus {versus}" for versus in columns]
    corner = _rows_of(records[0]) if same_rows else records[0]["split"] or ""
    return DisplayTable([corner, *header], rows)


def _by_group(records: list[Record], names: Mapping[str, str], brief: bool) -> DisplayTable:
    def column_of(row: Record) -> tuple[str | None, str | None]:
        return row["model"], row.get("versus")

    columns = list(dict.fromkeys(map(column_of, records)))
    bare = [key for key in columns if key[1] is None] if brief and columns[-1][1] else []
    rows: list[list[str | DisplayCell]] = []
    for metric, found in _by(records, "metric").items():
        levels = [*_by((row for row in found if "versus" not in row), "model").values()]
        if metric_named(metric):
            # Precision, say, does not apply to a group in which no row was predicted positive.
            levels = [[row for row in own if row["value"] is not None] for own in levels]
        worst = [max(own, key=badness) for own in levels if len(own) > 1]
        groups = _by(found, "group")
        order = sorted(groups, key=lambda group: -badness(groups[group][0]))
        shown = {
            *order[: _GROUPS_IN_BRIEF if brief else _MOST_GROUPS],
            *(r["group"] for r in worst),
        }
        rows.append([names[metric]])
        for group in filter(shown.__contains__, order):
            cells = _cells(groups[group], columns, column_of, worst)
            cells[: len(bare)] = [replace(cell, detail="") for cell in cells[: len(bare)]]
            sizes = " and ".join(f"{n:,}" for n in _by(groups[group], "n"))
            rows.append([f"  {group} ({sizes})", *cells])
        if len(order) > len(shown):
            more = write_count(len(order) - len(shown), "more group")
            rows.append([f"  and {more}, in the records"])
        if worst:
            ends = "worst to best" if direction_of(worst[0]) else "highest to lowest"
            rows.append([f"  gap, {ends}", *map(_gap, levels)])
    header = [f"{model} minus {versus}" if versus else str(model) for model, versus in columns]
    if len(columns) == 3 and columns[-1][1]:
        header[-1] = f"minus {columns[-1][1]}" if columns[1][0] == columns[2][0] else header[-1]
    split = f"{records[0]['split']} " if records[0]["split"] else ""
    column = getattr(records[0], "column", None) or "group"
    return DisplayTable(
        [f"{split}by {column} (rows)", *(header if len(header) > 1 else ["value"])], rows
    )


def _gap(levels: list[Record]) -> DisplayCell:
    values = [row["value"] for row in levels]
    if len(values) < 2 or None in values:
        return DisplayCell()
    return DisplayCell(write_number(max(values) - min(values), 3))


def _cells(
    records: Sequence[Record],
    columns: Iterable[Any],
    column_of: Callable[[Record], Any],
    worst: Sequence[Record] = (),
) -> list[DisplayCell]:
    cells = {}
    for row in records:
        value, low, high = write_record(row)
        plus = "+" if "versus" in row and (row["value"] or 0) > 0 else ""
        detail = f"[{low}, {high}]" if low else reason_of(row) or ""
        mark = "worst" if any(row is other for other in worst) else verdict_of(row)
        cells[column_of(row)] = DisplayCell(plus + value, detail, mark)
    return [cells.get(column, DisplayCell()) for column in columns]


def _rows_of(row: Record) -> str:
    count = write_count(row["n"], "row")
    return f"{row['split']}, {count}" if row["split"] else count


def _by(records: Iterable[Record], key: str) -> dict[Any, list[Record]]:
    found: dict[Any, list[Record]] = {}
    for row in records:
        found.setdefault(row.get(key), []).append(row)
    return found


def _cell_html(cell: str | DisplayCell, column: str) -> str:
    """A narrow page has no room for a header, and writes the column's name in each cell."""
    start = f'<td data-column="{escape(column)}">'
    if not isinstance(cell, DisplayCell):
        return f"{start}{escape(str(cell))}</td>"
    mark = f' <em class="{escape(cell.mark)}">{escape(cell.mark)}</em>' if cell.mark else ""
    return f"{start}{escape(cell.value)} <small>{escape(cell.detail)}</small>{mark}</td>"
