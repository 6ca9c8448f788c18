"""Printing records."""

import sys
from collections.abc import Iterable, Sequence
from functools import partial
from shutil import get_terminal_size
from textwrap import fill

from riskzoo_assessment.records import Record
from riskzoo_core import printable, tell, to_json
from riskzoo_tables import to_csv, to_frame


def print_records(
    records: Sequence[Record], as_json: bool, confidence: float | None = 0.95
) -> None:
    """Print strict JSON, or tables for people."""
    if as_json:
        print(to_json(records))
        return
    from rich.console import Console

    from riskzoo_assessment.display.layout import tables_of
    from riskzoo_assessment.display.text import as_lines

    console = Console()
    overall, grouped = tables_of(records)
    for line in as_lines(overall + grouped, confidence, console.width):
        console.print(line, soft_wrap=True)


def print_csv(records: Sequence[Record]) -> None:
    """Print CSV, with control characters spelt out if a terminal would obey them."""
    text = to_csv(to_frame(records))
    sys.stdout.write(printable(text) if sys.stdout.isatty() else text)


def print_lists(lists: Iterable[tuple[str, Sequence[str]]], as_message: bool = False) -> None:
    """Print headings with their items, among the results or else among the messages."""
    width = min(get_terminal_size().columns, 100)
    wrapped = partial(fill, width=width, break_long_words=False, break_on_hyphens=False)
    for heading, items in lists:
        lines = [wrapped(printable(heading))]
        lines += [wrapped(f"- {printable(item)}", subsequent_indent="  ") for item in items]
        (tell if as_message else print)("\n" + "\n".join(lines))


def print_paragraphs(paragraphs: Iterable[str]) -> None:
    """Print prose, each paragraph after an empty line."""
    print_lists((paragraph, ()) for paragraph in paragraphs)
